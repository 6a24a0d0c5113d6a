"""The part of a picture that the endoscope sees.

A box is its left, top, right and bottom edges, as fractions of the picture.
"""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from surgtwin.methods.time_series import runs

WHOLE = np.array([0.0, 0.0, 1.0, 1.0])

_OUTWARDS = np.array([-1, -1, 1, 1])
_BLACK, _BRIGHT = 15, 45
_LIT_SHARE = 0.15
_LEAST_SIDE = 0.4
_JITTER, _ZOOM = 0.015, 0.04
_PATIENCE_S = 60


def content_box(rgb: np.ndarray) -> np.ndarray:
    """Return the content box of one (height, width, 3) uint8 picture.

    A picture that is too dark to tell gets the whole frame.
    """
    box = _lit(rgb, _BLACK)
    return WHOLE if box is None else box


@dataclass
class ContentBoxTracker:
    """Follows a video's content box without looking ahead.

    What is lit cannot be border, so the box grows at once. What is dark may be tissue, so it shrinks only to
    a sharp edge beyond which nothing has been lit for a minute. The fields are all of its state.
    """

    box: np.ndarray = field(default_factory=lambda: np.full(4, np.nan))
    lately: np.ndarray = field(default_factory=lambda: np.full(4, np.nan))
    """Holds all that was lit since `since_s`."""
    since_s: np.ndarray = field(default_factory=lambda: np.array(-np.inf))

    def update(self, rgb: np.ndarray, time_s: float) -> np.ndarray:
        """Take in the next (height, width, 3) uint8 frame, and return its content box."""
        if (lit := _lit(rgb, _BLACK)) is not None:
            if not _reach(lit, self.box) <= _JITTER:
                self.box = _union(self.box, lit)
            self.lately = _union(self.lately, lit)
            if _reach(self.box, self.lately) <= _ZOOM:
                self._wait_again(time_s)
            elif time_s - self.since_s >= _PATIENCE_S and _is_sharp(self.lately, rgb):
                self.box = self.lately
                self._wait_again(time_s)
        return WHOLE if np.isnan(self.box).any() else self.box

    def _wait_again(self, time_s: float) -> None:
        self.lately, self.since_s = np.full(4, np.nan), np.array(time_s)


def _lit(rgb: np.ndarray, level: int) -> np.ndarray | None:
    """Return the box of what is brighter than `level`, or None if it is too small.

    A recorder's text is too thin to light a column, or else stands apart from the widest run of them.
    """
    step = max(1, len(rgb) // 200)
    red, green, blue = np.moveaxis(rgb[::step, ::step], -1, 0)
    is_lit = np.maximum(red, np.maximum(green, blue)) > level  # A dark liver is red, but hardly grey.
    left, right = _widest_run(is_lit.mean(0) > _LIT_SHARE)
    if right - left < _LEAST_SIDE * min(is_lit.shape):
        return None
    top, bottom = _widest_run(is_lit[:, left:right].mean(1) > _LIT_SHARE)
    if bottom - top < _LEAST_SIDE * min(is_lit.shape):
        return None
    return np.array([left, top, right, bottom]) / np.tile(is_lit.shape[::-1], 2)


def _widest_run(flags: np.ndarray) -> tuple[int, int]:
    start, stop = max(runs(flags), key=lambda run: run[1] - run[0], default=(0, 0))
    return start, stop


def _is_sharp(box: np.ndarray, rgb: np.ndarray) -> bool:
    bright = _lit(rgb, _BRIGHT)
    return bright is not None and _reach(box, bright) <= _JITTER


def _reach(box: np.ndarray, beyond: np.ndarray) -> float:
    return float(np.max((box - beyond) * _OUTWARDS))


def _union(box: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.fmax(box * _OUTWARDS, other * _OUTWARDS) * _OUTWARDS


def window(box: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns that a box in fractions covers in an array of `shape`; never empty."""

    def span(start: float, stop: float, size: int) -> slice:
        first = min(round(start * size), size - 1)
        return slice(first, max(first + 1, round(stop * size)))

    left, top, right, bottom = box.tolist()
    return span(top, bottom, shape[0]), span(left, right, shape[1])


def square(rgb: np.ndarray, box: np.ndarray, side: int) -> np.ndarray:
    """Return what a box covers of a (height, width, 3) uint8 picture, resized to (3, side, side)."""
    content = Image.fromarray(rgb[window(box, rgb.shape)])
    return np.asarray(content.resize((side, side), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
