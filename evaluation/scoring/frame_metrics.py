"""Accuracy, precision, recall, Jaccard and F1, strict or relaxed. Phases count from 0; NaN means left out."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from surgtwin.evaluation.scoring.protocol import Absent, Relaxed
from surgtwin.methods.time_series import segments

# For each of Cholec80's phases: how far behind a prediction may be at its start, and ahead at its end.
_BEHIND = (1, 1, 1, 1, 1, 2, 2)
_AHEAD = (1, 1, 1, 2, 2, 2, 2)


class Counts(NamedTuple):
    """Holds the counts of frames that the rates are made of. Each has the phase as its last axis."""

    right: np.ndarray
    """Among those where the truth or the prediction is the phase. Strictly, the true positives."""
    true: np.ndarray
    predicted: np.ndarray
    union: np.ndarray


def relaxed_correct(truth: np.ndarray, predicted: np.ndarray, tolerance: int, form: Relaxed) -> np.ndarray:
    """Return (frames,) flags of the right frames, if a change may be `tolerance` frames late or early.

    The published script tests the end of a segment and applies the outcome to its start.
    """
    d = predicted - truth
    right = d == 0
    for start, stop in pairwise(segments(truth).tolist()):
        t, phase = min(tolerance, stop - start), truth[start]
        first, last = slice(start, start + t), slice(stop - t, stop)
        right[first] |= (d[first] < 0) & (d[first] >= -_BEHIND[phase])
        right[first if form == "published" else last] |= (d[last] > 0) & (d[last] <= _AHEAD[phase])
    return right


def count(truth: np.ndarray, predicted: np.ndarray, right: np.ndarray, phases: int) -> Counts:
    """Count one video's frames for each phase. `truth`, `predicted` and the flags `right` are (frames,)."""
    is_true, is_predicted = (each[:, None] == np.arange(phases) for each in (truth, predicted))
    union = is_true | is_predicted
    return Counts(*(each.sum(0) for each in (union & right[:, None], is_true, is_predicted, union)))


def rates(counts: Counts, absent: Absent) -> dict[str, np.ndarray]:
    """Return each phase's precision, recall, Jaccard and F1 by name, from 0 to 1.

    A forgiven frame counts for two phases, so relaxed rates need the clip at 1.
    """
    right, true, predicted, union = counts
    wholes = {"precision": predicted, "recall": true, "jaccard": union, "f1": (true + predicted) / 2}
    with np.errstate(divide="ignore", invalid="ignore"):
        found = {name: np.minimum(right / whole, 1) for name, whole in wholes.items()}
    for name, rate in found.items():
        if absent == "skip" or name == "recall":
            rate[true == 0] = np.nan
        elif absent == "reward":
            rate[union == 0] = 1
        if absent == "zero":
            rate[np.isnan(rate)] = 0
    return found
