"""Linear layers in 8-bit integers. On an x86 processor they run at twice the rate of its floats."""

import torch
from torch import Tensor, nn

# Without VNNI, pairs of products are added in 16 bits. With 8-bit inputs, only 7-bit weights cannot overflow.
_WEIGHT_LEVELS = 127 if torch.cpu.get_capabilities().get("avx512_vnni") else 63
_WHOLE_NUMBERS = 1.5 * 2**23
"""Adding this rounds a float32, and leaves the integer in its lowest byte. A conversion takes much longer."""


class Int8Linear(nn.Module):
    """Computes a linear layer in 8-bit integers, taking and giving floats.

    Weights have a scale for each output, and inputs one for each call.
    """

    def __init__(self, linear: nn.Linear, activation: str = "none") -> None:
        """`activation` is applied inside the kernel: `none`, `relu` or `gelu`."""
        super().__init__()
        self.bias = linear.bias
        weight = linear.weight.float()
        scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        packed = torch.ops.onednn.qlinear_prepack((weight / scales[:, None]).round().to(torch.int8), None)
        self._layer = packed, scales, torch.zeros(len(weight), dtype=torch.long), linear.bias.detach().float()
        self._activation: tuple[object, ...] = activation, [], "none" if activation == "gelu" else ""

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., inputs) floats to (..., outputs) floats of the same type."""
        x = x.contiguous()
        extremes = x.aminmax() if x.dtype == torch.bfloat16 else (x.amin(), x.amax())  # Whichever is quicker.
        low, high = min(float(extremes[0]), 0.0), max(float(extremes[1]), 1e-12)
        scale = (high - low) / 254
        zero = round(-low / scale)
        shifted = torch.add(torch.tensor([_WHOLE_NUMBERS + zero]), x, alpha=1 / scale)
        integers = shifted.view(torch.int32).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            integers, scale, zero, *self._layer, 1.0, 0, x.dtype, *self._activation
        )


def quantise(module: nn.Module, *names: str) -> None:
    """Replace the linear layers below `module` whose names end in one of `names`."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and name.endswith(names):
            module.set_submodule(name, Int8Linear(layer))
