"""Starts a run from this process: through the flow if there is a Prefect server to report to."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.machinery import ModuleSpec
from typing import Any

from surgtwin.flows.damage import has_new_damage
from surgtwin.flows.environment import keep_private
from surgtwin.flows.frame_cache import FrameCache
from surgtwin.flows.keep_neurons import keep_neurons
from surgtwin.flows.plan import Plan, make_plan, short_id
from surgtwin.flows.progress import AWAITS_UPKEEP, console
from surgtwin.flows.scheduling.dispatch import RunOutcome
from surgtwin.flows.scheduling.execution import cluster_address, execute
from surgtwin.flows.scheduling.payload import Failure
from surgtwin.flows.server.process import Server, settings_from_environment, wait_for
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.contract import StepId

_KEPT: ContextVar[Callable[[int | None], Any] | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_workers() -> Iterator[Callable[[int | None], Any]]:
    """Let the runs in this block share the local cluster that the first one starts.

    Its workers keep their networks loaded. The block gets the function that gives that cluster.
    """

    @cache
    def cluster(workers: int | None) -> Any:
        from surgtwin.flows.scheduling.cluster import local_cluster

        return held.enter_context(local_cluster(workers))

    with ExitStack() as held:
        if not _KEPT.get():
            held.enter_context(_script_hidden_from_workers())
            held.callback(_KEPT.reset, _KEPT.set(cluster))
        yield _KEPT.get() or cluster


def run(
    study: StudyFolder, to: Sequence[str] = (), videos: Sequence[str] = (), *, on_demand: bool = False
) -> Plan:
    """Bring results up to date, and return the plan as it stands afterwards.

    If nothing needs computing, neither Prefect nor Dask is started. `on_demand` is as in `make_plan`.
    """
    keep_private()
    keep_neurons(study, plan := _run(study, to, videos, on_demand))
    return plan


def _run(study: StudyFolder, to: Sequence[str], videos: Sequence[str], on_demand: bool) -> Plan:
    plan = make_plan(study, to, videos, download=True, on_demand=on_demand)
    if not plan.writes and not (os.access(study.store.root, os.W_OK) and FrameCache(study).is_too_large):
        return plan
    with study.store.in_use(partial(console.print, AWAITS_UPKEEP)), keeping_workers():
        while True:
            # Results may have been removed since the last plan was made, or a recording found damaged.
            plan = make_plan(study, to, videos, on_demand=on_demand)
            plan.link(study)
            failures = _compute(study, plan, to, videos) if plan.pending else {}
            if not (failures and has_new_damage(study.store, plan.pending)):
                break
        FrameCache(study).trim()
        if study.experiment:  # Some of its results are those that the study's own settings ask for.
            own = study.with_experiment(None)
            make_plan(own, (), videos).link(own)
    return make_plan(study, to, videos, on_demand=on_demand).with_failures(failures)


def _compute(study: StudyFolder, plan: Plan, to: Sequence[str], videos: Sequence[str]) -> dict[StepId, str]:
    """Compute the plan's pending steps, and return the reason of each that failed."""
    with keeping_workers() as kept:
        cluster = partial(kept, study.settings.cluster.workers)
        if os.environ.get("PREFECT_API_URL"):
            outcome = _through_flow(study, plan, cluster, to, videos)
        else:
            outcome = _directly(study, plan, cluster)
    if outcome.stopped:
        outcome.stopped.add_note(outcome.stopped.reason)
        raise outcome.stopped
    return {step.id: failure.reason for step, failure in outcome.failed.items()}


def _directly(study: StudyFolder, plan: Plan, cluster: Callable[[], Any]) -> RunOutcome:
    from distributed import Client

    def connect() -> Client:
        return held.enter_context(closing(Client(cluster_address(study) or cluster(), set_as_default=False)))

    with ExitStack() as held:
        return execute(study, plan.pending, connect)


def _through_flow(
    study: StudyFolder, plan: Plan, cluster: Callable[[], Any], to: Sequence[str], videos: Sequence[str]
) -> RunOutcome:
    server = ensure_server()
    from surgtwin.flows.flow import CALL, LocalRun, pipeline

    ids = {short_id(step.address.content) for step in plan.pending if step.id.video in videos}
    outer = CALL.set(call := LocalRun(study, plan, cluster))
    try:
        with settings_from_environment():
            wait_for(server)
            pipeline(str(study.root), list(to), sorted(ids))
    except Exception as error:
        if not call.outcome:
            raise call.error or error from None
        if call.error or not isinstance(error, Failure):
            console.print("Prefect's server could not be told how the run ended. No result is affected.")
    finally:
        CALL.reset(outer)
    assert call.outcome
    return call.outcome


@contextmanager
def _script_hidden_from_workers() -> Iterator[None]:
    """Keep a new worker from running the user's script again, as multiprocessing would have it do."""
    script = sys.modules["__main__"]
    own, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = own


@cache
def ensure_server() -> Server | None:
    """Send this process's runs through the flow, by starting a temporary server if need be.

    Only PREFECT_API_URL names another. A saved profile could point at a cloud.
    """
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return None if os.environ.get("PREFECT_API_URL") else Server.temporary()
