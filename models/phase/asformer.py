"""ASFormer: an encoder and decoders of dilated convolutions and windowed attention.

The released causal model puts its attention blocks back together in the wrong order, which lets later frames
reach earlier ones. This one does not, unless it is offline. Tensors are (frames, channels).
"""

import math
from dataclasses import dataclass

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
class ASFormerArchitecture(SequenceArchitecture):
    """Holds ASFormer's sizes. The defaults are the published ones."""

    network = "asformer"

    width: int = 256
    depth: int = 10
    decoders: int = 3

    def __post_init__(self) -> None:
        if self.width < 2:
            raise ValueError("width must be at least 2")

    def build(self, shape: InputShape) -> PhaseNetwork:
        return ASFormer(self, shape)


def attend_in_windows(queries: Tensor, keys: Tensor, values: Tensor, b: int, offline: bool = False) -> Tensor:
    """Apply attention in blocks of `b` frames.

    Frame t sees the frames from b⌊t/b⌋ − ⌊b/2⌋ to t: its block of b so far, and half of the one before.
    Offline, it also sees the rest of its block, and half of the next.
    """
    frames, behind, ahead = len(queries), b // 2, b // 2 * offline
    b = min(b, frames)
    fill, window = -frames % b, behind + b + ahead
    blocks = F.pad(queries, (0, 0, 0, fill)).unflatten(0, (-1, b))
    keys, values = (F.pad(x, (0, 0, behind, fill + ahead)).unfold(0, window, b).mT for x in (keys, values))
    t = torch.arange(-behind, frames + fill + ahead, device=queries.device).unfold(0, window, b)
    visible = (t[:, None] >= 0) & (t[:, None] <= (frames - 1 if offline else t[:, behind:, None]))
    return F.scaled_dot_product_attention(blocks, keys, values, visible).flatten(0, 1)[:frames]


class ASFormerLayer(nn.Module):
    """Applies a convolution of dilation `b`, and attention in blocks of `b` frames."""

    def __init__(self, width: int, b: int, gamma: float, offline: bool) -> None:
        super().__init__()
        self.b, self.gamma, self.offline = b, gamma, offline
        self.convolution = TemporalConv(width, width, 3, b, centred=offline)
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width // 2) for _ in range(3))
        self.widen = nn.Linear(width // 2, width)
        self.mix = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor, earlier: Tensor | None) -> Tensor:
        """Map (frames, width) features to new ones of the same shape.

        A decoder takes its attention values from the `earlier` stage's last features.
        """
        h = F.relu(self.convolution(x))
        normed = self.norm(h)
        values = self.value(normed if earlier is None else earlier)
        attended = attend_in_windows(self.query(normed), self.key(normed), values, self.b, self.offline)
        a = self.widen(F.relu(attended))
        return x + self.dropout(self.mix(h + self.gamma * a))


class ASFormerStage(nn.Module):
    """Implements ASFormer's encoder, or one decoder: layers of growing dilation, and a classifier."""

    def __init__(
        self, architecture: ASFormerArchitecture, shape: InputShape, inputs: int, gamma: float
    ) -> None:
        super().__init__()
        width = architecture.width
        self.embed = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(
            ASFormerLayer(width, b, gamma, architecture.offline) for b in shape.dilations(architecture.depth)
        )
        self.head = nn.Linear(width, shape.phases)

    def forward(self, x: Tensor, earlier: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map (frames, inputs) to (frames, phases) logits and the (frames, width) units behind them."""
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, earlier)
        units = x if earlier is None else F.relu(x)
        return self.head(units), units


class ASFormer(SequenceNetwork):
    """Predicts phases with an encoder, and with decoders that each refine the prediction before."""

    signed = False

    def __init__(self, architecture: ASFormerArchitecture, shape: InputShape) -> None:
        super().__init__(shape.feature)
        self.channel_dropout = nn.Dropout1d(0.3)
        self.encoder = ASFormerStage(architecture, shape, shape.feature, gamma=1)
        self.decoders = nn.ModuleList(
            ASFormerStage(architecture, shape, shape.phases, math.exp(-3 * s))
            for s in range(architecture.decoders)
        )

    def run(self, features: Tensor) -> NetworkOutput:
        logits, units = self.encoder(self.channel_dropout(features.T).T)
        stages = [logits]
        for decoder in self.decoders:
            logits, units = decoder(logits.softmax(1), units)
            stages.append(logits)
        return NetworkOutput(torch.stack(stages), units)

    @property
    def unit_weights(self) -> Tensor:
        return self.decoders[-1].get_parameter("head.weight")
