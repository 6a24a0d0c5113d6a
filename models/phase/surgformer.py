"""Surgformer's backbone: divided space-time attention with hierarchical temporal attention (HTA).

Parameters have the names and shapes of the authors' checkpoints.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models.phase.network import ClipArchitecture

_EPS = 1e-6
_MOST_DROP_PATH = 0.1


class _DropPath(nn.Dropout):
    """Drops a branch for whole examples, as stochastic depth does."""

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.new_ones(len(x), *[1] * (x.ndim - 1))) if self.training else x


@dataclass(frozen=True)
class SurgformerSizes(ClipArchitecture):
    """Holds the sizes of Surgformer's backbone. The defaults are the published ones."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    patch: int = 16
    kca: bool = False
    """Whether it has key-frame class attention."""

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width = {self.width} must be even and a multiple of heads = {self.heads}")


def _attend(qkv: Tensor, heads: int) -> Tensor:
    """Map (batch, tokens, 3 × width), ordered q, k, v, to (batch, tokens, width) by self-attention."""
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class SpatialAttention(nn.Module):
    """Applies multi-head self-attention among the tokens of one frame."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, tokens, width) to attended tokens of the same shape."""
        return self.proj(_attend(self.qkv(x), self.heads))


class HierarchicalTemporalAttention(nn.Module):
    """Attends over the last quarter, the last half and all of a clip, each averaged into the next."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv_4, self.qkv_8, self.qkv_16 = (nn.Linear(width, 3 * width) for _ in range(3))
        self.proj_4, self.proj_8, self.proj_16 = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, frames, width) to attended tokens of the same shape."""
        frames = x.shape[1]
        a4 = _attend(self.qkv_4(x[:, -(frames // 4) :]), self.heads)
        a8 = _attend(self.qkv_8(x[:, -(frames // 2) :]), self.heads)
        a16 = _attend(self.qkv_16(x), self.heads)
        p4 = self.proj_4(a4)
        p8 = self.proj_8(_average_into_end(a8, p4))
        return self.proj_16(_average_into_end(a16, p8))


def _average_into_end(longer: Tensor, shorter: Tensor) -> Tensor:
    rows = shorter.shape[1]
    return torch.cat([longer[:, :-rows], (longer[:, -rows:] + shorter) / 2], dim=1)


class Mlp(nn.Module):
    """Applies a transformer block's two linear layers, with a GELU between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., width) tokens to new ones of the same shape."""
        return self.fc2(F.gelu(self.fc1(x)))


def key_frame_weights(u: Tensor) -> Tensor:
    """Return the (batch, frames, 1) weights of KCA for (batch, frames, width) class outputs.

    A frame counts by its likeness to the last one.
    """
    return (u @ u[:, -1, :, None]).softmax(1)


class TransformerBlock(nn.Module):
    """Applies temporal attention, then spatial attention, then an MLP."""

    def __init__(self, width: int, heads: int, drop_path: float, kca: bool = False) -> None:
        super().__init__()
        self.norm_cls = nn.LayerNorm(width, _EPS) if kca else None
        self.temporal_norm1, self.norm1, self.norm2 = (nn.LayerNorm(width, _EPS) for _ in range(3))
        self.temporal_attn = HierarchicalTemporalAttention(width, heads)
        self.temporal_fc = nn.Linear(width, width)
        self.attn = SpatialAttention(width, heads)
        self.mlp = Mlp(width)
        self.drop_path = _DropPath(drop_path)

    def forward(self, cls: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Update the (batch, width) class token and the (batch, frames, positions, width) patches."""
        batch, frames, positions, _ = x.shape

        in_time = self.temporal_attn(self.temporal_norm1(x).transpose(1, 2).flatten(0, 1))
        x = x + self.temporal_fc(self.drop_path(in_time)).unflatten(0, (batch, positions)).transpose(1, 2)

        tokens = torch.cat([cls[:, None, None].expand(-1, frames, 1, -1), x], dim=2)
        in_space = self.drop_path(self.attn(self.norm1(tokens).flatten(0, 1))).unflatten(0, (batch, frames))
        cls, x = cls + self._merge(in_space[:, :, 0]), x + in_space[:, :, 1:]

        tokens = torch.cat([cls[:, None], x.flatten(1, 2)], dim=1)
        tokens = tokens + self.drop_path(self.mlp(self.norm2(tokens)))
        return tokens[:, 0], tokens[:, 1:].unflatten(1, (frames, positions))

    def _merge(self, class_outputs: Tensor) -> Tensor:
        if self.norm_cls is None:
            return class_outputs.mean(1)
        u = self.norm_cls(class_outputs)
        return (key_frame_weights(u) * u).sum(1)


class Surgformer(nn.Module):
    """Encodes a clip as one class token, and classifies that into a phase."""

    def __init__(self, architecture: SurgformerSizes, channels: int, phases: int) -> None:
        super().__init__()
        width, patch = architecture.width, architecture.patch
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(channels, width, patch, stride=patch)})
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + (architecture.side // patch) ** 2, width))
        self.time_embed = nn.Parameter(torch.empty(1, architecture.clip_frames, width))
        drop_paths = torch.linspace(0, _MOST_DROP_PATH, architecture.depth, device="cpu").tolist()
        self.blocks = nn.ModuleList(
            TransformerBlock(width, architecture.heads, drop_path, architecture.kca)
            for drop_path in drop_paths
        )
        self.norm = nn.LayerNorm(width, _EPS)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(width, phases)

        for name, parameter in self.named_parameters():
            if name.endswith(".bias") or ".temporal_fc." in name:
                nn.init.zeros_(parameter)
            elif parameter.ndim > 1:
                nn.init.trunc_normal_(parameter, std=0.02)

    @torch.no_grad()
    def init_for_scratch_training(self) -> None:
        """Initialise the weights on a larger scale, for a narrow network with no pretraining.

        The published initialisation leaves such a network at chance for long. With this one, layers pass on
        as much variance as at the published width, and position embeddings are as large as the pixels'.
        """
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.weight *= math.sqrt(SurgformerSizes.width / self.head.in_features)
        for embedding in (self.cls_token, self.pos_embed, self.time_embed):
            nn.init.normal_(embedding, std=0.5)

    def encode(self, clips: Tensor, hint: Tensor | float = 0.0) -> Tensor:
        """Return the (batch, width) class token of (batch, frames, channels, side, side) clips.

        `hint` is added to the class token before the first block.
        """
        batch, frames = clips.shape[:2]
        patches = self.patch_embed["proj"](clips.flatten(0, 1)).flatten(2).mT.unflatten(0, (batch, frames))
        x = patches + self.pos_embed[:, None, 1:] + self.time_embed[:, :, None]
        cls = (self.cls_token[0] + self.pos_embed[:, 0]).expand(batch, -1) + hint
        for block in self.blocks:
            cls, x = block(cls, x)
        return self.norm(cls)

    def classify(self, units: Tensor) -> Tensor:
        """Return (batch, phases) logits for (batch, width) class tokens."""
        return self.head(self.dropout(units))
