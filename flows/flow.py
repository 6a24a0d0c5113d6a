"""The Prefect flow. It makes the plan and gives Dask one task for each video and stage."""

from surgtwin.flows.environment import keep_private

keep_private()  # Prefect reads its settings, and would report its use, on import.

import traceback
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from distributed import KilledWorker, get_worker
from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect_dask import DaskTaskRunner

from surgtwin.flows.cluster import local_cluster
from surgtwin.flows.plan import Plan, State, Step, make_plan
from surgtwin.flows.progress import Display
from surgtwin.inputs import InputError
from surgtwin.inputs.study import Experiment, Study
from surgtwin.models import ModelError
from surgtwin.stages.contract import Need
from surgtwin.stages.runner import Job, compute
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.store import Store

_PROGRESS = "surgtwin-progress"


class StagesFailed(Exception):
    """Some stages failed. All that did not depend on them was done."""

    def __init__(self, outcome: Plan) -> None:
        super().__init__("\n".join(f"{step} failed. {step.reason}" for step in outcome.having(State.FAILED)))
        self.outcome = outcome


@task(name="stage", task_run_name="{title}", cache_policy=NO_CACHE, persist_result=False)
def run_stage(title: str, store: Store, job: Job) -> None:
    worker = get_worker()
    compute(store, job, lambda done, total: worker.log_event(_PROGRESS, (title, done, total)))


@flow(name="surgtwin", task_runner=DaskTaskRunner(cluster_class=local_cluster), persist_result=False)
def pipeline(
    study: str,
    to: list[str] | None = None,
    videos: list[str] | None = None,
    experiment: Experiment | None = None,
) -> None:
    """Bring a study's results up to date: the stages in `to` (default: all) for `videos` (default: all)."""
    loaded = Study.load(study).trying(experiment)
    plan = make_plan(loaded, to or (), videos or (), download=True)
    plan.link(loaded)
    failures: dict[Need, str] = {}
    if plan.pending:
        context: Any = FlowRunContext.get()
        context.task_runner.cluster_kwargs["workers"] = loaded.settings.cluster.workers
        with Display(len(plan.pending), get_run_logger().info) as display:
            failures = _carry_out(plan.pending, loaded.store, context.task_runner.client, display)

    outcome = make_plan(loaded, to or (), videos or ()).with_failures(failures)
    for step in outcome.having(State.WAITING):
        get_run_logger().info("%s is waiting. %s", step, step.reason)
    if outcome.having(State.FAILED):
        raise StagesFailed(outcome)


def _carry_out(steps: Sequence[Step], store: Store, client: Any, display: Display) -> dict[Need, str]:
    """Submit a step only when a worker is free and its inputs are committed. Returns the failures.

    Dask blames a worker's death on every task that was assigned to it. With one task each, a video that
    crashes its worker takes no other with it.
    """
    client.subscribe_topic(_PROGRESS, lambda event: display.advance(*event[1]))
    workers = len(client.cluster.worker_spec)
    waiting, lost = dict.fromkeys(steps), set[Step]()
    running: dict[Step, Any] = {}
    succeeded: dict[Step, Any] = {}
    failures: dict[Need, str] = {}
    ended = SimpleQueue[Step]()
    while waiting or running:
        for step in list(waiting):
            if len(running) == workers:
                break
            if lost.intersection(step.upstream):
                del waiting[step]
                lost.add(step)
                display.finish(str(step), "skipped")
            elif not any(each in waiting or each in running for each in step.upstream):
                del waiting[step]
                display.start(str(step))
                # These have ended already. Naming them draws the graph in Prefect's dashboard.
                after = [succeeded[each] for each in step.upstream if each in succeeded]
                running[step] = run_stage.submit(
                    str(step), store, step.job, wait_for=after, return_state=False
                )
                running[step].wrapped_future.add_done_callback(partial(lambda s, _: ended.put(s), step))
        if running:
            step = ended.get()
            if reason := _settle(step, future := running.pop(step), store):
                failures[step.need] = reason
                lost.add(step)
            else:
                succeeded[step] = future.state
            display.finish(str(step), "failed" if reason else "done")
    return failures


def _settle(step: Step, future: Any, store: Store) -> str | None:
    """Why a task failed, if it did. Only `result` tells: `wait` returns normally after a worker's death."""
    assert step.job
    try:
        future.result()
    except Exception as error:
        store.record_failure(step.job.recipe.address, _reason(error), traceback.format_exc())
        return _reason(error)
    step.publish(store)
    return None


def _reason(error: Exception) -> str:
    if isinstance(error, InputError | ModelError | StoreError):
        return str(error)
    if isinstance(error, KilledWorker):
        return "Its worker died on every try, perhaps for lack of memory. The next run resumes it."
    return f"{type(error).__name__}: {error}"
