"""TeCNO: stages of dilated convolutions, each refining the one before. As published, they are causal.

Parameters have the names and shapes of the authors' checkpoints. Tensors are (frames, channels).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.inputs.card_fields import InputShape
from surgtwin.models.phase.network import (
    NetworkOutput,
    PhaseNetwork,
    SequenceArchitecture,
    SequenceNetwork,
    TemporalConv,
)


@dataclass(frozen=True)
class TeCNOArchitecture(SequenceArchitecture):
    """Holds TeCNO's sizes. The defaults are the published ones."""

    network = "tecno"

    width: int = 64
    depth: int = 8
    stages: int = 2
    relu: bool = True
    """Whether there is one before each classifier, as in SurgX's copy. The original has none."""
    other_outputs: tuple[int, int] = (0, 0)
    """How many outputs come before and after the phases, in a model that was trained on a second task."""

    def build(self, shape: InputShape) -> PhaseNetwork:
        return TeCNO(self, shape)


class DilatedResidual(nn.Module):
    """Adds a dilated convolution of its input to that input."""

    def __init__(self, width: int, dilation: int, offline: bool) -> None:
        super().__init__()
        self.conv_dilated = TemporalConv(width, width, 3, dilation, centred=offline)
        self.conv_1x1 = TemporalConv(width, width)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor, before: Tensor | None = None) -> Tensor:
        """Map (frames, width) features to new ones of the same shape. `before` has any earlier frames'."""
        return x + self.dropout(self.conv_1x1(F.relu(self.conv_dilated(x, before))))


class TeCNOStage(nn.Module):
    """Implements one stage of TeCNO: residual layers of growing dilation, and a classifier."""

    def __init__(self, architecture: TeCNOArchitecture, shape: InputShape, inputs: int, outputs: int) -> None:
        super().__init__()
        width = architecture.width
        self.conv_1x1 = TemporalConv(inputs, width)
        dilations = shape.dilations(architecture.depth)
        self.layers = nn.Sequential(
            *(DilatedResidual(width, each, architecture.offline) for each in dilations)
        )
        self.activation = nn.ReLU() if architecture.relu else nn.Identity()
        self.conv_out_classes = TemporalConv(width, outputs)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map (frames, inputs) to (frames, outputs) logits and the (frames, width) units behind them."""
        units = self.activation(self.layers(self.conv_1x1(x)))
        return self.conv_out_classes(units), units

    def layer_inputs(self, x: Tensor) -> list[Tensor]:
        """Return the (frames, width) input of each residual layer, for (frames, inputs)."""
        return list(accumulate(self.layers[:-1], lambda x, layer: layer(x), initial=self.conv_1x1(x)))

    def continued(self, x: Tensor, before: Sequence[Tensor]) -> Tensor:
        """Return the logits of (frames, inputs) that follow frames whose `layer_inputs` were `before`."""
        x = self.conv_1x1(x)
        for layer, earlier in zip(self.layers, before, strict=True):
            x = layer(x, earlier)
        return self.conv_out_classes(self.activation(x))


class TeCNO(SequenceNetwork):
    """Predicts phases with a chain of stages, each reading the probabilities of the one before."""

    def __init__(self, architecture: TeCNOArchitecture, shape: InputShape) -> None:
        super().__init__(shape.feature)
        self.signed = not architecture.relu
        before, after = architecture.other_outputs
        outputs, self._phases = before + shape.phases + after, slice(before, before + shape.phases)
        self.stage1 = TeCNOStage(architecture, shape, shape.feature, outputs)
        self.stages = nn.ModuleList(
            TeCNOStage(architecture, shape, outputs, outputs) for _ in range(architecture.stages - 1)
        )

    def run(self, features: Tensor) -> NetworkOutput:
        x, logits = features, []
        for stage in (self.stage1, *self.stages):
            outputs, units = stage(x)
            logits.append(outputs[:, self._phases])
            x = outputs.softmax(1)
        return NetworkOutput(torch.stack(logits), units)

    @property
    def unit_weights(self) -> Tensor:
        last = [self.stage1, *self.stages][-1]
        return last.get_parameter("conv_out_classes.weight")[self._phases, :, 0]
