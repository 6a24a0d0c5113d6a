"""Attention, by the faster route for the device and the precision."""

import torch
from torch import Tensor
from torch.nn import functional as F

_SCORES_AT_ONCE = 2**20


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return scaled dot-product attention. All three inputs are (batch, heads, tokens, width)."""
    if queries.device.type != "cpu" or queries.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(queries, keys, values)
    # In bfloat16 on a CPU, two plain products are up to twice as fast as torch's fused kernel.
    rows = max(1, _SCORES_AT_ONCE // keys.shape[2])
    heads = max(1, rows // queries.shape[2])
    scaled = queries * queries.shape[-1] ** -0.5
    groups = zip(*(each.flatten(0, 1).split(heads) for each in (scaled, keys, values)), strict=True)
    attended = [
        (block @ k.mT).softmax(-1).matmul(v).flatten(0, 1) for q, k, v in groups for block in q.split(rows, 1)
    ]
    return torch.cat(attended).view(queries.shape)
