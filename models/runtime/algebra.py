"""Rewrites of frozen layers that leave their outputs as they are."""

import torch
from torch import Tensor, nn


def as_linear(convolution: nn.Conv2d) -> nn.Linear:
    """Return a 1×1 convolution as a linear layer, for inputs that have their channels last."""
    return _linear(convolution.weight.flatten(1), convolution.bias)


def merged(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    """Return one linear layer that computes `second(first(x))`."""
    return _linear(second.weight @ first.weight, second(first.bias))


def side_by_side(*layers: nn.Linear) -> nn.Linear:
    """Return one linear layer whose outputs are those of all the `layers`, in turn."""
    return _linear(torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers]))


def scaled(layer: nn.Linear, scale: Tensor) -> nn.Linear:
    """Return one linear layer that computes `layer(x) * scale`."""
    return _linear(layer.weight * scale[:, None], layer.bias * scale)


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer.requires_grad_(False)
