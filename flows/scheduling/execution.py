"""Takes a run's steps to a Dask cluster. A plain run and the Prefect flow both come through here."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from surgtwin.flows.frame_cache import FrameCache
from surgtwin.flows.plan import Step
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.flows.scheduling.dispatch import Dispatcher, RunOutcome, Submitter
from surgtwin.flows.scheduling.payload import Failure, TaskPayload
from surgtwin.flows.scheduling.task_queue import TaskQueue
from surgtwin.flows.scheduling.worker_pool import WorkerPool
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder

ANSWER_S = 10


def cluster_address(study: StudyFolder) -> str | None:
    """Return the address of the Dask scheduler that a study is to use, or None for a local cluster."""
    return os.environ.get("SURGTWIN_CLUSTER_ADDRESS") or study.settings.cluster.address


def execute(
    study: StudyFolder,
    steps: Sequence[Step],
    connect: Callable[[], Any],
    submitter: Submitter | None = None,
    log: Callable[[str], None] = lambda line: None,
    *,
    quiet: bool = False,
) -> RunOutcome:
    """Compute the steps on the workers of the Dask client that `connect` gives.

    Without a `submitter`, they go straight to Dask. `log` gets lines that name no file.
    """
    logged, shown = ProgressDisplay(len(steps), log, quiet=True), ProgressDisplay(len(steps), quiet=quiet)

    def say(line: str) -> None:
        for display in (logged, shown):
            display.say(line)

    with study.store.in_use() as token, shown:
        queue = TaskQueue(steps, _lengths(study, steps))
        try:
            client = connect()
        except OSError:
            cause = "no Dask scheduler answers at [cluster] address"
            return RunOutcome(
                stopped=Failure(cause, f"No Dask scheduler answers at {cluster_address(study)}.")
            )
        runs_networks = any(step.job and step.job.stage.uses_gpu for step in steps)
        pool = WorkerPool(client, token, runs_networks, study.settings.cluster.wait_s, say)
        displays = {logged: lambda step: step.title, shown: str}
        dispatch = Dispatcher(
            queue, pool, submitter or _Direct(client), study.store, displays, FrameCache(study, steps).finish
        )
        client.subscribe_topic(dispatch.topic, dispatch.on_event)
        return dispatch.run()


def _lengths(study: StudyFolder, steps: Sequence[Step]) -> dict[str, float]:
    lengths = dict.fromkeys((step.id.video for step in steps if step.id.video), 0.0)
    for video in lengths:
        with suppress(InputError):
            lengths[video] = study.recording(video).rough_size(study.settings.frames.fps)[0]
    return lengths


@dataclass
class _Direct:
    """Submits steps straight to Dask."""

    _client: Any

    def send(self, step: Step, payload: TaskPayload, worker: str) -> Any:
        return self._client.submit(TaskPayload.run, payload, workers=[worker], pure=False)

    def receive(self, step: Step, future: Any) -> bool:
        future.result(timeout=ANSWER_S)
        return True

    def mark_crashed(self, step: Step) -> None:
        pass
