"""What a neuron may follow in the twin. These need no text encoder."""

import numpy as np

LATELY_S = 30
_LARGE = 0.1
"""Of the picture's area."""
NEAR = 0.03
"""Of the picture's height."""

CUES = ("in view", "lately", "large", "near")
FOLLOWS = 0.8
"""The AUC from which a neuron is said to follow a cue."""


def cues(time_s: np.ndarray, area: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Return whether each of the `CUES` holds, as (frames, instances, cues) bool.

    `area` and `distance` are the scene stage's (frames, instances) arrays.
    """
    last_seen_s = np.maximum.accumulate(np.where(area > 0, time_s[:, None], -np.inf))
    return np.stack(
        [area > 0, time_s[:, None] - last_seen_s <= LATELY_S, area > _LARGE, distance < NEAR], axis=2
    )


def best_cues(auc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the instance and the cue with each neuron's highest AUC, from (neurons, instances, cues).

    Of equals, the plainest cue is taken, which is the first in `CUES`.
    """
    by_cue = np.nan_to_num(auc).transpose(0, 2, 1).reshape(len(auc), -1)
    cue, instance = np.divmod(by_cue.argmax(1), auc.shape[1])
    return instance, cue
