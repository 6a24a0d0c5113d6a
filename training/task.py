"""What `fitting` needs to know of a network and its examples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from surgtwin.models.phase.network import Batch


class TrainingTask(nn.Module):
    """Its parameters are all that is learnt: the network's, and those of heads that only training has."""

    examples: int
    validation_videos: int

    def batch(self, numbers: Sequence[int]) -> Batch:
        """Those examples, augmented with torch's random numbers. It may run in another process."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """The mean loss."""
        raise NotImplementedError

    def accuracy(self, video: int) -> float:
        """The share of right frames in a validation video."""
        raise NotImplementedError

    def layers_below_top(self, parameter: str) -> int:
        """For layer decay."""
        return 0


def median_frequency_weights(phases: Sequence[np.ndarray], count: int) -> Tensor:
    """Rare phases weigh more, as in TeCNO."""
    frames = np.bincount(np.concatenate(phases), minlength=count)
    return torch.tensor(np.median(frames[frames > 0]) / frames.clip(1) * (frames > 0), dtype=torch.float32)
