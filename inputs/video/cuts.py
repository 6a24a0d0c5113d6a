"""Whether the pictures run on from the end of one video file to the start of the next.

Any two operations share a black border, a recorder's captions and a red glow, and any two files may share a
title card. So only the fine detail of what moves on both sides of the cut is compared.
"""

from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from surgtwin.inputs.video.file import VideoFile
from surgtwin.inputs.video.source import Size

_THUMBNAIL = Size(128, 72)
_INWARD_S = 0.2
_BLACK = 16
"""In grey levels of 255."""
_LEAST_CHANGE = 0.03
"""Of the detail, as a share of its local variance. Compression changes a still picture by less."""
_FLAT = 0.005
"""Detail below this share of the mean brightness is not amplified."""
_LEAST_SHARE = 0.1
"""Of the picture, that must be lit and moving."""
_REACH = 4
"""How far the camera may pan between two pictures, in pixels of the thumbnail."""
_SAME_SCENE, _SAME_VIEW, _STILL = 0.2, 0.5, 0.88
"""Degrees of likeness. Pictures of different operations have about 0.1."""


class BoundaryThumbnails(NamedTuple):
    """Holds two (height, width) grey thumbnails from one end of a file."""

    outer: np.ndarray
    """The picture at the cut."""
    inner: np.ndarray
    """A picture a moment farther from it."""

    @classmethod
    def of(cls, path: Path, *, last: bool) -> Self:
        """Read the start of a file, or with `last` its end."""
        video = VideoFile(path)
        time_s = video.timeline.time_s
        inward = np.arange(len(time_s))[:: -1 if last else 1]
        is_near = abs(time_s - time_s[inward[0]]) < _INWARD_S
        positions = np.unique(inward.take([0, is_near.sum()], mode="clip")).tolist()
        greys = [rgb.mean(axis=2) for rgb in video.pictures(positions, _THUMBNAIL)]
        return cls(greys[-1], greys[0]) if last else cls(greys[0], greys[-1])

    def live(self) -> np.ndarray:
        """Return the (height, width) mask of what is lit and moves. A fade changes no detail."""
        lit = (self.outer > _BLACK) & (self.inner > _BLACK)
        change = ndimage.gaussian_filter((_detail(self.outer) - _detail(self.inner)) ** 2, 2)
        return ndimage.binary_erosion(lit & (change > _LEAST_CHANGE), iterations=2)


def runs_on(before: BoundaryThumbnails, after: BoundaryThumbnails) -> bool:
    """Return whether one moving scene continues across the cut between two ends."""
    live = before.live() & after.live()
    if live.mean() < _LEAST_SHARE:
        return False
    # A card shown for an instant is nothing like the picture beside it. One that fades is too like it.
    ends = before, after
    is_scene = any(likeness(*end, live) >= _SAME_SCENE for end in ends)
    is_still = all(likeness(*end, live, reach=0) >= _STILL for end in ends)
    return is_scene and not is_still and likeness(before.outer, after.outer, live) >= _SAME_VIEW


def likeness(first: np.ndarray, second: np.ndarray, where: np.ndarray, reach: int = _REACH) -> float:
    """Return the correlation of two thumbnails' detail within a mask, at the shift that fits best."""
    one, other = _detail(first) * where, _detail(second) * where
    shifts = product(range(-reach, reach + 1), repeat=2)
    best = max(np.sum(one * np.roll(other, shift, (0, 1))) for shift in shifts)
    return float(best / max(np.linalg.norm(one) * np.linalg.norm(other), 1))


def _detail(grey: np.ndarray) -> np.ndarray:
    """Return edges and texture at even contrast, so that one bright instrument or caption cannot decide."""
    grey = grey / max(grey.mean(), 1)
    detail = ndimage.gaussian_filter(grey, 1) - ndimage.gaussian_filter(grey, 2)
    return detail / np.sqrt(ndimage.gaussian_filter(detail**2, 3) + _FLAT**2)
