"""What the tracker is given: images, with the user's prompts and the prompter's detections on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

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

    @classmethod
    def at(cls, parts: np.ndarray) -> Self:
        """Return the prompt for x and y of a point, and then a box's four edges, which may be NaN."""
        point, first, last = ((x, y) for x, y in parts.reshape(3, 2).tolist())
        return cls((point,), box=(first, last) if np.isfinite(parts).all() else None)

    @property
    def stands_alone(self) -> bool:
        """Return whether the prompt says where the instance is, and not only where it is not."""
        return bool(self.points or self.box) or self.mask is not None

    def labelled(self) -> list[tuple[Point, int]]:
        """Return the points with SAM's labels: 2 and 3 for a box's corners, 1 on the instance, 0 off it."""
        corners = list(zip(self.box, (2, 3), strict=True)) if self.box else []
        return corners + [(point, 1) for point in self.points] + [(point, 0) for point in self.negatives]


@dataclass(frozen=True)
class Detection:
    """Holds one object that the prompter has found in a frame."""

    mask: np.ndarray
    """(height, width) bool, at the frame's size."""
    token: np.ndarray
    logit: np.ndarray
    """(instances,): the log-odds that it is of each one's category; NaN where the prompter cannot tell."""
    sureness: float
    """The log-odds that it can be named at all."""
    point: np.ndarray
    """x and y of a point on it, as fractions of the picture."""

    @property
    def benefit(self) -> float:
        """Return by how much its sureness exceeds the log-odds of its likeliest name."""
        named = self.logit[np.isfinite(self.logit)]
        return float(self.sureness - named.max()) if len(named) and np.isfinite(self.sureness) else 0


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
    detections: Sequence[Detection] = ()
    proposing: frozenset[int] = frozenset()
    """The instances that a detection may become."""
    content: np.ndarray = field(default_factory=WHOLE.copy)
    """The content box, by whose edges the instruments' sides are told."""
