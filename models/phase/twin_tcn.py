"""`twin-tcn`: dilated convolutions over the twin of the operation so far, or offline of all of it.

Which instruments have been used, and for how long, says most and survives a change of appearance best.
The other numbers can tell one patient from another, so the network gets few, and training often hides them.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.model_inputs.base import Continuation
from surgtwin.methods.model_inputs.sequences import PRESENCE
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

Detail = Literal["shapes", "depth", "tokens"]
DETAILS: tuple[Detail, ...] = ("shapes", "depth", "tokens")

_TOKEN, _PICTURE = 2, 8
"""How many numbers are kept of a mask token, and of a picture's features."""
_TIME_SCALE_S = 10
"""Time in view counts in proportion up to about this, and by its logarithm beyond."""

# What training does to the twin. The first two are means: each operation draws a rate for each instance.
_FALSE_NEGATIVES, _FALSE_POSITIVES = 0.15, 0.03
_MEASURE_NOISE, _MEASURES_HIDDEN, _TOKENS_HIDDEN, _PICTURES_SWAPPED = 0.2, 0.5, 0.7, 0.5
_CHANNELS_DROPPED = 0.2


@dataclass(frozen=True)
class TwinArchitecture(SequenceArchitecture):
    """Holds the sizes of `twin-tcn`."""

    network = "twin-tcn"

    features: bool = False
    """Whether it reads the image's features too."""
    width: int = 32
    depth: int = 11
    """With this many layers, it looks back 68 minutes; or offline, half as far each way."""
    details: tuple[Detail, ...] = DETAILS
    """What it reads of each instance, beside whether it is in view."""
    presence_branch: bool = False
    """Whether a second stage reads presence alone, and the two are averaged.

    Only the few real twins have details, so a stage that reads those can forget what label files teach.
    """

    @property
    def parts(self) -> tuple[str, ...]:
        twin = "twin-tokens" if "tokens" in self.details else "twin" if self.details else PRESENCE
        return (twin, *["features"] * self.features)

    def build(self, shape: InputShape) -> PhaseNetwork:
        return TwinTCN(self, shape)


class TwinTCN(SequenceNetwork):
    """Predicts phases with one TeCNO stage, from each instance's presence, measures and mask token."""

    signed = False

    def __init__(self, architecture: TwinArchitecture, shape: InputShape) -> None:
        self._widths = [width(shape), shape.feature]
        super().__init__(sum(self._widths))
        self._shape, self._offline = shape, architecture.offline
        kinds = ("depth" if name == "disparity" else "shapes" for name in MEASURES[1:])
        self.reads_measure = nn.Buffer(
            torch.tensor([kind in architecture.details for kind in kinds]), persistent=False
        )
        self.token = nn.Linear(shape.mask_token, _TOKEN, bias=False) if shape.mask_token else None
        self.picture = nn.Linear(shape.feature, _PICTURE) if shape.feature else None
        self._details = len(MEASURES[1:]) * bool(architecture.details) + _TOKEN * bool(self.token)
        inputs = shape.instances * (2 + self._offline + self._details) + _PICTURE * bool(self.picture)
        sizes = TeCNOArchitecture(architecture.width, architecture.depth, offline=architecture.offline)
        self.stage = TeCNOStage(sizes, shape, inputs, shape.phases)
        self.presence_stage = None
        if architecture.presence_branch:
            self.presence_stage = TeCNOStage(
                sizes, shape, shape.instances * (2 + self._offline), shape.phases
            )
        for layer in (layer for stage in self._stages for layer in stage.layers):
            layer.dropout = _ChannelDropout(_CHANNELS_DROPPED)

    def forward(self, batch: Batch) -> NetworkOutput:
        """Map (frames, width) twin vectors, with any image features after them, to logits and units.

        An operation that was simulated from label files has only `present`, (frames, instances).
        """
        if "present" in batch:
            inputs = F.pad(self._in_view(batch["present"][..., None].float(), 0), (0, self._details)).flatten(
                1
            )
        else:
            inputs = self._inputs(batch["feature"])
        logits, units = zip(*(stage(own) for stage, own in self._branches(inputs)), strict=True)
        each = torch.stack(logits)  # In training, neither may lean on the other.
        return NetworkOutput(each if self.training else each.mean(0, keepdim=True), torch.cat(units, 1))

    @torch.inference_mode()
    def continuation(self, vectors: np.ndarray) -> Continuation:
        whole = torch.tensor(vectors, device=self.centre.device)
        layer_inputs = [stage.layer_inputs(own) for stage, own in self._branches(self._inputs(whole))]
        present = whole[:, : self._widths[0]].unflatten(1, (self._shape.instances, -1))[..., :1]
        seen_before = F.pad(present.cumsum(0), (0, 0, 0, 0, 1, 0))

        @torch.inference_mode()
        def logits(start: int, others: np.ndarray) -> np.ndarray:
            inputs = self._inputs(torch.tensor(others, device=self.centre.device), seen_before[start])
            branches = zip(self._branches(inputs), layer_inputs, strict=True)
            each = [stage.continued(own, [x[:start] for x in before]) for (stage, own), before in branches]
            return to_numpy(torch.stack(each).mean(0))

        return logits

    @property
    def _stages(self) -> list[TeCNOStage]:
        return [self.stage, self.presence_stage] if self.presence_stage else [self.stage]

    def _branches(self, inputs: Tensor) -> list[tuple[TeCNOStage, Tensor]]:
        """Return each stage with its part of the (frames, inputs)."""
        if not self.presence_stage:
            return [(self.stage, inputs)]
        in_view = inputs.unflatten(1, (self._shape.instances, -1))[..., : 2 + self._offline]
        return [(self.stage, inputs), (self.presence_stage, in_view.flatten(1))]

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
        if self.training:
            present = present * (
                torch.rand_like(present) > 2 * _FALSE_NEGATIVES * torch.rand_like(present[0])
            )
            measures = F.dropout(measures + _MEASURE_NOISE / 2 * torch.randn_like(measures), _MEASURES_HIDDEN)
        tokens = [self._tokens(self.token, token)] if self.token else []
        details = present * torch.cat([2 * measures * self.reads_measure, *tokens], 2)[..., : self._details]
        if self.training:
            false_positive = (
                torch.rand_like(present) < 3 * _FALSE_POSITIVES * torch.rand_like(present[0]) ** 2
            )
            present = present.maximum(false_positive)
        return torch.cat([self._in_view(present, seen_before), details], 2)

    def _in_view(self, present: Tensor, seen_before: Tensor | int) -> Tensor:
        """Return each instance's presence, its time in view so far, and offline that still to come."""
        so_far = seen_before + present.cumsum(0)
        frames = torch.cat([so_far, *[so_far[-1] - so_far + present] * self._offline], 2)
        return torch.cat([2 * present, torch.log1p(frames * self._shape.step_s / _TIME_SCALE_S) / 2], 2)

    def _tokens(self, project: nn.Linear, token: Tensor) -> Tensor:
        """Return a few numbers on how each (frames, instances, 256) token departs from the usual one."""
        mean = self.centre[: self._widths[0]].view(self._shape.instances, -1)
        usual = mean[:, len(MEASURES) :] / mean[:, :1].clamp(min=1e-6)
        few = project(F.layer_norm(token - usual, token.shape[2:]))
        if not self.training:
            return few
        noise = torch.randn_like(few) * project.weight.norm(dim=1)  # As from noise of 1 in each of the 256.
        return (few + noise) * (torch.rand_like(few[0, :, :1]) > _TOKENS_HIDDEN)

    @property
    def unit_weights(self) -> Tensor:
        return torch.cat([each.conv_out_classes.weight[:, :, 0] for each in self._stages], 1) / len(
            self._stages
        )


class _ChannelDropout(nn.Dropout):
    """Drops the same channels from all frames. A frame's neighbours would make up for its own."""

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.new_ones(x.shape[1])) if self.training else x


def _augmented_features(features: Tensor) -> Tensor:
    """Return the features with noise added.

    Often they are also taken from other frames and shifted as a whole, as a change of appearance shifts them.
    """
    features = features + torch.randn_like(features)
    if torch.rand(()) >= _PICTURES_SWAPPED:
        return features
    shift = 1.5 * torch.rand(()) * torch.randn_like(features[0])
    return torch.rand(()) * features[torch.randperm(len(features))] + shift
