"""Rewrites of frozen layers that leave their outputs as they are."""

from torch import Tensor, nn


def as_linear(convolution: nn.Conv2d) -> nn.Linear:
    """Return a 1×1 convolution as a linear layer, for inputs that have their channels last."""
    return _linear(convolution.weight.flatten(1), convolution.bias)


def merged(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    """Return one linear layer that computes `second(first(x))`."""
    return _linear(second.weight @ first.weight, second(first.bias))


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer.requires_grad_(False)
