"""What all annotation formats come down to: pictures, and shapes on them."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.limits import MOST_NUMBER
from surgtwin.inputs.video.source import Size


@dataclass(frozen=True)
class Shape:
    """Holds one object on one picture. With no box, points or mask, it says that the object has left."""

    label: str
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

    def __post_init__(self) -> None:
        if not (np.abs([*self.box, *np.ravel(self.points)]) < MOST_NUMBER).all():
            raise ValueError(f"a shape of {self.label} lies far outside the picture.")

    @property
    def key(self) -> object:
        """Return the label and the identity, which together tell the object from all others."""
        return self.label, self.identity

    @property
    def is_gone(self) -> bool:
        """Return whether the shape says that its object has left."""
        return not (self.box or self.points or self.mask)

    def fitted(self, drawn_on: Size, size: Size) -> Self:
        """Return the shape with its box and points scaled from `drawn_on` to `size`.

        The box becomes upright and ends at the picture's edges. A mask is left as it is.
        """
        scale = np.divide(size, drawn_on)
        points = np.reshape(self.points, (-1, 2)) * scale
        box = np.reshape(self.box, (-1, 2)) * scale
        if self.box:
            box = np.reshape(bounds(turned(box.flatten().tolist(), self.turn, complex(*box[0]))), (2, 2))
            if not (np.diff(box := box.clip(0, size).round(2), axis=0) > 0).all():
                raise ValueError(f"the box of {self.label} covers nothing of the picture.")
        return replace(
            self, box=tuple(box.flatten().tolist()), points=tuple(map(tuple, points.tolist())), turn=0
        )

    def pixels(self, size: Size) -> np.ndarray:
        """Return the pixels that the shape covers, as a (height, width) bool mask."""
        if self.mask:
            return self.mask.pixels()
        covered = np.zeros(size[::-1], bool)
        for left, top, right, bottom in [self.box] if self.box else [(*at, *at) for at in self.points]:
            covered[max(0, int(top)) : int(bottom) + 1, max(0, int(left)) : int(right) + 1] = True
        return covered


@dataclass(frozen=True)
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
    """Whether `size` is a unit for pictures of any size."""

    def __post_init__(self) -> None:
        if not abs(self.when) < MOST_NUMBER:
            raise ValueError(f"a shape's {self.clock} lies outside any recording.")


def turned(box: Sequence[float], degrees: float, about: complex) -> list[float]:
    """Return the corners of a box that is turned clockwise about a point, as x, y, x, y, ..."""
    left, top, right, bottom = box
    corners = (complex(left, top), complex(right, top), complex(right, bottom), complex(left, bottom))
    moved = (about + (corner - about) * cmath.rect(1, math.radians(degrees)) for corner in corners)
    return [value for corner in moved for value in (corner.real, corner.imag)]


def bounds(polygon: Sequence[float]) -> tuple[float, ...]:
    """Return the left, top, right and bottom of a polygon that is given as x, y, x, y, ..."""
    return min(polygon[0::2]), min(polygon[1::2]), max(polygon[0::2]), max(polygon[1::2])
