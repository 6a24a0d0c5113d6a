"""Associates neurons with concepts whose truth is known in each frame.

This is SurgX's Eq. 1, with the concept's standardised truth in place of a cosine. What it finds on the probe
videos is kept only if the neuron also follows the concept on videos that had no part in finding it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet

FEWEST_VIDEOS = 2
HOLDS = 0.3
"""The mean correlation on other videos from which an association is kept."""
_LIFT = 0.25
"""A concept must close this much of the way from its usual rate to always, among a neuron's examples."""

Truth = Callable[[Inputs], np.ndarray]
"""Gives a video's (frames, concepts): 1 where a concept holds, 0 where not, NaN where that is not known."""


class Associations(NamedTuple):
    """Holds (neurons, concepts) arrays."""

    score: np.ndarray
    correlation: np.ndarray
    """Of the activation with the concept, as a mean over the videos that tested the association; or NaN."""
    assigned: np.ndarray


def associate(
    probe: ProbeSet,
    others: Sequence[Inputs],
    truth_of: Truth,
    method: ExampleSelection,
    layer: str = "activation",
) -> Associations:
    """Return each neuron's concepts.

    An association is tested on the `others`, and on each probe video if the remaining ones find it too.
    """
    examples, frames, tests = [], [], []
    for video, (weights,) in zip(probe.videos, probe.example_weights([method], layer), strict=True):
        truth = truth_of(video).astype(np.float32)
        both = np.stack([np.nan_to_num(truth), np.isfinite(truth)])
        examples.append(weights.T @ both)
        frames.append(both.sum(1, keepdims=True))
        tests.append(_correlation(video["phase"][layer].to_numpy().clip(0), truth))
    all_examples, all_frames = np.sum(examples, 0), np.sum(frames, 0)
    score, found = _scores(all_examples, all_frames)
    tests = [
        np.where(_scores(all_examples - own, all_frames - own_frames)[1], test, np.nan)
        for own, own_frames, test in zip(examples, frames, tests, strict=True)
    ]
    tests += [
        _correlation(video["phase"][layer].to_numpy().clip(0), truth_of(video).astype(np.float32))
        for video in others
    ]
    tested = np.isfinite(tests).sum(0)
    correlation = np.where(found & (tested > 0), np.nansum(tests, 0) / tested.clip(1), np.nan).astype(
        np.float32
    )
    return Associations(score, correlation, correlation >= HOLDS)


def _scores(examples: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Eq. 1, and where it is high enough. Both arguments count the true frames, and the known ones."""
    with np.errstate(invalid="ignore", divide="ignore"):
        rate, usual = examples[0] / examples[1], frames[0] / frames[1]
        score = (rate - usual) / np.sqrt(usual * (1 - usual))
    return score.astype(np.float32), rate - usual > _LIFT * (1 - usual) + 1e-6


def _correlation(activation: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return (neurons, concepts) correlations in one video. A concept that never changes there gives NaN."""
    known = np.isfinite(truth)
    truth = np.where(known, truth - np.nansum(truth, 0) / known.sum(0).clip(1), 0)
    activation, spread = activation - activation.mean(0), np.linalg.norm(truth, axis=0)
    return (
        activation.T
        @ truth
        / np.outer(np.linalg.norm(activation, axis=0).clip(1e-9), np.where(spread > 0, spread, np.nan))
    )
