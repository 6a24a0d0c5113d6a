"""The two ways to start the flow: once from this process, or on request from Prefect."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from surgtwin.flows.environment import keep_private
from surgtwin.flows.plan import Plan, make_plan
from surgtwin.flows.progress import console
from surgtwin.flows.server import Server
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import Study
from surgtwin.stages.graph import TWIN

DEPLOYMENTS = {
    "extract-dt": (TWIN, "Extract the digital twin: masks and depth."),
    "explain": (("explanation",), "Recognise the phases and explain them."),
}


def run(study: Study, to: Sequence[str] = (), videos: Sequence[str] = ()) -> Plan:
    """Bring results up to date, and return the plan as it stands afterwards.

    If nothing needs computing, neither Prefect nor Dask is started.
    """
    keep_private()
    plan = make_plan(study, to, videos, download=True)
    plan.link(study)
    if plan.pending:
        server = _server_for_this_process()
        from surgtwin.flows.flow import StagesFailed, pipeline

        _await(server)
        try:
            pipeline(str(study.root), list(to), list(videos), study.experiment)
        except StagesFailed as failure:
            return failure.outcome
        finally:
            if study.experiment:  # Some of its results are those that the study's own settings ask for.
                own = study.trying(None)
                make_plan(own, (), videos).link(own)
    return make_plan(study, to, videos)


@cache
def _server_for_this_process() -> Server | None:
    """Only PREFECT_API_URL selects another server. A saved profile could send videos' names to a cloud."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return None if os.environ.get("PREFECT_API_URL") else Server.temporary()


def _await(server: Server | None) -> None:
    from prefect import get_client

    if server:
        server.wait()
        return
    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise SettingsError(
                f"No Prefect server answers at PREFECT_API_URL={os.environ['PREFECT_API_URL']}. "
                "Start it, or unset the variable so that surgtwin starts its own."
            )


def serve(study: Study, port: int) -> None:
    """Serve the study's deployments until interrupted."""
    server = None
    if not os.environ.get("PREFECT_API_URL"):
        # Deployments have fixed names, so two studies with one database would take each other's runs.
        server = Server(Path(os.environ.get("PREFECT_HOME") or study.store.work / "prefect"), port)
    from surgtwin.flows.flow import pipeline  # isort: skip
    from prefect import serve as serve_deployments
    from prefect.types.entrypoint import EntrypointType

    _await(server)
    if server:
        console.print(f"Prefect's dashboard is at {server.url}")
    deployments: list[Any] = [
        pipeline.to_deployment(
            name,
            description=description,
            parameters={"study": str(study.root), "to": list(stages)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for name, (stages, description) in DEPLOYMENTS.items()
    ]
    console.print(f"Serving {study.root}. To start a run, in another terminal:\n")
    console.print(f"  export PREFECT_API_URL={os.environ['PREFECT_API_URL']} DO_NOT_TRACK=1")
    for name in DEPLOYMENTS:
        console.print(f"  prefect deployment run surgtwin/{name} --watch")
    serve_deployments(
        *deployments, limit=1, pause_on_shutdown=False, print_starting_message=False, query_seconds=2
    )
