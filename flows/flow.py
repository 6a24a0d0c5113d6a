"""The Prefect flow. It makes the plan and gives Dask one task for each video and stage."""

from surgtwin.flows.environment import keep_private
from surgtwin.stages.base.registry import load_study

keep_private()  # Prefect reads its settings, and would report its use, on import.

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask
from filelock import Timeout
from prefect import flow, get_client, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import Crashed
from prefect_dask import DaskTaskRunner

from surgtwin.flows.keep_neurons import keep_neurons
from surgtwin.flows.plan import Plan, State, Step, make_plan, short_id
from surgtwin.flows.progress import AWAITS_UPKEEP
from surgtwin.flows.scheduling.cluster import local_cluster
from surgtwin.flows.scheduling.dispatch import RunOutcome
from surgtwin.flows.scheduling.execution import ANSWER_S, cluster_address, execute
from surgtwin.flows.scheduling.payload import Failure, TaskPayload
from surgtwin.flows.scheduling.retries import due
from surgtwin.flows.summary import RunSummary
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.durable import replace_file


@dataclass
class LocalRun:
    """Carries the study, the plan and the outcome of a run that this process started.

    What has names in it passes here, and not through Prefect.
    """

    study: StudyFolder
    plan: Plan
    cluster: Callable[[], Any]
    """Gives the local cluster, which may outlive this run."""
    outcome: RunOutcome | None = None
    error: Exception | None = None


CALL: ContextVar[LocalRun | None] = ContextVar("call", default=None)


@flow(name="surgtwin", task_runner=DaskTaskRunner(cluster_class=local_cluster), persist_result=False)
def pipeline(
    study: str,
    to: list[str] | None = None,
    videos: list[str] | None = None,
    scheduled: bool = False,
    retry: bool = False,
) -> None:
    """Bring a study's results up to date.

    Args:
        study: Its folder.
        to: The stages to reach. Default: all.
        videos: IDs from `surgtwin status --ids`, because names would stay in Prefect. Default: all.
        scheduled: Leave out recordings that are still being copied, and those that have just failed.
        retry: Try failed videos again in a scheduled run too.
    """
    if failure := _guarded_update(study, to or (), videos or (), scheduled, retry):
        raise Failure(failure.cause, "")  # Prefect stores a flow's error whole.


def _guarded_update(root: str, *request: Any) -> Failure | None:
    """Update the study, and return any error as a `Failure`. No error's own text may reach Prefect."""
    try:
        return _update(root, *request)
    except Exception as error:
        failure = Failure.of(error)
        if call := CALL.get():
            call.error = error
        with suppress(OSError, InputError, StoreError):
            replace_file(load_study(root).store.work / "last-error.txt", failure.trace.encode())
        return failure


def _update(root: str, to: Sequence[str], ids: Sequence[str], scheduled: bool, retry: bool) -> Failure | None:
    log = get_run_logger().info
    with ExitStack() as held:
        if call := CALL.get():
            study, plan = call.study, call.plan
        else:
            schedule = (study := load_study(root)).settings.schedule
            try:
                if scheduled:  # A work pool starts each tick, even while the last one is running.
                    held.enter_context(study.store.lock("schedule").acquire(blocking=False))
            except Timeout:
                log("An earlier scheduled run is still at work.")
                return None
            held.enter_context(study.store.in_use(partial(log, AWAITS_UPKEEP)))
            stages, settle_s = (to or schedule.to, schedule.settle_s) if scheduled else (to, 0)
            plan = make_plan(study, stages, _named(study, ids), download=True, settle_s=settle_s)
            plan.link(study)
        steps, resting = due(plan, study.store) if scheduled and not retry else (plan.pending, [])
        outcome = _run_steps(study, steps) if steps else RunOutcome()
        if not call and any(step.id.stage == "concepts" for step in outcome.done):
            keep_neurons(study, make_plan(study, ["concepts"]))
    if call:
        call.outcome = outcome
    summary = RunSummary(plan, outcome, resting, study.count_unused_files())
    log(summary.headline)
    create_markdown_artifact(summary.markdown(), key="summary")
    # A file that cannot even be planned would otherwise fail every tick, and hide the new failures.
    unplanned = 0 if scheduled else sum(not step.job for step in plan.having(State.FAILED))
    if count := len(outcome.failed) + unplanned:
        return outcome.stopped or Failure(f"Failed stages: {count}. `surgtwin status` says why.", "")
    return outcome.stopped


def _named(study: StudyFolder, ids: Sequence[str]) -> list[str]:
    context, found = Context(study), {}
    for video in study.videos if ids else ():
        with suppress(InputError):
            found[video] = short_id(context.content(video))
    if not set(ids) <= set(found.values()):
        raise SettingsError("The parameter videos takes IDs, which `surgtwin status --ids` lists.")
    return [video for video, each in found.items() if each in ids]


def _run_steps(study: StudyFolder, steps: Sequence[Step]) -> RunOutcome:
    context, call, address = FlowRunContext.get(), CALL.get(), cluster_address(study)
    assert context
    runner: Any = context.task_runner
    runner.address, runner.cluster_kwargs["workers"] = address, study.settings.cluster.workers
    if call:
        runner.cluster_class = runner.resolved_cluster_class = lambda **_: nullcontext(call.cluster())
    # Others' machines need no route to Prefect's server then, and never get its password.
    submitter = None if address else _ThroughPrefect()
    return execute(study, steps, lambda: runner.client, submitter, get_run_logger().info, quiet=not call)


@task(name="stage", task_run_name="{payload.title}", cache_policy=NO_CACHE, persist_result=False)
def run_stage(payload: TaskPayload) -> None:
    """Compute one step on a worker, as a Prefect task."""
    payload.run()


@dataclass
class _ThroughPrefect:
    """Submits each step as a Prefect task, so that it shows in Prefect's UI."""

    _futures: dict[Step, Any] = field(default_factory=dict)
    _states: dict[Step, Any] = field(default_factory=dict)

    def send(self, step: Step, payload: TaskPayload, worker: str) -> Any:
        # These have ended already. Naming them draws the graph.
        after = [self._states[each] for each in step.upstream if each in self._states]
        with dask.annotate(workers=[worker]):
            future: Any = run_stage.submit(payload, wait_for=after, return_state=False)
        self._futures[step] = future
        return future.wrapped_future

    def receive(self, step: Step, future: Any) -> bool:
        state = future.result(timeout=ANSWER_S)
        del self._futures[step]
        if state.is_crashed():  # As when its worker was told to end.
            return False
        state.result()
        self._states[step] = state
        return True

    def mark_crashed(self, step: Step) -> None:
        with suppress(Exception), get_client(sync_client=True) as client:  # It is only for show.
            died: Any = Crashed(message="Its worker died.")
            client.set_task_run_state(self._futures.pop(step).task_run_id, died, force=True)
