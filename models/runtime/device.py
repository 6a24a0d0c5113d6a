"""Where a network runs, and in what precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgtwin.models.runtime.gpus import choose_device

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""The mean and the standard deviation of each colour."""


@dataclass(frozen=True)
class Placement:
    """Holds the device that a network runs on, and the precision that it computes in."""

    device: torch.device
    dtype: torch.dtype
    int8: bool = False
    """Whether the large linear layers multiply in 8-bit integers, with the rest in `dtype`."""

    @classmethod
    def choose(cls, precision: str = "auto", *, allow_int8: bool = False, allow_apple: bool = True) -> Self:
        """Choose the GPU if there is one. `auto` takes bfloat16 only in hardware: emulated, it is slow.

        Apple's GPU has no float64, and is for the pretrained encoders alone.
        """
        device = choose_device()
        if device.type == "mps" and not allow_apple:
            device = torch.device("cpu")
        if precision != "auto":
            return cls(device, getattr(torch, precision))
        if device.type == "mps":
            return cls(device, torch.float32)
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(device, torch.bfloat16 if native else torch.float32)
        has = torch.cpu.get_capabilities()
        dtype = torch.bfloat16 if has.get("avx512_bf16") or has.get("amx_bf16") else torch.float32
        return cls(device, dtype, allow_int8 and bool(has.get("avx2")))

    def describe(self) -> dict[str, str]:
        """Return the names of the device and the precision, for a result's provenance."""
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {"device": name, "precision": str(self.dtype).removeprefix("torch.") + "+int8" * self.int8}

    def send(self, tensor: Tensor) -> Tensor:
        """Return a tensor on the device.

        It goes by way of pinned memory, so that a copy to a GPU does not wait for the work that is queued
        there.
        """
        if self.device.type != "cuda":
            return tensor.to(self.device)
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def pixels(self, pictures: Sequence[np.ndarray], size: tuple[int, int], mode: str = "bilinear") -> Tensor:
        """Return (height, width, 3) uint8 images as (images, 3, *size), with ImageNet's normalisation.

        They are resized here, so that every device gets the same pixels, and few of them.
        """
        each = (torch.tensor(rgb)[None].permute(0, 3, 1, 2) for rgb in pictures)
        resized = [F.interpolate(rgb, size, mode=mode, antialias=True) for rgb in each]
        return normalised(self.send(torch.cat(resized))).to(self.dtype)


def normalised(rgb: Tensor, colours: Sequence[Sequence[float]] = IMAGENET) -> Tensor:
    """Standardise (..., 3, height, width) images, from 0 to 255, by each colour's mean and deviation."""
    statistics = torch.tensor(colours)[..., None, None]
    mean, std = Placement(rgb.device, torch.float32).send(statistics)
    return (rgb / 255 - mean) / std


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a tensor from any device as an array. Floats become float32."""
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
