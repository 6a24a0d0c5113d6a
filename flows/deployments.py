"""`surgtwin serve`: offers the flow as Prefect deployments, one of them on a schedule."""

import os
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from filelock import Timeout

from surgtwin.flows.plan import check_stages
from surgtwin.flows.progress import console
from surgtwin.flows.server.process import Server, wait_for
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.registry import TWIN

SCHEDULED = "process-new"
DEPLOYMENTS: dict[str, tuple[dict[str, Any], str]] = {
    "extract-dt": ({"to": list(TWIN)}, "Extract the digital twin: masks and depth."),
    SCHEDULED: ({"scheduled": True}, "Bring whatever is new or changed up to date."),
    "explain": ({"to": ["explanation"]}, "Recognise the phases and explain them."),
}
_TIDY_EVERY_S = 300


def serve(study: StudyFolder, port: int) -> None:
    """Serve a study's Prefect deployments until interrupted. Raise if it is being served already."""
    if "prefect" in sys.modules:  # It has read its settings, and would serve on another server.
        raise SettingsError("Serving needs a process of its own. Run `surgtwin serve STUDY`.")
    check_stages(study.settings, study.settings.schedule.to)
    try:
        with study.store.lock("serve").acquire(blocking=False):
            _serve(study, port)
    except Timeout:
        raise SettingsError(f"{study.root} is being served already.") from None


def _serve(study: StudyFolder, port: int) -> None:
    server = None
    if not os.environ.get("PREFECT_API_URL"):
        # Deployments have fixed names, so two studies with one database would take each other's runs.
        server = Server(Path(os.environ.get("PREFECT_HOME") or study.store.work / "prefect"), port)
    from surgtwin.flows.flow import pipeline  # isort: skip
    from prefect import serve as serve_deployments
    from prefect.types.entrypoint import EntrypointType

    schedule = _schedule(study)
    deployments: list[Any] = [
        pipeline.to_deployment(
            name,
            description=description,
            parameters={"study": str(study.root)} | parameters,
            schedules=[schedule] if name == SCHEDULED else None,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for name, (parameters, description) in DEPLOYMENTS.items()
    ]
    wait_for(server)
    _close_interrupted_runs(study)
    threading.Thread(target=_drop_missed_ticks, daemon=True).start()
    if server:
        console.print(f"Prefect's dashboard is at {server.url}")
    console.print(f"Serving {study.root}. It looks for new work at `{schedule.cron}`, {schedule.timezone}.")
    console.print("To start a run now, in another terminal:\n")
    console.print(f"  export PREFECT_API_URL={os.environ['PREFECT_API_URL']} DO_NOT_TRACK=1")
    for name in DEPLOYMENTS:
        console.print(f"  prefect deployment run surgtwin/{name} --watch")
    serve_deployments(
        *deployments, limit=1, pause_on_shutdown=False, print_starting_message=False, query_seconds=2
    )


def _schedule(study: StudyFolder) -> Any:
    from prefect.client.schemas.schedules import CronSchedule

    given = study.settings.schedule
    try:
        ZoneInfo(given.timezone)
        return CronSchedule(cron=given.cron, timezone=given.timezone)
    except (ValueError, LookupError, OSError):
        raise SettingsError(
            f"surgtwin.toml: [schedule] cron = {given.cron!r} in {given.timezone!r} is no schedule. "
            'Every night at two is cron = "0 2 * * *", with a timezone such as "Europe/Paris".'
        ) from None


def _close_interrupted_runs(study: StudyFolder) -> None:
    """Mark the runs that an earlier server left open as crashed.

    After a kill they would show as running for ever. The next tick takes up their work.
    """
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
    from prefect.states import Crashed

    open_states, crashed = (
        ["PENDING", "RUNNING", "CANCELLING"],
        partial(Crashed, message="Its runner was stopped."),
    )
    with get_client(sync_client=True) as client:
        for run in _runs(client, list(DEPLOYMENTS), open_states):
            for task in client.read_task_runs(
                flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [run.id]}}),
                task_run_filter=TaskRunFilter.model_validate({"state": {"type": {"any_": open_states}}}),
            ):
                client.set_task_run_state(task.id, crashed(), force=True)
            client.set_flow_run_state(run.id, crashed(), force=True)
        for run in _runs(client, list(DEPLOYMENTS), ["SCHEDULED"]):
            if run.parameters.get("study") != str(study.root):  # The database was copied with the study.
                client.delete_flow_run(run.id)


def _drop_missed_ticks() -> None:
    """Keep deleting all overdue scheduled runs but the latest.

    Ticks queue up behind a long run, and the latest does the work of them all.
    """
    from prefect import get_client

    while True:
        with suppress(Exception), get_client(sync_client=True) as client:  # The server may be restarting.
            ticks = [run for run in _runs(client, [SCHEDULED], ["SCHEDULED"]) if run.auto_scheduled]
            missed = [run for run in ticks if run.expected_start_time < datetime.now(UTC)]
            for run in sorted(missed, key=lambda run: run.expected_start_time)[:-1]:
                client.delete_flow_run(run.id)
        time.sleep(_TIDY_EVERY_S)


def _runs(client: Any, deployments: list[str], states: list[str]) -> list[Any]:
    from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter

    return client.read_flow_runs(
        flow_filter=FlowFilter.model_validate({"name": {"any_": ["surgtwin"]}}),
        deployment_filter=DeploymentFilter.model_validate({"name": {"any_": deployments}}),
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": states}}}),
    )
