"""The local Dask cluster: workers for the GPUs and a helper for each, or a few that share the cores."""

import asyncio
import gc
import logging
import signal
from contextlib import suppress
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT

from surgtwin.flows.environment import ALLOCATOR, LOOPBACK, SLEEPING_THREADS
from surgtwin.models.runtime.gpus import visible_gpus

_CORES_PER_WORKER = 4
_BYTES_PER_WORKER = 4 * 2**30
_LAST_HEARTBEAT_S = 3  # A nanny kills a worker that takes more than 4 s to close.


def worker_environments(
    workers: int | None, gpus: list[str], cores: int, memory: int
) -> list[dict[str, str]]:
    """Return the environment variables that give each worker its GPU and its share of the cores.

    `workers` counts those that run networks.
    """
    count = workers or len(gpus) or max(1, min(cores // _CORES_PER_WORKER, memory // _BYTES_PER_WORKER))
    devices = [gpus[n % len(gpus)] if gpus else "" for n in range(count)]
    devices += [""] * (count if gpus else 0)  # A GPU would stand idle while its worker decoded.
    share, spare = divmod(cores, len(devices))
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return [
        dict.fromkeys(names, str(max(1, share + (n < spare)))) | {"CUDA_VISIBLE_DEVICES": device}
        for n, device in enumerate(devices)
    ]


def local_cluster(workers: int | None = None) -> SpecCluster:
    """Start a Dask cluster on this machine.

    It listens on loopback, with TLS keys made for this run: whoever can reach a scheduler can run code on it.
    """
    dask.config.set({"distributed.nanny.pre-spawn-environ": ALLOCATOR | SLEEPING_THREADS})
    # Otherwise a worker that is away again 15 s after a death is never started again.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1000 days"})
    dask.config.set({"distributed.worker.profile.enabled": False})  # Nobody would see its samples.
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
    environments = worker_environments(workers, visible_gpus(), CPU_COUNT, MEMORY_LIMIT)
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
    """Let Ctrl-C end a worker at once, and with no traceback. Dask calls this as a worker starts."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The run reports a failed step itself, with its reason.
    logging.getLogger("distributed.worker").addFilter(lambda it: not str(it.msg).startswith("Compute Failed"))
    gc.set_threshold(50_000)  # Importing torch makes a million objects, and none of them is garbage.


async def dask_teardown(worker: Worker) -> None:
    """Let a closing worker's last heartbeat be answered. Dask calls this before it closes the connections.

    It would cut off a heartbeat that is under way, and print the `CommClosedError` as an error.
    """
    worker.periodic_callbacks["heartbeat"].stop()
    gc.freeze()  # Python would look through all those objects once more as it ends.
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_HEARTBEAT_S):
            while worker.rpc.active or worker.rpc._n_connecting:
                await asyncio.sleep(0.01)
