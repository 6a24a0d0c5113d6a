"""Preloaded into Dask's workers by `pipeline.py`: logs the time inside the networks, and the peak memory."""

import json
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def dask_setup(worker: object) -> None:
    from surgtwin.methods.tracking.tracker import Tracker
    from surgtwin.models.depth import DepthAnything

    Tracker.track = _clocked("masks", Tracker.track)
    DepthAnything.__call__ = _clocked("depth", DepthAnything.__call__)


def _clocked(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def clocked(*arguments: Any) -> list[Any]:
        began = time.perf_counter()
        results = list(method(*arguments))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        with Path(os.environ["WORKER_CLOCK_LOG"]).open("a") as log:
            print(
                json.dumps({"stage": stage, "seconds": time.perf_counter() - began, "peak": peak}), file=log
            )
        return results

    return clocked
