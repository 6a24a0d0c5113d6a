"""A frozen DINOv2, for the prompter and for Depth Anything: the same sums as transformers', in fewer steps.

Queries, keys and values are one product, each layer's scale is part of the layer before it, and positions are
computed once for each shape.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from surgtwin.models.runtime.algebra import scaled, side_by_side
from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.device import Placement
from surgtwin.models.runtime.int8 import Int8Linear, quantise


class Dinov2(nn.Module):
    """Encodes images, and gives the tokens after some of its layers."""

    def __init__(self, model: Any, taps: Sequence[int], placement: Placement) -> None:
        """Takes over `model`, a DINOv2 in float32 on the CPU. `taps` counts the layers from 1."""
        super().__init__()
        self._taps, self._placement, self._patch = list(taps), placement, model.config.patch_size
        self._width, self._positions = model.config.hidden_size, cache(self._interpolate_positions)
        self._embeddings = [model.embeddings]  # In a list, it stays in float32 on the CPU.
        self.embed = model.embeddings.patch_embeddings
        heads = model.config.num_attention_heads
        self.layers = nn.ModuleList(_Layer(each, heads, int8=placement.int8) for each in model.encoder.layer)
        self.to(placement.device, placement.dtype)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Map normalised (images, 3, height, width) pixels to (images, tokens, width) for each tap.

        The class token and any registers come before the patches.
        """
        first, positions = self._positions(*pixels.shape[2:])
        x = torch.cat([first.expand(len(pixels), -1, -1), self.embed(pixels) + positions], dim=1)
        tapped = []
        for depth, layer in enumerate(self.layers[: max(self._taps)], 1):
            x = layer(x)
            tapped += [x] * self._taps.count(depth)
        return tapped

    def _interpolate_positions(self, height: int, width: int) -> list[Tensor]:
        """Return the tokens that come before the patches, and the patches' positions."""
        (embeddings,), patches = self._embeddings, (height // self._patch) * (width // self._patch)
        positions = embeddings.interpolate_pos_encoding(
            torch.empty(1, 1 + patches, self._width), height, width
        )
        registers = getattr(embeddings, "register_tokens", positions[:, :0])
        first = torch.cat([embeddings.cls_token + positions[:, :1], registers], dim=1)
        return [each.to(self._placement.device, self._placement.dtype) for each in (first, positions[:, 1:])]


class _Layer(nn.Module):
    def __init__(self, stock: Any, heads: int, *, int8: bool) -> None:
        super().__init__()
        attention, mlp, self._heads = stock.attention, stock.mlp, heads
        self.norm1, self.norm2, self.mlp = stock.norm1, stock.norm2, mlp
        self.qkv_proj = side_by_side(attention.q_proj, attention.k_proj, attention.v_proj)
        self.o_proj = scaled(attention.o_proj, stock.layer_scale1.lambda1)
        last = "fc2" if hasattr(mlp, "fc2") else "down_proj"
        mlp.set_submodule(last, scaled(mlp.get_submodule(last), stock.layer_scale2.lambda1))
        if int8:  # Not the last layer: in the larger DINOv2s, a few of its inputs dwarf the others.
            quantise(self, "qkv_proj", "o_proj", "gate_proj", "up_proj")
            if last == "fc2":
                mlp.fc1, mlp.activation_fn = Int8Linear(mlp.fc1, "gelu"), nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv_proj(self.norm1(x)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.o_proj(attend(*heads).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))
