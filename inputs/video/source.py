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


class DamagedPicture(InputError):
    """The decoder has met damage that the recording's timeline does not know of."""


class Size(NamedTuple):
    """Holds a picture's width and height in pixels."""

    width: int
    height: int

    def scaled(self, factor: float) -> "Size":
        """Return the size scaled down by `factor`. It is never scaled up."""
        return Size(*(max(1, round(side * min(1.0, factor))) for side in self))

    def within(self, frame: "Size") -> "Size":
        """Return the largest size of this aspect ratio that fits in `frame`.

        A ratio within 3% of the frame's, as PAL's is, fills it.
        """
        across, down = frame.width / self.width, frame.height / self.height
        if abs(across / down - 1) < 0.03:
            return frame
        return Size(*(max(1, round(side * min(across, down))) for side in self))

    def check(self, path: Path) -> None:
        """Raise InputError, naming the file, if the size is above the limit of pixels."""
        if self.width * self.height > MOST_PIXELS:
            raise InputError(
                f"{shown(path)} is {self.width}×{self.height}. The limit is {MOST_PIXELS:,} pixels."
            )

    def grid(self, source: "Size") -> dict[str, np.ndarray]:
        """Return the centres of this size's rows (`y`) and columns (`x`), in pixels of the `source`."""
        return {
            "y": (np.arange(self.height) + 0.5) * source.height / self.height - 0.5,
            "x": (np.arange(self.width) + 0.5) * source.width / self.width - 0.5,
        }


class Loss(NamedTuple):
    """Holds a stretch of a recording whose pictures were lost or damaged."""

    start_s: float
    end_s: float


@dataclass(frozen=True)
class Timeline:
    """Holds the time and the number of every picture of a recording, in order."""

    time_s: np.ndarray
    number: np.ndarray
    """Lost pictures are counted too."""
    losses: tuple[Loss, ...] = ()
    restarts_s: tuple[float, ...] = ()
    """When the recorder's clock started again."""
    is_stopped: bool = False
    """Whether the recording, or a part of it, ends within a picture."""

    def ticks(self, fps: float) -> np.ndarray:
        """Return, for each picture, the number of the interval of 1/fps seconds that it lies in."""
        return np.floor((self.time_s + _ROUNDING_S) * fps).astype(np.int64)

    def sample(self, fps: float) -> np.ndarray:
        """Return the position of the first picture in each interval of 1/fps seconds that has one."""
        return np.unique(self.ticks(fps), return_index=True)[1]

    def missing_s(self) -> np.ndarray:
        """Return the length of the gap before each picture, or 0. It depends on no later picture."""
        steps = np.diff(self.time_s)
        shortest = np.minimum.accumulate(steps)
        paused = np.r_[0, np.where((steps > GAP * shortest) & (steps > _SHORTEST_GAP_S), steps - shortest, 0)]
        lost = np.zeros(len(paused) + 1)
        for start_s, end_s in self.losses:
            lost[np.searchsorted(self.time_s, (start_s + end_s) / 2)] += end_s - start_s
        return np.where(lost[:-1], lost[:-1], paused)


class Source(Protocol):
    """Gives a recording's timeline, its size, and its pictures on demand."""

    timeline: Timeline
    size: Size
    """Of the upright picture, with square pixels."""

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """Yield the pictures at rising `positions` of the timeline, as (height, width, 3) uint8 RGB."""


def letterbox(picture: np.ndarray, size: Size) -> np.ndarray:
    """Return a (height, width, 3) picture in the middle of a black one of `size`."""
    down, across = size.height - picture.shape[0], size.width - picture.shape[1]
    return np.pad(picture, [(down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)])
