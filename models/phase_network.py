"""What every phase model offers, so that training and the stages treat them alike."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models import surgx
from surgtwin.models.device import to_numpy

Batch = Mapping[str, Tensor]


class Output(NamedTuple):
    """A row for each clip of a batch, or for each frame of a video."""

    logits: Tensor
    """(stages, rows, phases). All stages are trained, and the last one predicts."""
    units: Tensor
    """(rows, units): what the last classifier reads."""


class Reading(NamedTuple):
    logit: np.ndarray
    """(rows, phases)."""
    activation: np.ndarray
    """(rows, neurons), never negative."""


class PhaseNetwork(nn.Module):
    signed: bool = True
    """Whether a unit can be negative, and so counts as two neurons."""

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    @property
    def unit_weights(self) -> Tensor:
        """(phases, units): the last classifier, without its bias."""
        raise NotImplementedError

    @property
    def classifier(self) -> np.ndarray:
        """(phases, neurons)."""
        weights = to_numpy(self.unit_weights)
        return surgx.both_signs(weights) if self.signed else weights

    @torch.inference_mode()
    def read(self, arrays: Mapping[str, np.ndarray]) -> Reading:
        device = self.unit_weights.device
        logits, units = self({name: torch.tensor(value, device=device) for name, value in arrays.items()})
        values = to_numpy(units)
        return Reading(
            to_numpy(logits[-1]), np.maximum(surgx.both_signs(values), 0) if self.signed else values
        )


class SequenceNetwork(PhaseNetwork):
    """Reads a whole video's features, (frames, width), and looks only backwards."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def forward(self, batch: Batch) -> Output:
        return self.run((batch["feature"] - self.centre) / self.spread)

    def run(self, features: Tensor) -> Output:
        raise NotImplementedError


class CausalConv(nn.Conv1d):
    """Over (frames, channels): each frame and the `taps` − 1 before it, `dilation` frames apart.

    It is one matrix product, because a convolution kernel is compiled anew for each length of video.
    """

    def __init__(self, inputs: int, outputs: int, taps: int = 1, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, taps, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        delays = [tap * self.dilation[0] for tap in reversed(range(self.kernel_size[0]))]
        delayed = torch.cat([F.pad(x, (0, 0, delay, 0))[: len(x)] for delay in delays], dim=1)
        return F.linear(delayed, self.weight.mT.flatten(1), self.bias)
