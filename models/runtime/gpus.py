"""Finds this machine's GPUs, and refuses one that torch cannot use. Importing this does not import torch."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from surgtwin.models import ModelError

if TYPE_CHECKING:
    import torch

APPLE = "mps"
"""Stands for Apple's GPU in `CUDA_VISIBLE_DEVICES`, so that one variable chooses the device everywhere."""

_DEVICE_FILES = Path("/dev")


class GpuError(ModelError):
    """Raised when there is a GPU, but torch cannot compute on it."""


def visible_gpus() -> list[str]:
    """Return the GPUs granted to this process, usable or not, as `CUDA_VISIBLE_DEVICES` names them."""
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    has_driver = any((_DEVICE_FILES / name).exists() for name in ("nvidiactl", "dxg"))
    if granted in ("", "-1") or not (has_driver or sys.platform == "darwin"):
        return []  # Importing torch to learn that takes seconds.
    import torch

    if not has_driver:
        return [APPLE] * torch.backends.mps.is_available()

    # torch counts none if it was built without CUDA, or if the driver is broken. The device is still there.
    count = torch.cuda.device_count() or int(
        any(os.access(file, os.R_OK | os.W_OK) for file in _DEVICE_FILES.glob("nvidia[0-9]*"))
    )
    return granted.split(",")[:count] if granted else [str(n) for n in range(count)]


def choose_device(index: int | None = None) -> torch.device:
    """Return a GPU that has just run a kernel, or the CPU if no GPU is granted.

    Nothing less shows that a GPU works: NVML counts it under a driver that is too old, and
    `torch.cuda.is_available` is true of one that torch has no kernels for.
    """
    import torch

    if not ((visible := visible_gpus()) or torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device(APPLE if APPLE in visible else "cuda" if index is None else f"cuda:{index}")
    if kernels := getattr(torch.backends, "python_native", None):  # For a notebook that imported torch first.
        kernels.triton.enabled = False
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError) as error:  # A build without CUDA raises the second.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise GpuError(
            f"torch {torch.__version__} cannot use the GPU: {reason}. Install a build of torch that suits "
            'this GPU and its driver, or update the driver. To use the CPU, set CUDA_VISIBLE_DEVICES="".'
        ) from None
    return device
