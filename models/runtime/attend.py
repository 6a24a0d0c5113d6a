"""Attention, by the faster route for the device and the precision."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_SCORES_AT_ONCE = 2**20
_SAFE = 2.0**100
"""Within this factor of 1, a sum of weights has neither overflowed nor lost its terms."""


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return scaled dot-product attention. All three inputs are (batch, heads, tokens, width)."""
    if queries.device.type != "cpu" or queries.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(queries, keys, values)
    # In bfloat16 on a CPU, two plain products are up to twice as fast as torch's fused kernel.
    rows = max(1, _SCORES_AT_ONCE // keys.shape[2])
    heads = max(1, rows // queries.shape[2])
    scaled = queries * (queries.shape[-1] ** -0.5 / math.log(2))
    groups = zip(*(each.flatten(0, 1).split(heads) for each in (scaled, keys, values)), strict=True)
    attended = [_weighted(block, k, v).flatten(0, 1) for q, k, v in groups for block in q.split(rows, 1)]
    return torch.cat(attended).view(queries.shape)


def _weighted(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attend with scores in bits. A softmax first finds each row's largest, which seldom matters."""
    weights = (queries @ keys.mT).exp2_()
    total = weights.sum(2, keepdim=True)
    least, most = total.aminmax()
    if least > 1 / _SAFE and most < _SAFE:
        return weights @ values / total
    return ((queries @ keys.mT).float() * math.log(2)).softmax(2).to(values.dtype) @ values
