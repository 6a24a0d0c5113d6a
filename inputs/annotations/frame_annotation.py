"""What all annotation formats come down to: pictures, and shapes on them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, Self

import numpy as np

from surgtwin.inputs.annotations.geometry import bounds, turned
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.limits import MOST_NUMBER
from surgtwin.inputs.text import plain
from surgtwin.inputs.video.source import Size


@dataclass(frozen=True, slots=True)
class Shape:
    """Holds one object on one picture.

    It is drawn if it has a box, points or a mask. If it has a `problem` instead, it was skipped: the object
    is in view, but not known where. With neither, it says that the object has left.
    """

    label: str
    """Empty for a skipped shape that may be of any class."""
    identity: object
    """Tells it from other objects of its label. In a video format, it lasts as long as the track."""
    box: tuple[float, ...] = ()
    """Left, top, right and bottom."""
    points: tuple[tuple[float, float], ...] = ()
    mask: RunLength | None = None
    turn: float = 0
    """Degrees by which the box is turned clockwise about its top left corner."""
    is_tracked: bool = True
    """False for a shape that a video format draws on one frame only, with no word of when it leaves."""
    problem: str = ""
    """Why it was skipped, as a sentence for the user."""
    place: str = ""
    """Where the user finds a skipped shape."""

    @property
    def key(self) -> object:
        """Return the label and the identity, which together tell the object from all others."""
        return self.label, self.identity

    @property
    def is_drawn(self) -> bool:
        """Return whether the shape says where its object is."""
        return bool(self.box or self.points or self.mask)

    @property
    def is_gone(self) -> bool:
        """Return whether the shape says that its object has left."""
        return not (self.is_drawn or self.problem)

    def fitted(self, drawn_on: Size, size: Size) -> Self:
        """Return the shape with its box scaled from `drawn_on` to `size`, upright, and cut at the edges."""
        if not self.box:
            return self
        box = [edge * (side / old) for edge, side, old in zip(self.box, size * 2, drawn_on * 2, strict=True)]
        upright = turned(box, self.turn, complex(box[0], box[1]))
        left, top, right, bottom = (
            round(float(min(max(edge, 0), side)), 2) for edge, side in zip(upright, size * 2, strict=True)
        )
        if left == right or top == bottom:
            raise ValueError("its box covers nothing of the picture.")
        return replace(self, box=(left, top, right, bottom), turn=0)

    def pixels(self, size: Size) -> np.ndarray:
        """Return the pixels that the shape covers, as a (height, width) bool mask."""
        if self.mask:
            return self.mask.pixels()
        covered = np.zeros(size[::-1], bool)
        for left, top, right, bottom in [self.box] if self.box else [(*at, *at) for at in self.points]:
            row, column = np.clip((int(top), int(left)), 0, np.subtract(covered.shape, 1))
            covered[row : int(bottom) + 1, column : int(right) + 1] = True
        return covered


def objects_among(shapes: Iterable[Shape]) -> list[Shape]:
    """Return a picture's shapes with those of one label and one identity united."""
    groups = defaultdict(list)
    for shape in shapes:
        groups[plain(shape.label), shape.identity].append(shape)
    return [shape for parts in groups.values() for shape in united(parts)]


def united(parts: Sequence[Shape]) -> list[Shape]:
    """Return the drawn parts of one object as one shape, followed by its skipped parts."""
    drawn, skipped = [part for part in parts if part.is_drawn], [part for part in parts if part.problem]
    if len(drawn) < 2:
        return drawn + skipped
    corners = [edge for part in drawn for edge in part.box]
    masks = [part.mask for part in drawn if part.mask]
    whole = replace(
        drawn[0],
        box=bounds(corners) if corners else (),
        points=tuple(point for part in drawn for point in part.points),
        mask=reduce(RunLength.__or__, masks) if masks else None,
    )
    return [whole, *skipped]


@dataclass(frozen=True, slots=True)
class FrameAnnotation:
    """Holds the shapes that were drawn on one picture, and where that picture lies in its video."""

    source: str
    """The picture's or the video's file, as the tool knew it."""
    size: Size
    """What the shapes' positions count in."""
    shapes: Sequence[Shape]
    clock: Literal["name", "frame", "time_s"] = "name"
    """What says where it lies in its video: the number in the picture's name, or `when`."""
    when: float = 0
    is_complete: bool = True
    """Whether all that is in view is on it. A video format says instead when each object leaves."""
    is_relative: bool = False
    """Whether `size` is a unit for pictures of any size. Such an annotation has only boxes."""
    is_usable: bool = True
    """False if its size or its time is unknown. It then holds one skipped shape, which says so."""

    def __post_init__(self) -> None:
        if not abs(self.when) < MOST_NUMBER:
            raise ValueError(f"a shape's {self.clock} lies outside any recording.")

    @property
    def place(self) -> str:
        """Return the picture as messages name it: `case07/0025.png`, or `case07.mp4, frame = 25`."""
        time = "" if self.clock == "name" else f"{self.clock} = {self.when:.10g}"
        return ", ".join(filter(None, (self.source, time)))
