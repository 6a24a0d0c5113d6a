"""The cluster's workers, each checked before it is given work. They may come and go during a run."""

import os
import time
from collections.abc import Callable
from importlib.metadata import version
from threading import Thread
from typing import Any, NamedTuple

from surgtwin.flows.order import Failure
from surgtwin.stages.graph import STAGES

_NETWORK_BYTES = 2.5e9
_REFRESH_S = 1
_REMIND_S = 30
_ANSWER_S = 120


class Worker(NamedTuple):
    address: str
    has_gpu: bool


class Roster:
    def __init__(
        self, client: Any, token: str, runs_networks: bool, wait_s: float, say: Callable[[str], None]
    ):
        """`token` is a file that this run made in the store, so only the same store has it."""
        self._client, self._token, self._runs_networks = client, token, runs_networks
        self._wait_s, self._say = wait_s, say
        self.fit: list[Worker] = []
        self._faults: dict[str, str | None] = {}
        self._asked, self._named = set[str](), set[str]()
        self._refreshed = self._reminded = self._last_gpu = -float("inf")
        self._last_staffed = time.monotonic()

    def kinds_for(self, worker: Worker) -> tuple[bool, ...]:
        """Whether its steps use a GPU. While a GPU's worker is restarting, its work waits for it."""
        if worker.has_gpu:
            return (False, True) if all(each.has_gpu for each in self.fit) else (True,)
        return (False,) if time.monotonic() - self._last_gpu <= self._wait_s else (False, True)

    def refresh(self, *, at_once: bool = False) -> None:
        if (now := time.monotonic()) - self._refreshed < _REFRESH_S and not at_once:
            return
        self._refreshed, workers = now, self._ask_scheduler()
        # A worker with a hung mount never answers, and must not hold up the others.
        checks = [
            Thread(target=self._check, args=[at, workers[at]], daemon=True)
            for at in workers.keys() - self._asked
        ]
        for gone in self._asked - workers.keys():  # Another worker may get its address.
            self._faults.pop(gone, None)
        self._asked = set(workers)
        for check in checks:
            check.start()
        for check in checks:
            check.join(max(0, now + _REFRESH_S - time.monotonic()))
        faults = {address: self._faults[address] for address in workers if address in self._faults}
        self.fit = [Worker(at, _has_gpu(workers[at])) for at, fault in faults.items() if not fault]
        for address, fault in faults.items():
            if fault and address not in self._named:
                self._named.add(address)
                self._say(f"The worker {address} is not used: it {fault}.")
        if any(worker.has_gpu for worker in self.fit):
            self._last_gpu = now
        if self.fit:
            self._last_staffed = now
        elif faults and len(faults) == len(workers):
            raise _stop("no worker can do the work", *(f"{at} {fault}." for at, fault in faults.items()))
        elif now - self._last_staffed > self._wait_s:
            raise _stop(f"no worker joined and answered within [cluster] wait_s = {self._wait_s:g}")
        lacking = (
            "a worker"
            if not self.fit
            else "a GPU's worker"
            if 0 < now - self._last_gpu <= self._wait_s
            else ""
        )
        if lacking and now - self._reminded > _REMIND_S:
            self._reminded = now
            self._say(f"Waiting for {lacking} to join the cluster and answer.")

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
        fault: str | None
        try:
            arguments = release(), self._token, _has_gpu(about)
            fault = self._client.run(own_fault, *arguments, workers=[address])[address]
        except (OSError, KeyError):  # If it has just died, it leaves the list, and nothing is said.
            time.sleep(_REFRESH_S * 2)
            fault = "does not answer"
        except Exception as error:
            fault = f"lacks this surgtwin ({type(error).__name__})"
        if self._runs_networks and 0 < (limit := about.get("memory_limit") or 0) < _NETWORK_BYTES:
            fault = (
                fault or f"has {limit / 1e9:.1f} GB of memory, and networks need {_NETWORK_BYTES / 1e9} GB"
            )
        self._faults[address] = fault


def release() -> dict[str, Any]:
    """A worker that differs in any of these would store other values under the same key."""
    return {"surgtwin": version("surgtwin")} | {name: stage.version for name, stage in STAGES.items()}


def own_fault(wanted: dict[str, Any], token: str, has_gpu: bool) -> str | None:
    """On a worker: why it cannot do this run's work, if it cannot."""
    if other := [
        f"{name} {own}, not {wanted[name]}" for name, own in release().items() if wanted.get(name, own) != own
    ]:
        return f"has the version {'; '.join(other)}"
    if not os.access(token, os.R_OK):
        return "does not see the study under the same path"
    if not os.access(os.path.dirname(token), os.W_OK):  # noqa: PTH120
        return "cannot write to the store"
    if has_gpu:
        import torch

        if not torch.cuda.is_available():
            return "offers the resource GPU, but torch finds none there"
    return None


def _has_gpu(about: dict[str, Any]) -> bool:
    return bool(about.get("resources", {}).get("GPU"))


def _stop(cause: str, *details: str) -> Failure:
    text = " ".join([f"{cause[0].upper()}{cause[1:]}.", *details])
    return Failure(text.removesuffix("."), text, stops_all=True)
