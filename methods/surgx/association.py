"""Associates neurons with concepts whose truth is known in each frame.

This is SurgX's Eq. 1, with the concept's standardised truth in place of a cosine. What it finds on the probe
videos is kept only if the neuron also follows the concept on videos that had no part in finding it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet

FEWEST_VIDEOS = 2
HOLDS = 0.4
"""The mean effect on other videos from which an association is kept."""
_LIFT = 0.25
"""A concept must close this much of the way from its usual rate to always, among a neuron's examples."""

Truth = Callable[[Inputs], np.ndarray]
"""Gives a video's (frames, concepts): 1 where a concept holds, 0 where not, NaN where that is not known."""


class Associations(NamedTuple):
    """Holds (neurons, concepts) arrays."""

    score: np.ndarray
    effect: np.ndarray
    """Of the concept on the activation, as a mean over the videos that tested the association; or NaN."""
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
    methods = [
        method,
        replace(method, sequence_frames=1),
    ]  # A whole sequence dilutes what lasts only briefly.
    for video, weights in zip(probe.videos, probe.example_weights(methods, layer), strict=True):
        truth = truth_of(video).astype(np.float32)
        both = np.stack([np.nan_to_num(truth), np.isfinite(truth)])
        examples.append(np.stack([each.T @ both for each in weights], 1))
        frames.append(both.sum(1, keepdims=True))
        tests.append(_effect(video["phase"][layer].to_numpy().clip(0), truth))
    all_examples, all_frames = np.sum(examples, 0), np.sum(frames, 0)
    score, found = _scores(all_examples, all_frames)
    tests = [
        np.where(_scores(all_examples - own, all_frames - own_frames)[1], test, np.nan)
        for own, own_frames, test in zip(examples, frames, tests, strict=True)
    ]
    tests += [
        _effect(video["phase"][layer].to_numpy().clip(0), truth_of(video).astype(np.float32))
        for video in others
    ]
    tested = np.isfinite(tests).sum(0)
    effect = np.where(found & (tested > 0), np.nansum(tests, 0) / tested.clip(1), np.nan).astype(np.float32)
    return Associations(score, effect, effect >= HOLDS)


def _scores(examples: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Eq. 1, and where it is high enough. Both arguments count the true frames, and the known ones.

    `examples` has them for the sequences and for their last frames, of which either may be high enough.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        rate, usual = examples[0] / examples[1], frames[0] / frames[1]
        score = (rate - usual) / np.sqrt(usual * (1 - usual))
    return score[0].astype(np.float32), np.max(rate - usual > _LIFT * (1 - usual) + 1e-6, 0)


def _effect(activation: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return by how many standard deviations each neuron lies above its mean where each concept holds.

    A correlation would favour what holds for long, and miss a rare instrument that drives a neuron. It is NaN
    for a concept that never changes in this video.
    """
    standard = (activation - activation.mean(0)) / activation.std(0).clip(1e-9)
    holds = (truth == 1).astype(np.float32)
    return standard.T @ holds / np.where(holds.any(0) & (truth == 0).any(0), holds.sum(0), np.nan)
