"""The area under the ROC curve, for many scores and labels at once. Ties count half."""

from typing import NamedTuple

import numpy as np

FEWEST = 3
"""A label needs this many frames with it and as many without. Otherwise its AUC is NaN."""
_BINS = 256
_RESAMPLES = 500
_BLOCKS = 8


def ranks(values: np.ndarray) -> np.ndarray:
    """Return the rank of each value in one column, from 0. Equal values share their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts + 1) / 2)[inverse]


def auc_table(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (scores, labels) table of AUCs, from (frames, scores) and (frames, labels) bool."""
    with_it, without = labels.sum(0), (~labels).sum(0)
    flags = labels.astype(float)
    rank_sums = np.array([ranks(column) @ flags for column in scores.T])
    pairs = np.where(np.minimum(with_it, without) >= FEWEST, with_it * without, np.nan)
    return (rank_sums - with_it * (with_it - 1) / 2) / pairs


class AucEstimate(NamedTuple):
    """Holds AUCs, each as its value and then the two ends of its 95% interval."""

    each: np.ndarray
    """(labels, 3)."""
    mean: np.ndarray
    """(3,), over the labels that have an AUC."""


def estimate(scores: np.ndarray, labels: np.ndarray, video: np.ndarray) -> AucEstimate:
    """Return the AUC of each column of `scores` against the same of `labels`, with bootstrap intervals.

    Both are (frames, labels), and labels are 1, 0 or NaN. `video` numbers each row's video. Neighbouring
    frames are nearly copies, so videos are resampled, and then stretches within them.
    """
    _, first, video, lengths = np.unique(video, return_index=True, return_inverse=True, return_counts=True)
    block = video * _BLOCKS + (np.arange(len(video)) - first[video]) * _BLOCKS // lengths[video]
    random, count = np.random.default_rng(0), len(lengths)
    drawn = random.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    weights = random.multinomial(drawn * _BLOCKS, np.full(_BLOCKS, 1 / _BLOCKS)).reshape(_RESAMPLES, -1)
    weights = np.vstack([np.ones(count * _BLOCKS), weights])

    draws = np.full((labels.shape[1], len(weights)), np.nan)
    for column, (score, label) in enumerate(zip(scores.T, labels.T, strict=True)):
        known = np.isfinite(label) & np.isfinite(score)
        if min(label[known].sum(), (1 - label[known]).sum()) >= FEWEST:
            counts = np.zeros((2, count * _BLOCKS, _BINS))
            bins = (ranks(score[known]) * _BINS / known.sum()).astype(int)
            np.add.at(counts, (label[known].astype(int), block[known], bins), 1)
            without, with_it = weights @ counts
            pairs = with_it.sum(1) * without.sum(1)
            wins = (with_it * (without.cumsum(1) - without / 2)).sum(1)
            # A resample that lacks the label shows nothing, which counts as chance.
            draws[column] = np.where(pairs > 0, wins / pairs.clip(1), 0.5)
    usable = draws[np.isfinite(draws[:, 0])]
    mean = _summary(usable.mean(0)) if len(usable) else np.full(3, np.nan)
    return AucEstimate(np.array([_summary(row) for row in draws]).reshape(-1, 3), mean)


def _summary(draws: np.ndarray) -> np.ndarray:
    return np.r_[draws[0], np.quantile(draws[1:], [0.025, 0.975])]
