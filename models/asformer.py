"""Causal ASFormer: an encoder and decoders of dilated convolutions and windowed attention.

The released model puts its attention blocks back together in the wrong order, which lets later frames reach
earlier ones. This one does not. Tensors are (frames, channels).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models.architecture import ASFormerArchitecture, Shape
from surgtwin.models.phase_network import CausalConv, Output, SequenceNetwork


def attend_backwards(queries: Tensor, keys: Tensor, values: Tensor, b: int) -> Tensor:
    """Frame t sees the frames from b⌊t/b⌋ − ⌊b/2⌋ to t: its block of b so far, and half of the one before."""
    frames, reach = len(queries), b // 2
    b = min(b, frames)
    fill = -frames % b
    blocks = F.pad(queries, (0, 0, 0, fill)).unflatten(0, (-1, b))
    keys, values = (F.pad(x, (0, 0, reach, fill)).unfold(0, reach + b, b).mT for x in (keys, values))
    t = torch.arange(-reach, frames + fill, device=queries.device).unfold(0, reach + b, b)
    visible = (t[:, None] >= 0) & (t[:, None] <= t[:, reach:, None])
    return F.scaled_dot_product_attention(blocks, keys, values, visible).flatten(0, 1)[:frames]


class Layer(nn.Module):
    def __init__(self, width: int, b: int, gamma: float) -> None:
        super().__init__()
        self.b, self.gamma = b, gamma
        self.convolution = CausalConv(width, width, 3, b)
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width // 2) for _ in range(3))
        self.widen = nn.Linear(width // 2, width)
        self.mix = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor, earlier: Tensor | None) -> Tensor:
        """A decoder takes its values from the `earlier` stage's last features."""
        h = F.relu(self.convolution(x))
        normed = self.norm(h)
        values = self.value(normed if earlier is None else earlier)
        a = self.widen(F.relu(attend_backwards(self.query(normed), self.key(normed), values, self.b)))
        return x + self.dropout(self.mix(h + self.gamma * a))


class Stage(nn.Module):
    def __init__(self, architecture: ASFormerArchitecture, shape: Shape, inputs: int, gamma: float) -> None:
        super().__init__()
        width = architecture.width
        self.embed = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(Layer(width, b, gamma) for b in shape.dilations(architecture.depth))
        self.head = nn.Linear(width, shape.phases)

    def forward(self, x: Tensor, earlier: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, earlier)
        units = x if earlier is None else F.relu(x)
        return self.head(units), units


class ASFormer(SequenceNetwork):
    signed = False

    def __init__(self, architecture: ASFormerArchitecture, shape: Shape) -> None:
        super().__init__(shape.feature)
        self.channel_dropout = nn.Dropout1d(0.3)
        self.encoder = Stage(architecture, shape, shape.feature, gamma=1)
        self.decoders = nn.ModuleList(
            Stage(architecture, shape, shape.phases, math.exp(-3 * s)) for s in range(architecture.decoders)
        )

    def run(self, features: Tensor) -> Output:
        logits, units = self.encoder(self.channel_dropout(features.T).T)
        stages = [logits]
        for decoder in self.decoders:
            logits, units = decoder(logits.softmax(1), units)
            stages.append(logits)
        return Output(torch.stack(stages), units)

    @property
    def unit_weights(self) -> Tensor:
        return self.decoders[-1].get_parameter("head.weight")
