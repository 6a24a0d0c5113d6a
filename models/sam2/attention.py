"""SAM 2's memory attention: the same sums as transformers', arranged to cost less.

1. The first layer's self-attention sees no memory, so it is done once for all instances.
2. Memories are 64 wide and attention weights sum to one, so the value projection can follow the weighted
   sum. It then merges with the output projection.
3. On a CPU, queries go in blocks whose scores stay in the cache.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models.device import Placement

_QUERY_BLOCK = 256


class Bank(NamedTuple):
    """What one instance attends to, as (tokens, 64): whole frames of memory first, then pointers."""

    values: Tensor
    keys: Tensor
    """The values plus their positions in space and time."""
    frames: int


class MemoryAttention:
    def __init__(self, stock: Any, placement: Placement) -> None:
        """Takes over `stock`, a `Sam2VideoMemoryAttention` in float32."""
        cos, sin = stock.rotary_emb(stock.layer_norm.weight, stock.position_ids)
        self._rotation = torch.complex(cos[0, :, ::2], sin[0, :, ::2]).to(placement.device)
        self._readouts = [
            _merge(layer.cross_attn_image.v_proj, layer.cross_attn_image.o_proj).to(
                placement.device, placement.dtype
            )
            for layer in stock.layers
        ]
        self._stock = stock.to(placement.device, placement.dtype)

    def __call__(self, features: Tensor, banks: Sequence[Bank]) -> Tensor:
        """(tokens, 256) features, with their positions added, become (instances, tokens, 256)."""
        x = features[None]
        for layer, readout in zip(self._stock.layers, self._readouts, strict=True):
            x = x + self._self_attention(layer.self_attn, layer.layer_norm1(x))
            cross = layer.cross_attn_image
            queries = self._rotate(cross.q_proj(layer.layer_norm2(x))).expand(len(banks), -1, -1)
            recalled = [
                attend(own, self._keys(cross, bank), bank.values)
                for own, bank in zip(queries, banks, strict=True)
            ]
            x = x + readout(torch.stack(recalled))
            x = x + layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(x))))
        return self._stock.layer_norm(x)

    def _self_attention(self, layer: Any, x: Tensor) -> Tensor:
        one_head = x[:, None]
        queries, keys = self._rotate(layer.q_proj(one_head)), self._rotate(layer.k_proj(one_head))
        return layer.o_proj(F.scaled_dot_product_attention(queries, keys, layer.v_proj(one_head))[:, 0])

    def _keys(self, layer: Any, bank: Bank) -> Tensor:
        keys = layer.k_proj(bank.keys)
        spatial = keys[: bank.frames * len(self._rotation)].unflatten(0, (bank.frames, -1))
        spatial.copy_(self._rotate(spatial))  # Pointers have no place in the picture and are not rotated.
        return keys

    def _rotate(self, x: Tensor) -> Tensor:
        """Rotary position encoding of (..., tokens, 256), each pair of channels being a complex number."""
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self._rotation).flatten(-2).to(x.dtype)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """One head of attention, whose values may be narrower than its keys."""
    if queries.is_cuda:
        return F.scaled_dot_product_attention(queries[None, None], keys[None, None], values[None, None])[0, 0]
    scaled = queries * queries.shape[-1] ** -0.5
    return torch.cat([(block @ keys.T).softmax(-1) @ values for block in scaled.split(_QUERY_BLOCK)])


def _merge(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    merged = nn.Linear(first.in_features, second.out_features).requires_grad_(False)
    merged.weight.copy_(second.weight @ first.weight)
    merged.bias.copy_(second(first.bias))
    return merged
