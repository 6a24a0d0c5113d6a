"""What video files and folders of pictures have in common: a timeline, a size and pictures on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_PIXELS
from surgtwin.inputs.text import shown

GAP = 2.5
"""A step of this many usual ones is a gap, in a recording or among rows of labels."""

# Matroska rounds times to milliseconds, which must not push a picture out of its sampling interval.
_ROUNDING_S = 0.001
_SHORTEST_GAP_S = 0.5


class Size(NamedTuple):
    width: int
    height: int

    def scaled(self, factor: float) -> "Size":
        """Scaled down by `factor`; never up."""
        return Size(*(max(1, round(side * min(1.0, factor))) for side in self))

    def within(self, frame: "Size") -> "Size":
        """The largest size of this shape that fits. A shape within 3% of the frame's, as PAL's, fills it."""
        across, down = frame.width / self.width, frame.height / self.height
        if abs(across / down - 1) < 0.03:
            return frame
        return Size(*(max(1, round(side * min(across, down))) for side in self))

    def check(self, path: Path) -> None:
        if self.width * self.height > MOST_PIXELS:
            raise InputError(
                f"{shown(path)} is {self.width}×{self.height}. The limit is {MOST_PIXELS:,} pixels."
            )

    def grid(self, source: "Size") -> dict[str, np.ndarray]:
        """Centres of this size's rows and columns, in pixels of the `source` picture that they cover."""
        return {
            "y": (np.arange(self.height) + 0.5) * source.height / self.height - 0.5,
            "x": (np.arange(self.width) + 0.5) * source.width / self.width - 0.5,
        }


@dataclass(frozen=True)
class Timeline:
    """Every picture of a recording, in order."""

    time_s: np.ndarray
    number: np.ndarray

    def ticks(self, fps: float) -> np.ndarray:
        """For each picture, the number of its interval of 1/fps seconds."""
        return np.floor((self.time_s + _ROUNDING_S) * fps).astype(np.int64)

    def sample(self, fps: float) -> np.ndarray:
        """Positions of the first picture in each interval that has one."""
        return np.unique(self.ticks(fps), return_index=True)[1]

    def missing_s(self) -> np.ndarray:
        """For each picture, the length of the gap before it, or 0. No later picture has a say in it."""
        steps = np.diff(self.time_s)
        shortest = np.minimum.accumulate(steps)
        return np.r_[0, np.where((steps > GAP * shortest) & (steps > _SHORTEST_GAP_S), steps - shortest, 0)]


class Source(Protocol):
    timeline: Timeline
    size: Size
    """Of the upright picture, with square pixels."""

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """The pictures at rising `positions` of the timeline, as (height, width, 3) uint8 RGB."""


def letterbox(picture: np.ndarray, size: Size) -> np.ndarray:
    """A smaller picture in the middle of a black one."""
    down, across = size.height - picture.shape[0], size.width - picture.shape[1]
    return np.pad(picture, [(down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)])
