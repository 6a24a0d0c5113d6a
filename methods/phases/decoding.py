"""Decodes a phase for each frame into clean segments, with transitions that were counted in labels.

No transition is forbidden, so a phase may recur or be skipped. A rare one only needs more evidence.
"""

from collections.abc import Sequence

import numpy as np

from surgtwin.inputs.card_fields import Transitions
from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.methods.time_series import segments

_PRIOR = 0.1
"""How often a transition counts as seen without any label."""
_ANY_CHANGE, _RARITY = 0.08, 0.15
"""The costs of a change, and of each nat of its rarity, as shares of the usual segment's frames.

Neighbouring frames err together, so the evidence for a change is counted in segments and not in frames.
"""
_BRIEF = 0.1
"""Of the usual segment."""
_LEAST_PROBABILITY = 1e-3
"""No single observation outweighs a change of phase, however sure the network is."""


def count_transitions(operations: Sequence[np.ndarray], phases: int) -> Transitions:
    """Count which phase follows which, in the (frames,) true phases of some operations.

    Any phase may lie in a stretch that is `UNLABELLED`, so no change is counted across it unless it is brief.
    Only a segment whose start and end were both seen counts for the usual length.
    """
    counts, lengths = np.zeros((phases, phases), int), []
    for phase in operations:
        labelled = np.flatnonzero(phase != UNLABELLED)
        bounds = segments(phase[labelled])
        before, after = np.r_[-1, labelled][bounds], np.r_[labelled, len(phase)][bounds]
        is_seen = after - before - 1 <= _BRIEF * np.diff(bounds).mean()
        changes = 1 + np.flatnonzero(is_seen[1:-1])
        np.add.at(counts, (phase[before[changes]], phase[after[changes]]), 1)
        lengths += (before[1:] - after[:-1] + 1)[is_seen[:-1] & is_seen[1:]].tolist()
    usual = np.mean(lengths or [len(phase) / phases for phase in operations])
    return Transitions(tuple(map(tuple, counts.tolist())), round(float(usual), 1))


def change_costs(transitions: Transitions | None, phases: int, frames: int) -> np.ndarray:
    """Return the (phases, next phases) cost of each change, in the units of a frame's log-probability.

    Without `transitions`, all changes are alike, and a video of so many `frames` has each phase once.
    """
    counts = (np.array(transitions.counts if transitions else 0) + _PRIOR) * (1 - np.eye(phases))
    usual = transitions.segment_frames if transitions else frames / phases
    rarity = -np.log(counts / counts.sum(1, keepdims=True) + np.eye(phases))
    for between in range(phases):  # Or a single frame of a phase that was skipped would be the cheaper way.
        rarity = np.minimum(rarity, rarity[:, [between]] + rarity[between])
    return (usual * (_RARITY * rarity + _ANY_CHANGE * (1 - np.eye(phases)))).astype(np.float32)


def decode(probability: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the (frames,) phases with the largest sum of log-probabilities, less the costs of the changes.

    This is Viterbi's result, found by sweeps over the phases. Python would take long over the frames.
    """
    evidence = np.log(probability.T.astype(float) + _LEAST_PROBABILITY)
    total, costs = evidence.cumsum(1), np.where(np.eye(len(costs)), np.inf, costs)
    best = total.copy()
    """(phases, frames): the score of the best path that ends in that phase at that frame."""

    def gain(phase: int) -> np.ndarray:
        """Return what entering a phase at each frame gains over having been in it from the start."""
        return np.r_[0, ((best - costs[:, [phase]]).max(0) - total[phase])[:-1]]

    has_improved = True
    while has_improved:
        earlier = best.copy()
        for phase in range(len(best)):
            best[phase] = total[phase] + np.maximum.accumulate(gain(phase))
        has_improved = bool((best > earlier).any())

    path, stop, phase = np.empty(len(probability), np.int64), len(probability), int(best[:, -1].argmax())
    while stop:
        start = int(gain(phase)[:stop].argmax())
        path[start:stop] = phase
        stop, phase = start, int((best[:, start - 1] - costs[:, phase]).argmax())
    return path
