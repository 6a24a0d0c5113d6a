"""SurgX: which concepts a neuron stands for, and which neurons decided a prediction. NumPy only."""

import numpy as np

DELTA = 0.05
"""How far below the maximum, as a share of the range, a frame or a concept is still selected."""
IMPORTANT = 0.9
"""The share of a frame's largest contribution from which a neuron counts as important."""


def both_signs(values: np.ndarray) -> np.ndarray:
    """n columns, then their negatives.

    Of signed units, the relu of this is 2n neurons. With the classifier's weights treated alike, the logits
    stay the same.
    """
    return np.hstack([values, -values])


def threshold(values: np.ndarray, axis: int) -> np.ndarray:
    """max − δ (max − min) along `axis`."""
    highest, lowest = values.max(axis, keepdims=True), values.min(axis, keepdims=True)
    return highest - DELTA * (highest - lowest)


def select_frames(activation: np.ndarray) -> np.ndarray:
    """The video-wise threshold on one video's (frames, neurons) activations. Silence is never selected."""
    return (activation >= threshold(activation, axis=0)) & (activation > 0)


def example_weights(selected: np.ndarray, sequences: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """How often each frame occurs in each neuron's example sequences, as (frames, neurons).

    `sequences` and `inside` are `windows.look_back` for every frame of the video.
    """
    weights = np.zeros(selected.shape, np.float32)
    frame, neuron = np.nonzero(selected)
    np.add.at(weights, (sequences[frame], neuron[:, None]), inside[frame])
    return weights


def concept_scores(embedding_sum: np.ndarray, examples: np.ndarray, concepts: np.ndarray) -> np.ndarray:
    """Eq. 1: the mean cosine between each neuron's example frames and each concept; NaN for a dead neuron.

    A mean of cosines between unit vectors is linear, so the (neurons, width) sum of the examples'
    embeddings and their (neurons,) number are enough.
    """
    return embedding_sum @ concepts.T / np.where(examples > 0, examples, np.nan)[:, None]


def assign_concepts(scores: np.ndarray) -> np.ndarray:
    """The concepts whose (neurons, concepts) scores lie near their neuron's best."""
    return scores >= threshold(scores, axis=1)


def contributions(activation: np.ndarray, classifier: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Eq. 2, with its sign: a_i · ∂z_p/∂a_i, the fall of the predicted logit if neuron i were silenced."""
    return activation * classifier[predicted]


def important_neurons(contribution: np.ndarray) -> np.ndarray:
    size = np.abs(contribution)
    return (size >= IMPORTANT * size.max(axis=1, keepdims=True)) & (size > 0)


def concept_weights(contribution: np.ndarray, important: np.ndarray, assigned: np.ndarray) -> np.ndarray:
    """(frames, concepts): each important neuron's contribution, shared equally among its concepts.

    A neuron that speaks against the predicted phase is no reason for it, and gives nothing.
    """
    shares = assigned / np.maximum(assigned.sum(axis=1, keepdims=True), 1)
    return (important * np.maximum(contribution, 0)) @ shares
