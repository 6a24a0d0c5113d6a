"""Scores of a prediction's unbroken runs, which punish flicker. They are never relaxed."""

import numpy as np

from surgtwin.methods.time_series import segments

OVERLAPS = (10, 25, 50, 75, 90)


def edit_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return 1 minus the Levenshtein distance between the two orders of phases, as a share of the longer."""
    shorter, longer = sorted((each[segments(each)[:-1]] for each in (truth, predicted)), key=len)
    distances = steps = np.arange(len(longer) + 1)
    for phase in shorter:
        without_insertion = np.minimum(distances + 1, np.r_[np.inf, distances[:-1] + (longer != phase)])
        distances = np.minimum.accumulate(without_insertion - steps) + steps
    return float(1 - distances[-1] / len(longer))


def segmental_f1(truth: np.ndarray, predicted: np.ndarray) -> dict[int, float]:
    """Return the segmental F1, from 0 to 1, for each overlap threshold in percent.

    A predicted run hits the true run of its phase that it overlaps most, and each true run counts once.
    """
    true, found = segments(truth), segments(predicted)
    starts, stops = found[:-1, None], found[1:, None]
    shared = np.minimum(stops, true[1:]) - np.maximum(starts, true[:-1])
    spanned = np.maximum(stops, true[1:]) - np.minimum(starts, true[:-1])
    iou = shared / spanned * (predicted[starts] == truth[true[:-1]])
    runs = sum(iou.shape)
    return {k: 2 * len(np.unique(iou.argmax(1)[iou.max(1) >= k / 100])) / runs for k in OVERLAPS}
