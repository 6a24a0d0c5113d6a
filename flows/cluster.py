"""The local Dask cluster: for each GPU a worker and a helper, or a few that share the cores."""

import logging
import os
import signal
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, Security, SpecCluster
from distributed.system import MEMORY_LIMIT

from surgtwin.flows.environment import ALLOCATOR, LOOPBACK

_CORES_PER_WORKER = 4
_BYTES_PER_WORKER = 4 * 2**30


def worker_environments(
    workers: int | None, gpus: list[str], cores: int, memory: int
) -> list[dict[str, str]]:
    """What tells each worker its GPU and its share of the cores. `workers` counts those that run networks."""
    count = workers or len(gpus) or max(1, min(cores // _CORES_PER_WORKER, memory // _BYTES_PER_WORKER))
    devices = [gpus[n % len(gpus)] if gpus else "" for n in range(count)]
    devices += [""] * len(gpus)  # A GPU would stand idle while its worker decoded.
    share, spare = divmod(cores, len(devices))
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return [
        dict.fromkeys(names, str(max(1, share + (n < spare)))) | {"CUDA_VISIBLE_DEVICES": device}
        for n, device in enumerate(devices)
    ]


def local_cluster(workers: int | None = None) -> SpecCluster:
    """On loopback, with keys made for this run: whoever can reach a scheduler can run code on it."""
    dask.config.set({"distributed.nanny.pre-spawn-environ": ALLOCATOR})
    # Otherwise a worker that is away again 15 s after a death is never started again.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1000 days"})
    logging.getLogger("distributed").setLevel(logging.ERROR)  # Prefect would print its every move.
    security = Security.temporary()
    private: dict[str, Any] = {
        "host": LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    # One task at a time, on torch's own threads. Dask cannot free a model's memory, so it sets no limit.
    worker = private | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    worker["preload"] = [*dask.config.get("distributed.worker.preload"), __name__]
    environments = worker_environments(workers, _gpus(), CPU_COUNT, MEMORY_LIMIT)
    options = (
        worker | {"env": each, "resources": {"GPU": 1} if each["CUDA_VISIBLE_DEVICES"] else {}}
        for each in environments
    )
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": private | {"port": 0}},
        workers={n: {"cls": Nanny, "options": each} for n, each in enumerate(options)},
        security=security,
        silence_logs=logging.ERROR,
    )


def dask_setup(worker: object) -> None:
    """Dask calls this as a worker starts. Ctrl-C then ends it at once, and with no traceback."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _gpus() -> list[str]:
    """The GPUs that this process may use, by the names that a child process knows them by."""
    if not any(Path(driver).exists() for driver in ("/dev/nvidiactl", "/dev/dxg")):
        return []  # Importing torch to learn that takes seconds.
    import torch

    count = torch.cuda.device_count()
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    return granted.split(",")[:count] if granted else [str(n) for n in range(count)]
