"""What the tracker is given: images, with the user's prompts and the prompter's detections on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from surgtwin.methods.imaging.content_box import WHOLE

Point = tuple[float, float]
"""x and y as fractions of the picture's width and height."""


@dataclass(frozen=True)
class Prompt:
    """Holds the points, the box and the mask that mark one instance in one image."""

    points: tuple[Point, ...] = ()
    negatives: tuple[Point, ...] = ()
    box: tuple[Point, Point] | None = None
    """Top left and bottom right."""
    mask: np.ndarray | None = None
    """(height, width) bool, at any scale. Alone it is taken as it is; points correct it."""

    @property
    def stands_alone(self) -> bool:
        """Return whether the prompt says where the instance is, and not only where it is not."""
        return bool(self.points or self.box) or self.mask is not None

    def labelled(self) -> list[tuple[Point, int]]:
        """Return the points with SAM's labels: 2 and 3 for a box's corners, 1 on the instance, 0 off it."""
        corners = list(zip(self.box, (2, 3), strict=True)) if self.box else []
        return corners + [(point, 1) for point in self.points] + [(point, 0) for point in self.negatives]


@dataclass(frozen=True)
class Detections:
    """Holds what the prompter detects of one category in a frame."""

    sides: Mapping[int, str]
    """The category's instances, each with the side that it enters from if there are several."""
    free: frozenset[int]
    """Those that the prompter may start or end."""
    prompts: Sequence[Prompt]
    """One for each object in view, the surest first."""
    sure: int
    """How many of them are sure enough to start a track. The others only keep one alive."""


@dataclass(frozen=True)
class PromptedImage:
    """Holds one image for the tracker, with its time, its prompts and its detections."""

    rgb: np.ndarray
    """(height, width, 3) uint8."""
    time_s: float
    prompts: Mapping[int, Prompt | None] = field(default_factory=dict)
    """By instance number. None says that the instance is gone until it is prompted again."""
    is_frame: bool = True
    """False for a picture between two frames, which is there only for its prompts."""
    detections: Sequence[Detections] = ()
    content: np.ndarray = field(default_factory=WHOLE.copy)
    """The content box, by whose edges the detections' sides are told."""
