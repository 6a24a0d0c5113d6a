"""There is no GPU to test on. A folder stands in for /dev, and functions for NVML and for CUDA's errors."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from surgtwin.flows.scheduling.payload import Failure
from surgtwin.flows.scheduling.worker_pool import release, worker_problem
from surgtwin.models.runtime import gpus
from surgtwin.models.runtime.device import Placement
from surgtwin.training import shared_memory
from surgtwin.training.process_group import ProcessGroup

FAULTS = {
    "old driver": (1, False, RuntimeError("The NVIDIA driver on your system is too old")),
    "old GPU": (1, True, RuntimeError("CUDA error: no kernel image is available for execution")),
    "torch for CPUs": (0, False, AssertionError("Torch not compiled with CUDA enabled")),
}


@pytest.fixture(params=FAULTS)
def reason(request, tmp_path, monkeypatch):
    """Gives this process a GPU that cannot be used, and returns what torch says of it."""
    counted, is_available, error = FAULTS[request.param]

    def failing_kernel(*_, device):
        raise error

    def is_granted():
        return os.environ.get("CUDA_VISIBLE_DEVICES") != ""

    for name in ("nvidiactl", "nvidia0"):
        (tmp_path / name).touch()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: counted * is_granted())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available and is_granted())
    monkeypatch.setattr(torch, "ones", failing_kernel)
    return str(error)


def test_no_network_is_sent_to_the_cpu_in_place_of_a_gpu_that_cannot_be_used(reason, tmp_path, monkeypatch):
    with pytest.raises(gpus.GpuError, match=f'{reason}.*CUDA_VISIBLE_DEVICES=""') as error:
        Placement.choose()
    assert Failure.of(error.value).stops_all
    assert gpus.visible_gpus() == ["0"]  # So a run starts a worker for it, and checks that.
    assert reason in worker_problem(release(), str(tmp_path), needs_gpu=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(gpus.GpuError, match=reason), ProcessGroup.joined():
        pass


def test_an_empty_cuda_visible_devices_chooses_the_cpu(reason, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (gpus.visible_gpus(), Placement.choose().device.type) == ([], "cpu")


@pytest.mark.parametrize("entry", ["surgtwin.cli", "surgtwin.flows.scheduling.worker_pool"])
def test_triton_is_switched_off_before_the_command_line_or_a_worker_imports_torch(entry):
    script = f"import os, sys, {entry}; print(os.environ['TORCH_DISABLE_NATIVE_JIT'], 'torch' in sys.modules)"
    unset = {name: value for name, value in os.environ.items() if name != "TORCH_DISABLE_NATIVE_JIT"}
    assert subprocess.check_output([sys.executable, "-P", "-c", script], env=unset, text=True) == "1 False\n"


@pytest.mark.parametrize(
    ("free_mb", "loaders", "readers"), [(64, 1, 0), (2000, 1, 4), (4000, 2, 4), (8000, 1, 8)]
)
def test_only_as_many_readers_start_as_shared_memory_has_room_for(monkeypatch, free_mb, loaders, readers):
    monkeypatch.setattr(shared_memory.shutil, "disk_usage", lambda _: SimpleNamespace(free=free_mb * 10**6))
    step = [torch.empty(25 * 10**6, device="meta")] * 2  # 200 MB.
    assert shared_memory.readers_that_fit(8, step, loaders) == readers


def test_apples_gpu_runs_the_encoders_but_nothing_that_needs_float64(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(gpus, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", lambda *_, device: torch.zeros(1))
    assert Placement.choose(allow_int8=True) == Placement(torch.device("mps"), torch.float32)
    assert Placement.choose("float64", allow_apple=False).device.type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Placement.choose().device.type == "cpu"
