"""SurgX: which concepts a neuron stands for, and which neurons decided a prediction. NumPy only."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

Selection = Literal["video-threshold", "video-top", "global-threshold", "global-top"]

DELTA = 0.05
"""How far below the maximum, as a share of the range, a frame or a concept is still selected."""
TOP = 40
"""The frames that the global top-K keeps. The video-wise one keeps one of each video."""
IMPORTANT = 0.9
"""The share of a frame's largest contribution from which a neuron counts as important."""


def both_signs(values: np.ndarray) -> np.ndarray:
    """Return an array's n columns, followed by their negatives.

    Of signed units, the relu of this is 2n neurons. With the classifier's weights treated alike, the logits
    stay the same.
    """
    return np.hstack([values, -values])


def probabilities(logit: np.ndarray) -> np.ndarray:
    """Return the softmax of logits along their last axis."""
    odds = np.exp(logit - logit.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def threshold(values: np.ndarray, axis: int) -> np.ndarray:
    """Return max − δ (max − min) along `axis`, which is kept with length 1."""
    highest, lowest = values.max(axis, keepdims=True), values.min(axis, keepdims=True)
    return highest - DELTA * (highest - lowest)


def floor(selection: Selection, videos: Iterable[np.ndarray]) -> np.ndarray | None:
    """Return the least activation of each neuron that a global selection keeps; None if it is video-wise.

    `videos` gives each video's (frames, neurons) activations.
    """
    if selection.startswith("video"):
        return None
    highest = lowest = None
    for activation in videos:
        highest = np.sort(activation if highest is None else np.vstack([highest, activation]), 0)[
            -TOP:
        ].copy()
        lowest = activation.min(0) if lowest is None else np.minimum(lowest, activation.min(0))
    assert highest is not None and lowest is not None
    return highest[0] if selection == "global-top" else threshold(np.stack([lowest, highest[-1]]), axis=0)


def select_frames(
    activation: np.ndarray, selection: Selection = "video-threshold", floor: np.ndarray | None = None
) -> np.ndarray:
    """Return each neuron's representative frames in one video, as (frames, neurons) bool.

    `activation` is (frames, neurons). An activation of 0 is never selected, and ties always are.
    """
    if floor is None:
        floor = activation.max(0) if selection == "video-top" else threshold(activation, axis=0)
    return (activation >= floor) & (activation > 0)


def example_weights(selected: np.ndarray, sequences: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return how often each frame occurs in each neuron's example sequences, as (frames, neurons).

    `sequences` and `inside` are `time_series.look_back` for every frame of the video.
    """
    weights = np.zeros(selected.shape, np.float32)
    frame, neuron = np.nonzero(selected)
    np.add.at(weights, (sequences[frame], neuron[:, None]), inside[frame])
    return weights


def concept_scores(examples: np.ndarray, concepts: np.ndarray) -> np.ndarray:
    """Return Eq. 1: the mean cosine between each neuron's example frames and each concept.

    A mean of cosines between unit vectors is linear, so the (neurons, width) mean of the examples is enough.
    """
    return examples @ concepts.T


def assign_concepts(scores: np.ndarray) -> np.ndarray:
    """Return (neurons, concepts) bool: whether a concept's score lies near its neuron's best."""
    return scores >= threshold(scores, axis=1)


def contributions(activation: np.ndarray, classifier: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return Eq. 2 with its sign, a_i · ∂z_p/∂a_i, as (frames, neurons).

    It is the fall of the predicted logit if neuron i were silenced. `classifier` is the (phases, neurons)
    weights, and `predicted` is each frame's phase.
    """
    return activation * classifier[predicted]


def important_neurons(contribution: np.ndarray, least: float = IMPORTANT) -> np.ndarray:
    """Return (frames, neurons) bool: whether a contribution's size is near the largest in its frame."""
    size = np.abs(contribution)
    return (size >= least * size.max(axis=1, keepdims=True)) & (size > 0)


def concept_weights(contribution: np.ndarray, important: np.ndarray, assigned: np.ndarray) -> np.ndarray:
    """Share each important neuron's contribution equally among its concepts, giving (frames, concepts).

    A neuron that speaks against the predicted phase is no reason for it, and gives nothing.
    """
    shares = assigned / np.maximum(assigned.sum(axis=1, keepdims=True), 1)
    return (important * np.maximum(contribution, 0)) @ shares


def prediction_shares(
    contribution: np.ndarray, annotated: np.ndarray, least: float = IMPORTANT
) -> np.ndarray:
    """Share each frame's weight of 1 among the important, annotated neurons that speak for its phase.

    The result is (frames, neurons). A frame with no such neuron has only zeros.
    """
    weights = important_neurons(contribution, least) * np.maximum(contribution, 0) * annotated
    return weights / weights.sum(axis=1, keepdims=True).clip(1e-30)


def mean_cosine(neuron_weights: np.ndarray, assigned: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Return the weighted mean cosine between the neurons' concepts and the phases.

    `cosines` is (..., phases, concepts). With the identity as (phases, neurons) weights on the output
    neurons, this is Concept Alignment. With the summed `prediction_shares` of each phase's frames, it is
    Prediction Interpretability.
    """
    weights = neuron_weights @ (assigned / np.maximum(assigned.sum(axis=1, keepdims=True), 1))
    return (weights * cosines).sum((-2, -1)) / (weights.sum() or np.nan)
