"""Counts the corrections that a prediction needs before it is a true label."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from surgtwin.methods.time_series import lasts_s, segments

Edit = Literal["moved", "removed", "changed", "inserted"]


class Correction(NamedTuple):
    """Describes one edit of a prediction, which gives one stretch of frames its true phase."""

    kind: Edit
    """A boundary is `moved`, or a segment is `removed`, `changed` to another phase, or `inserted`."""
    phase: int
    start_s: float
    end_s: float
    duration_s: float
    """The seconds that it changes, without any gap in the recording."""


def corrections(time_s: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> list[Correction]:
    """Return the edits that turn the (frames,) `predicted` phases into the true ones, earliest first.

    Each unbroken stretch of wrong frames with one true phase takes one edit, whatever was predicted there.
    """
    is_wrong, lasts = predicted != truth, lasts_s(time_s)
    true_bounds, bounds = segments(truth), segments(predicted)
    is_invented = np.logical_and.reduceat(is_wrong, bounds[:-1]).repeat(np.diff(bounds))
    """Whether a frame's predicted segment is wrong throughout."""

    def kind(start: int, stop: int) -> Edit:
        if start in true_bounds and stop in true_bounds:  # The whole of a true segment was missed.
            return "changed" if is_invented[start:stop].any() else "inserted"
        return "removed" if start in bounds and stop in bounds else "moved"

    return [
        Correction(
            kind(start, stop),
            int(truth[start]),
            float(time_s[start]),
            float(time_s[stop - 1] + lasts[stop - 1]),
            float(lasts[start:stop].sum()),
        )
        for start, stop in pairwise(np.union1d(true_bounds, segments(is_wrong)))
        if is_wrong[start]
    ]
