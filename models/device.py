"""Where a network runs, and in what precision."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, precision: str = "auto") -> Self:
        """CUDA if there is one. `auto` takes bfloat16 only in hardware: emulated, it is very slow."""
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if precision == "auto":
            precision = "bfloat16" if _has_bfloat16(device) else "float32"
        return cls(device, getattr(torch, precision))

    def describe(self) -> dict[str, str]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        return {"device": name, "precision": str(self.dtype).removeprefix("torch.")}

    def pixels(self, rgb: np.ndarray, size: tuple[int, int], interpolation: InterpolationMode) -> Tensor:
        """(height, width, 3) uint8 as (1, 3, *size) with ImageNet's normalisation."""
        picture = resize(torch.tensor(rgb).permute(2, 0, 1)[None], list(size), interpolation).to(self.device)
        mean, std = (
            torch.tensor(values, device=self.device)[:, None, None]
            for values in (_IMAGENET_MEAN, _IMAGENET_STD)
        )
        return ((picture / 255 - mean) / std).to(self.dtype)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def to_numpy(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
