"""The cluster's workers, each checked before it is given work. They may come and go during a run."""

import os
import time
from collections.abc import Callable
from importlib.metadata import version
from threading import Thread
from typing import Any, NamedTuple

from surgtwin.flows.scheduling.payload import Failure
from surgtwin.models.runtime.gpus import GpuError, choose_device
from surgtwin.stages.base.registry import STAGES

_NETWORK_BYTES = 2.5e9
_REFRESH_S = 1
_REMIND_S = 30
_ANSWER_S = 120


class Worker(NamedTuple):
    """Names a Dask worker by its address, and says whether it has a GPU."""

    address: str
    has_gpu: bool


class WorkerPool:
    """Keeps the list of workers that are fit for this run, and stops a run that has none for its work."""

    def __init__(
        self, client: Any, token: str, runs_networks: bool, wait_s: float, say: Callable[[str], None]
    ):
        """`token` is a file that this run made in the store, so only the same store has it."""
        self._client, self._token, self._runs_networks = client, token, runs_networks
        self._wait_s, self._say = wait_s, say
        self.fit: list[Worker] = []
        self._problems: dict[str, str | None] = {}
        self._asked, self._named = set[str](), set[str]()
        self._refreshed = self._reminded = -float("inf")
        self._needs_gpu = False
        self._last_available = time.monotonic()

    def kinds_for(self, worker: Worker) -> tuple[bool, ...]:
        """Return the values of `uses_gpu` that a worker's steps may have.

        Once the cluster has offered a GPU, no CPU stands in.
        """
        if worker.has_gpu:
            return (False, True) if all(each.has_gpu for each in self.fit) else (True,)
        return (False,) if self._needs_gpu else (False, True)

    def refresh(self, *, at_once: bool = False) -> None:
        """Update `fit` from the scheduler, checking each new worker. Raise if the run cannot go on.

        It asks at most once a second, unless `at_once`.
        """
        if (now := time.monotonic()) - self._refreshed < _REFRESH_S and not at_once:
            return
        self._refreshed, workers = now, self._ask_scheduler()
        # A worker with a hung mount never answers, and must not hold up the others.
        checks = [
            Thread(target=self._check, args=[at, workers[at]], daemon=True)
            for at in workers.keys() - self._asked
        ]
        for gone in self._asked - workers.keys():  # Another worker may get its address.
            self._problems.pop(gone, None)
        self._asked = set(workers)
        for check in checks:
            check.start()
        for check in checks:
            check.join(max(0, now + _REFRESH_S - time.monotonic()))
        problems = {address: self._problems[address] for address in workers if address in self._problems}
        self.fit = [Worker(at, _has_gpu(workers[at])) for at, problem in problems.items() if not problem]
        for address, problem in problems.items():
            if problem and address not in self._named:
                self._named.add(address)
                self._say(f"The worker {address} is not used: it {problem}.")
        self._needs_gpu |= self._runs_networks and any(map(_has_gpu, workers.values()))
        needed = [at for at, about in workers.items() if _has_gpu(about) or not self._needs_gpu]
        self._require_one({at: problems.get(at, "") for at in needed}, now)

    def _require_one(self, problems: dict[str, str | None], now: float) -> None:
        """Wait for one of these workers, or stop. A problem is None if it is fit, and "" until it answers."""
        kind = "GPU's worker" if self._needs_gpu else "worker"
        if None in problems.values():
            self._last_available = now
        elif problems and all(problems.values()):
            raise _stop(
                f"no {kind} can do the work", *(f"{at} {problem}." for at, problem in problems.items())
            )
        elif now - self._last_available > self._wait_s:
            raise _stop(f"no {kind} joined and answered within [cluster] wait_s = {self._wait_s:g}")
        elif now - self._reminded > _REMIND_S:
            self._reminded = now
            self._say(f"Waiting for a {kind} to join the cluster and answer.")

    def _ask_scheduler(self) -> dict[str, Any]:
        client = self._client
        try:
            if client.status == "running":
                return client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_S)[
                    "workers"
                ]
        except (OSError, AttributeError, RuntimeError):  # The client closes in the middle of the call.
            pass
        raise _stop("Dask's scheduler has gone", "Start it again. The next run carries on.")

    def _check(self, address: str, about: dict[str, Any]) -> None:
        problem: str | None
        try:
            arguments = release(), self._token, self._runs_networks and _has_gpu(about)
            problem = self._client.run(worker_problem, *arguments, workers=[address])[address]
        except (OSError, KeyError):  # If it has just died, it leaves the list, and nothing is said.
            time.sleep(_REFRESH_S * 2)
            problem = "does not answer"
        except Exception as error:
            problem = f"lacks this surgtwin ({type(error).__name__})"
        if self._runs_networks and 0 < (limit := about.get("memory_limit") or 0) < _NETWORK_BYTES:
            problem = (
                problem or f"has {limit / 1e9:.1f} GB of memory, and networks need {_NETWORK_BYTES / 1e9} GB"
            )
        self._problems[address] = problem


def release() -> dict[str, Any]:
    """Return the versions of surgtwin and of each built-in stage.

    A worker that differs in any of these would store other values under the same key.
    """
    return {"surgtwin": version("surgtwin")} | {name: stage.version for name, stage in STAGES.items()}


def worker_problem(wanted: dict[str, Any], token: str, needs_gpu: bool) -> str | None:
    """Return why this worker cannot do the run's work, or None if it can. It is called on the worker."""
    if other := [
        f"{name} {own}, not {wanted[name]}" for name, own in release().items() if wanted.get(name, own) != own
    ]:
        return f"has the version {'; '.join(other)}"
    if not os.access(token, os.R_OK):
        return "does not see the study under the same path"
    if not os.access(os.path.dirname(token), os.W_OK):  # noqa: PTH120
        return "cannot write to the store"
    try:
        if needs_gpu and choose_device().type == "cpu":
            return "offers the resource GPU, but torch finds none there"
    except GpuError as error:
        return f"reports that {error}".removesuffix(".")
    return None


def _has_gpu(about: dict[str, Any]) -> bool:
    return bool(about.get("resources", {}).get("GPU"))


def _stop(cause: str, *details: str) -> Failure:
    text = " ".join([f"{cause[0].upper()}{cause[1:]}.", *details])
    return Failure(text.removesuffix("."), text, stops_all=True)
