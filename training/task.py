"""What the training loop needs to know of a network and its examples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from surgtwin.models.phase.network import Batch


class TrainingTask(nn.Module):
    """Joins a network with its examples, its loss and its validation.

    Its parameters are all that is learnt: the network's, and those of heads that only training has.
    """

    examples: int
    validation_videos: int

    def batch(self, numbers: Sequence[int]) -> Batch:
        """Return those examples, augmented with torch's random numbers. It may run in another process."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch to its mean loss."""
        raise NotImplementedError

    def accuracy(self, video: int) -> float:
        """Return the share of correctly classified frames in the validation video at that position."""
        raise NotImplementedError

    def layers_below_top(self, parameter: str) -> int:
        """Return how many layers below the classifier a parameter lies, for layer decay."""
        return 0


def median_frequency_weights(phases: Sequence[np.ndarray], count: int) -> Tensor:
    """Return (count,) loss weights with which rare phases weigh more, as in TeCNO.

    Each is the median frequency over the phase's own. A phase that never occurs weighs nothing.
    """
    frames = np.bincount(np.concatenate(phases), minlength=count)
    return torch.tensor(np.median(frames[frames > 0]) / frames.clip(1) * (frames > 0), dtype=torch.float32)
