"""`twin-tcn`: dilated causal convolutions over the twin's description of the whole operation so far.

Which instruments have been used, and for how long, says most and survives a change of appearance best.
The other numbers can tell one patient from another, so the network gets few, and training often hides them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.model_inputs.base import Continuation
from surgtwin.methods.model_inputs.twin import MEASURES, width
from surgtwin.models.phase.network import (
    Batch,
    NetworkOutput,
    PhaseNetwork,
    SequenceArchitecture,
    SequenceNetwork,
)
from surgtwin.models.phase.tecno import TeCNOArchitecture, TeCNOStage
from surgtwin.models.runtime.device import to_numpy

_TOKEN, _PICTURE = 2, 8
"""How many numbers are kept of a mask token, and of a picture's features."""
_TIME_SCALE_S = 10
"""Time in view counts in proportion up to about this, and by its logarithm beyond."""

# What training does to the twin. The first two are means: each operation draws a rate for each instance.
_FALSE_NEGATIVES, _FALSE_POSITIVES = 0.15, 0.03
_MEASURE_NOISE, _MEASURES_HIDDEN, _TOKENS_HIDDEN, _PICTURES_SWAPPED = 0.2, 0.5, 0.7, 0.5


@dataclass(frozen=True)
class TwinArchitecture(SequenceArchitecture):
    """Holds the sizes of `twin-tcn`."""

    network = "twin-tcn"

    features: bool = False
    """Whether it reads the image's features too."""
    width: int = 48
    depth: int = 13
    """With this many layers, it looks back four and a half hours."""

    @property
    def parts(self) -> tuple[str, ...]:
        return ("twin-tokens", *["features"] * self.features)

    def build(self, shape: InputShape) -> PhaseNetwork:
        return TwinTCN(self, shape)


class TwinTCN(SequenceNetwork):
    """Predicts phases with one TeCNO stage, from each instance's presence, measures and mask token."""

    signed = False

    def __init__(self, architecture: TwinArchitecture, shape: InputShape) -> None:
        self._widths = [width(shape), shape.feature]
        super().__init__(sum(self._widths))
        self._shape = shape
        self.token = nn.Linear(shape.mask_token, _TOKEN, bias=False)
        self.picture = nn.Linear(shape.feature, _PICTURE) if shape.feature else None
        inputs = shape.instances * (1 + len(MEASURES) + _TOKEN) + _PICTURE * bool(self.picture)
        self.stage = TeCNOStage(
            TeCNOArchitecture(architecture.width, architecture.depth), shape, inputs, shape.phases
        )

    def forward(self, batch: Batch) -> NetworkOutput:
        """Map (frames, width) twin vectors, with any image features after them, to logits and units."""
        logits, units = self.stage(self._inputs(batch["feature"]))
        return NetworkOutput(logits[None], units)

    @torch.inference_mode()
    def continuation(self, vectors: np.ndarray) -> Continuation:
        whole = torch.tensor(vectors, device=self.centre.device)
        layer_inputs = self.stage.layer_inputs(self._inputs(whole))
        present = whole[:, : self._widths[0]].unflatten(1, (self._shape.instances, -1))[..., :1]
        seen_before = F.pad(present.cumsum(0), (0, 0, 0, 0, 1, 0))

        @torch.inference_mode()
        def logits(start: int, others: np.ndarray) -> np.ndarray:
            inputs = self._inputs(torch.tensor(others, device=self.centre.device), seen_before[start])
            return to_numpy(self.stage.continued(inputs, [each[:start] for each in layer_inputs]))

        return logits

    def _inputs(self, vectors: Tensor, seen_before: Tensor | int = 0) -> Tensor:
        """Return the stage's inputs. `seen_before` counts the earlier frames that showed each instance."""
        twin, features = vectors.to(self.centre.dtype).split(self._widths, 1)
        parts = [self._instances(twin.unflatten(1, (self._shape.instances, -1)), seen_before).flatten(1)]
        if self.picture:
            features = (features - self.centre[self._widths[0] :]) / self.spread[self._widths[0] :]
            parts.append(self.picture(_augmented_features(features) if self.training else features))
        return torch.cat(parts, 1)

    def _instances(self, twin: Tensor, seen_before: Tensor | int) -> Tensor:
        """Map the (frames, instances, numbers) twin to the stage's inputs, augmented in training."""
        present, measures, token = twin.split([1, len(MEASURES) - 1, self._shape.mask_token], 2)
        mean = self.centre[: self._widths[0]].view(twin.shape[1:])
        token = token - mean[:, len(MEASURES) :] / mean[:, :1].clamp(min=1e-6)  # Its usual one, when present.
        token = F.layer_norm(token, token.shape[2:])
        if self.training:
            present = present * (
                torch.rand_like(present) > 2 * _FALSE_NEGATIVES * torch.rand_like(present[0])
            )
            token = (token + torch.randn_like(token)) * (torch.rand_like(present[0]) > _TOKENS_HIDDEN)
            measures = F.dropout(measures + _MEASURE_NOISE / 2 * torch.randn_like(measures), _MEASURES_HIDDEN)
        details = present * torch.cat([2 * measures, self.token(token)], 2)
        if self.training:
            false_positive = (
                torch.rand_like(present) < 3 * _FALSE_POSITIVES * torch.rand_like(present[0]) ** 2
            )
            present = present.maximum(false_positive)
        so_far = torch.log1p((seen_before + present.cumsum(0)) * self._shape.step_s / _TIME_SCALE_S)
        return torch.cat([2 * present, so_far / 2, details], 2)

    @property
    def unit_weights(self) -> Tensor:
        return self.stage.conv_out_classes.weight[:, :, 0]


def _augmented_features(features: Tensor) -> Tensor:
    """Return the features with noise added.

    Often they are also taken from other frames and shifted as a whole, as a change of appearance shifts them.
    """
    features = features + torch.randn_like(features)
    if torch.rand(()) >= _PICTURES_SWAPPED:
        return features
    shift = 1.5 * torch.rand(()) * torch.randn_like(features[0])
    return torch.rand(()) * features[torch.randperm(len(features))] + shift
