"""SAM 2's memory attention: the same sums as transformers', arranged to cost less.

1. The first layer's self-attention sees no memory, so it is done once for all instances.
2. Memories are 64 wide and attention weights sum to one, so the value projection can follow the weighted
   sum. It then merges with the output projection.
3. On a CPU, queries and keys go in blocks whose scores stay in the cache.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models.runtime.algebra import merged
from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.device import Placement
from surgtwin.models.runtime.feed_forward import FeedForward
from surgtwin.models.runtime.int8 import quantise
from surgtwin.models.sam2.bank import MemoryBank

_QUERY_BLOCK = 1024
_KEY_BLOCK = 2048


class MemoryAttention(nn.Module):
    """Conditions an image's features on the memories of each track."""

    def __init__(self, stock: Any, placement: Placement) -> None:
        """Takes over `stock`, a `Sam2VideoMemoryAttention` in float32."""
        super().__init__()
        cos, sin = stock.rotary_emb(stock.layer_norm.weight, stock.position_ids)
        self.rotation = torch.complex(cos[0, :, ::2], sin[0, :, ::2])
        self.stock = stock
        crosses = [layer.cross_attn_image for layer in stock.layers]
        self.readouts = nn.ModuleList(merged(cross.v_proj, cross.o_proj) for cross in crosses)
        self.feed_forwards = nn.ModuleList(
            FeedForward(layer.linear1, "relu", layer.linear2, int8=placement.int8) for layer in stock.layers
        )
        if placement.int8:
            quantise(stock, "q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj")
        self.to(placement.dtype)

    def forward(self, features: Tensor, bank: MemoryBank) -> Tensor:
        """Map (1, tokens, 256) features, with their positions added, to (tracks, tokens, 256)."""
        x = features
        cross_attend = attend_in_blocks if x.device.type == "cpu" else attend_fused
        for layer, readout, feed_forward in zip(
            self.stock.layers, self.readouts, self.feed_forwards, strict=True
        ):
            x = x + self._self_attention(layer.self_attn, layer.layer_norm1(x))
            cross = layer.cross_attn_image
            queries = _rotate(cross.q_proj(layer.layer_norm2(x)), self.rotation)
            keys = _rotate(cross.k_proj(bank.keys), bank.rotation)
            x = x + readout(cross_attend(queries.expand(len(keys), -1, -1), keys, bank.values, bank.bias))
            x = x + feed_forward(layer.layer_norm3(x))
        return self.stock.layer_norm(x)

    def _self_attention(self, layer: Any, x: Tensor) -> Tensor:
        queries, keys = (_rotate(project(x), self.rotation) for project in (layer.q_proj, layer.k_proj))
        attended = attend(queries[:, None], keys[:, None], layer.v_proj(x)[:, None])
        return layer.o_proj(attended[:, 0])


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Apply rotary position encoding to (..., tokens, 256), each pair of channels as a complex number."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(x.dtype)


def attend_fused(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Apply one head of attention for each track, whose values may be narrower than its keys."""
    return F.scaled_dot_product_attention(queries[:, None], keys[:, None], values[:, None], bias[:, None])[
        :, 0
    ]


def attend_in_blocks(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Compute `attend_fused` in blocks, for a CPU, whose fused kernel needs values as wide as the keys."""
    blocks = [
        _attend_to_key_blocks(block * block.shape[-1] ** -0.5, *of_track)
        for own, *of_track in zip(queries, keys, values, bias, strict=True)
        for block in own.split(_QUERY_BLOCK)
    ]
    return torch.cat(blocks).unflatten(0, (len(keys), -1)).to(queries.dtype)


def _attend_to_key_blocks(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Attend with the softmax as running sums, which are scaled down whenever a higher score turns up."""
    if len(keys) <= _KEY_BLOCK:
        return torch.addmm(bias, queries, keys.T).softmax(1) @ values
    peak = queries.new_full((len(queries), 1), -torch.inf)
    weighted = total = torch.zeros(())
    for start in range(0, len(keys), _KEY_BLOCK):
        block = slice(start, start + _KEY_BLOCK)
        scores = torch.addmm(bias[:, block], queries, keys[block].T)
        earlier, peak = peak, torch.maximum(peak, scores.amax(1, keepdim=True))
        weights, decay = scores.sub_(peak).exp_(), (earlier - peak).float().exp()
        weighted = weighted * decay + weights @ values[block]
        total = total * decay + weights.sum(1, keepdim=True)
    return weighted / total
