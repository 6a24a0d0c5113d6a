"""Finds the pixels that show the endoscope's own picture, so that all others can be blacked out.

Tissue moves, if only with the patient's breathing, and what a recorder draws does not. So an edge that stays
on one pixel belongs to text, to a logo or to an inset. Lengths here are shares of the picture's height.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

_BLACK = 15
_STROKE, _SEAM = 16, 6
"""The least step in brightness, out of 255, at the edge of a letter and at the side of an inset."""
_FIXED_SHARE, _SEAM_SHARE = 0.7, 0.5
"""In how many of the frames each must be seen."""
_SEAM_LENGTH = 0.08
_MARGIN = 0.02
_SPECK = 0.06
"""Fixed edges that are shorter than this in all are a glint. Two small letters have more."""
_LEAST_SIDE = 0.4
_CELLS = 120
"""Regions are worked out on a grid of about this height."""
_GROUP, _WINDOW = 4, 3
"""Frames are looked at in groups of so many, and a window is so many groups."""
_SPREAD = 48


def visible_pixels(
    picture: Callable[[int], np.ndarray], time_s: np.ndarray, start: int = 0
) -> Iterator[np.ndarray]:
    """Yield, for each frame from `start` on, a (height, width) bool mask of what may be shown.

    `picture` gives a frame by its row, as (height, width, 3) uint8. A pixel must pass in frames from all over
    the video, and in every window of about 12 s nearby, which finds what is there for only part of the time.
    """
    rows = np.unique(np.floor(time_s + 0.01), return_index=True)[1]  # Within a second, tissue is fixed too.
    groups = np.array_split(rows, max(1, len(rows) // _GROUP))
    windows = range(max(1, len(groups) - _WINDOW + 1))

    @lru_cache(maxsize=_WINDOW)
    def statistics(group: int) -> PixelStatistics:
        return PixelStatistics.of(map(picture, groups[group]))

    @lru_cache(maxsize=_WINDOW + 2)
    def in_window(first: int) -> np.ndarray:
        head, *rest = map(statistics, range(len(groups))[first : first + _WINDOW])
        return endoscope_pixels(sum(rest, head))

    spread = rows[np.unique(np.linspace(0, len(rows) - 1, _SPREAD).astype(int))]
    throughout = endoscope_pixels(PixelStatistics.of(map(picture, spread)))
    for number, stop in enumerate([*(group[0] for group in groups[1:]), len(time_s)]):
        if frames := range(max(start, groups[number][0]), stop):
            # With the windows on either side, for the first and last seconds of something that they hold.
            nearby = windows[max(0, number - _WINDOW) : number + 2]
            mask = np.logical_and.reduce([throughout, *map(in_window, nearby)])
            yield from (mask for _ in frames)


@dataclass(frozen=True)
class PixelStatistics:
    """Holds what some frames show at each pixel. The statistics of several stretches add with `+`."""

    frames: int
    strokes: np.ndarray
    """(8, height, width): in how many frames brightness or colour rises or falls, downwards or across."""
    seams: np.ndarray
    """(2, height, width): in how many the brightness steps, downwards or across, and is smooth beside it."""
    darkest: np.ndarray
    brightest: np.ndarray

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray]) -> Self:
        """Gather the statistics of (height, width, 3) uint8 pictures. A count holds at most 255."""
        each = map(cls._of_one, pictures)
        return sum(each, next(each))

    @classmethod
    def _of_one(cls, rgb: np.ndarray) -> Self:
        grey = np.asarray(Image.fromarray(rgb).convert("L"), np.int16)
        greenness = rgb[..., 1].astype(np.int16) - rgb[..., 0]  # Green text may be as bright as the tissue.
        steps = [
            _moved(plane, -1, axis) - _moved(plane, 1, axis) for plane in (grey, greenness) for axis in (0, 1)
        ]
        strokes = [flags for step in steps for flags in (step > _STROKE, step < -_STROKE)]
        seams = [
            size > _SEAM + 2 * np.minimum(_moved(size, -3, axis), _moved(size, 3, axis))
            for axis, size in enumerate(map(np.abs, steps[:2]))
        ]
        value = np.maximum(rgb[..., 0], grey)  # A dark liver is red, but hardly grey.
        return cls(1, np.array(strokes).view(np.uint8), np.array(seams).view(np.uint8), value, value)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.frames + other.frames,
            self.strokes + other.strokes,
            self.seams + other.seams,
            np.minimum(self.darkest, other.darkest),
            np.maximum(self.brightest, other.brightest),
        )


def endoscope_pixels(statistics: PixelStatistics) -> np.ndarray:
    """Return a (height, width) bool mask of the endoscope's picture, without what is drawn over it."""
    height, width = statistics.brightest.shape
    cell, length = max(1, height // _CELLS), max(8, round(_SEAM_LENGTH * height))
    margin = max(2, round(_MARGIN * height / cell))
    straight = [
        ndimage.uniform_filter1d(seams.astype(np.float32), length, 1 - axis) > _SEAM_SHARE * statistics.frames
        for axis, seams in enumerate(statistics.seams)
    ]
    lines = _in_cells(straight[0] | straight[1], cell) > 0
    fixed = _in_cells(statistics.strokes.max(0) >= _FIXED_SHARE * statistics.frames, cell)
    lit = _in_cells(statistics.brightest <= _BLACK, cell) == 0
    change = (statistics.brightest - statistics.darkest)[::cell, ::cell]
    picture = _most_changing_region(
        ndimage.minimum_filter(lit & (fixed == 0) & ~lines, 3, mode="nearest"), change
    )

    inner = ndimage.minimum_filter(picture, 3, mode="constant")  # Its own rim is a fixed edge too.
    marks = ndimage.label(_grown((fixed > 0) & inner, margin))[0]
    is_text = np.bincount(marks.ravel(), fixed.ravel()) >= _SPECK * height
    # A line of text may go on over something of its own colour.
    drawn = ndimage.maximum_filter(is_text[marks] & (marks > 0), (1, 6 * margin + 1))
    drawn = ndimage.binary_fill_holes(drawn)
    for box in ndimage.find_objects(ndimage.label(_grown(lines & inner, margin))[0]):
        drawn[box] = True
    return (picture & ~drawn).repeat(cell, 0).repeat(cell, 1)[:height, :width]


def _most_changing_region(regions: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Return the convex hull of the region that changes most.

    Every scope's picture is convex, so its hull brings back the parts that are dark or lie behind text.
    """
    labels, count = ndimage.label(regions)
    hull = Image.new("1", regions.shape[::-1])
    if count:
        y, x = np.nonzero(labels == 1 + np.bincount(labels.ravel(), change.ravel() + 1.0)[1:].argmax())
        if min(np.ptp(y), np.ptp(x)) >= max(1, _LEAST_SIDE * min(regions.shape)):
            corners = np.c_[x, y][ConvexHull(np.c_[x, y], qhull_options="QJ").vertices]
            ImageDraw.Draw(hull).polygon(corners.ravel().tolist(), fill=1)
    return np.array(hull)


def _moved(values: np.ndarray, pixels: int, axis: int) -> np.ndarray:
    """Shift along an axis. What comes in at the end stays as it was."""
    moved, (to, source) = values.copy(), (slice(abs(pixels), None), slice(-abs(pixels)))[:: np.sign(pixels)]
    moved.swapaxes(0, axis)[to] = values.swapaxes(0, axis)[source]
    return moved


def _in_cells(flags: np.ndarray, cell: int) -> np.ndarray:
    """Count the pixels of each cell that are set."""
    rows, columns = (np.arange(0, side, cell) for side in flags.shape)
    return np.add.reduceat(np.add.reduceat(flags, columns, 1, np.uint16), rows, 0)


def _grown(flags: np.ndarray, cells: int) -> np.ndarray:
    return ndimage.maximum_filter(flags, 2 * cells + 1)
