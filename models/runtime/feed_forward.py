"""A transformer's two-layer network. On a CPU it takes a few tokens at a time, to stay in the cache."""

import torch
from torch import Tensor, nn

from surgtwin.models.runtime.int8 import Int8Linear

_HIDDEN_VALUES = 2**20


class FeedForward(nn.Module):
    """Applies two linear layers with an activation between them, in 8-bit integers if asked."""

    def __init__(self, first: nn.Linear, activation: str, second: nn.Linear, *, int8: bool) -> None:
        super().__init__()
        self._tokens = _HIDDEN_VALUES // first.out_features
        if int8:
            self.layers = nn.Sequential(Int8Linear(first, activation), Int8Linear(second))
        else:
            self.layers = nn.Sequential(
                first, nn.ReLU(inplace=True) if activation == "relu" else nn.GELU(), second
            )

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, ..., width) tokens to new ones of the same shape."""
        if x.device.type != "cpu":
            return self.layers(x)
        # No block spans two pictures or two instances, so that neither affects the other's rounding.
        blocks = (block for item in x for block in item.flatten(0, -2).split(self._tokens))
        return torch.cat([self.layers(block) for block in blocks]).view(x.shape)
