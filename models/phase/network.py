"""What every phase model offers, so that training and the stages treat them alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.model_inputs.base import Continuation, ModelInput, Prediction
from surgtwin.methods.model_inputs.clips import ClipFormat, ClipInput
from surgtwin.methods.model_inputs.sequences import SequenceInput, stages_of
from surgtwin.methods.surgx import equations as surgx
from surgtwin.models.runtime.device import to_numpy

Batch = Mapping[str, Tensor]


class NetworkOutput(NamedTuple):
    """Holds a network's logits and units, with a row for each clip of a batch or frame of a video."""

    logits: Tensor
    """(stages, rows, phases). All stages are trained, and the last one predicts."""
    units: Tensor
    """(rows, units): what the last classifier reads."""


class PhaseNetwork(nn.Module):
    """Predicts phases with a last linear classifier, whose inputs SurgX calls neurons."""

    signed: bool = True
    """Whether a unit can be negative, and so counts as two neurons."""

    def forward(self, batch: Batch) -> NetworkOutput:
        """Map a batch of named tensors to the phase logits and the units behind them."""
        raise NotImplementedError

    @property
    def unit_weights(self) -> Tensor:
        """Return the (phases, units) weights of the last classifier, without its bias."""
        raise NotImplementedError

    @property
    def classifier(self) -> np.ndarray:
        """Return the last classifier's weights by neuron, (phases, neurons). A signed unit gives two."""
        weights = to_numpy(self.unit_weights)
        return surgx.both_signs(weights) if self.signed else weights

    def start_from_scratch(self) -> None:
        """Adjust the random weights for a training that has no pretrained ones."""

    def layers_below_top(self, parameter: str) -> int:
        """Return how far below the classifier a parameter lies, for layer decay."""
        return 0

    def check(self) -> None:
        """Raise if the trained network may not be used."""

    @torch.inference_mode()
    def predict(self, arrays: Mapping[str, np.ndarray]) -> Prediction:
        """Return the logits and the neurons' activations for a batch of NumPy arrays."""
        device = self.unit_weights.device
        logits, units = self({name: torch.tensor(value, device=device) for name, value in arrays.items()})
        values = to_numpy(units)
        return Prediction(
            to_numpy(logits[-1]), np.maximum(surgx.both_signs(values), 0) if self.signed else values
        )


class SequenceNetwork(PhaseNetwork):
    """Reads a whole video's features, (frames, width). Unless it is offline, it looks only backwards."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def forward(self, batch: Batch) -> NetworkOutput:
        """Standardise a video's (frames, width) features, and map them to logits and units."""
        return self.run((batch["feature"] - self.centre) / self.spread)

    def run(self, features: Tensor) -> NetworkOutput:
        """Map standardised (frames, width) features to logits and units."""
        raise NotImplementedError

    def continuation(self, vectors: np.ndarray) -> Continuation:
        """Return what gives the logits of other frames that would follow the start of this video.

        This one reads that start anew each time. A network that can take up where it left off does better.
        """
        return lambda start, others: self.predict({"feature": np.vstack([vectors[:start], others])}).logit[
            start:
        ]


@dataclass(frozen=True)
class Architecture(ABC):
    """Holds the sizes of one kind of network, and says what it reads. Its fields go into the model's card."""

    network: ClassVar[str]
    """The name by which a card refers to it."""
    precision: ClassVar[str] = "float32"
    """The precision in which it predicts."""

    @property
    @abstractmethod
    def input_stages(self) -> tuple[str, ...]:
        """Return the stages that it reads."""

    @abstractmethod
    def model_input(self, inputs: Inputs) -> ModelInput:
        """Return a video's results in the form that it reads."""

    @abstractmethod
    def build(self, shape: InputShape) -> PhaseNetwork:
        """Return the network, with random weights."""

    @property
    def looks_ahead(self) -> bool:
        """Return whether the network reads later frames too."""
        return bool(self.record().get("offline"))

    def record(self) -> dict[str, Any]:
        """Return what a card stores of it."""
        sizes = {name: list(size) if isinstance(size, tuple) else size for name, size in asdict(self).items()}
        return sizes | {"network": self.network}


@dataclass(frozen=True)
class ClipArchitecture(Architecture):
    """Describes a network that reads a short clip, which ends at the frame."""

    reads: tuple[str, ...] = ("masks", "depth")
    side: int = 224
    clip_frames: int = 16
    clip_step_s: float = 4.0
    restores_colours: bool = field(default=False, kw_only=True)
    """Whether dim or tinted frames are first made ordinary, as they are for the twin."""

    @property
    def input_stages(self) -> tuple[str, ...]:
        return self.reads

    @property
    def clip_format(self) -> ClipFormat:
        """Return the form of its clips."""
        return ClipFormat(self.reads, self.clip_frames, self.clip_step_s, self.side, self.restores_colours)

    @property
    def block(self) -> int:
        """Return how many clips it classifies between two checkpoints."""
        return 32

    def model_input(self, inputs: Inputs) -> ClipInput:
        return ClipInput(inputs, self.clip_format, self.block)


@dataclass(frozen=True)
class SequenceArchitecture(Architecture):
    """Describes a network that reads a whole operation, as a vector for each frame."""

    precision = "float64"  # So that a video's length does not touch a frame's last bits.

    offline: bool = field(default=False, kw_only=True)
    """Whether a frame's phase may depend on later frames."""

    @property
    def parts(self) -> tuple[str, ...]:
        """Return the parts of a frame's vector, as `SequenceInput` knows them."""
        return ("features",)

    @property
    def input_stages(self) -> tuple[str, ...]:
        return stages_of(self.parts)

    def model_input(self, inputs: Inputs) -> SequenceInput:
        return SequenceInput(inputs, self.parts, offline=self.offline)


class TemporalConv(nn.Conv1d):
    """Convolves `taps` frames that lie `dilation` apart. They end at each frame, or are `centred` on it.

    It is one matrix product, because a convolution kernel is compiled anew for each length of video.
    """

    def __init__(
        self, inputs: int, outputs: int, taps: int = 1, dilation: int = 1, *, centred: bool = False
    ) -> None:
        super().__init__(inputs, outputs, taps, dilation=dilation)
        self._delays = [(tap - taps // 2 * centred) * dilation for tap in reversed(range(taps))]

    def forward(self, x: Tensor, before: Tensor | None = None) -> Tensor:
        """Map (frames, inputs) to (frames, outputs). `before` has any earlier frames, and then come zeros."""
        delayed = torch.cat(
            [_delayed(x, x[:0] if before is None else before, each) for each in self._delays], dim=1
        )
        return F.linear(delayed, self.weight.mT.flatten(1), self.bias)


def _delayed(x: Tensor, before: Tensor, delay: int) -> Tensor:
    """Return the frame `delay` before each of `x`. A negative delay gives a later frame."""
    if delay <= 0:
        return F.pad(x[-delay:], (0, 0, 0, min(-delay, len(x)))) if delay else x
    zeros, known = min(len(x), max(0, delay - len(before))), before[max(0, len(before) - delay) :][: len(x)]
    return torch.cat([x.new_zeros(zeros, x.shape[1]), known, x])[: len(x)]
