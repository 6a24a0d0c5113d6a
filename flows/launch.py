"""Starts the flow once, from this process."""

import os
from collections.abc import Sequence
from functools import cache

from surgtwin.flows.environment import keep_private
from surgtwin.flows.order import Failure
from surgtwin.flows.plan import Plan, make_plan, short_id
from surgtwin.flows.progress import console
from surgtwin.flows.server import Server, wait_for
from surgtwin.inputs.study import Study


def run(study: Study, to: Sequence[str] = (), videos: Sequence[str] = ()) -> Plan:
    """Bring results up to date, and return the plan as it stands afterwards.

    If nothing needs computing, neither Prefect nor Dask is started.
    """
    keep_private()
    plan = make_plan(study, to, videos, download=True)
    if not plan.pending:
        return make_plan(study, to, videos) if plan.link(study) else plan
    with study.store.in_use():
        plan.link(study)
        server = _server_for_this_process()
        from surgtwin.flows.flow import CALL, Call, pipeline

        wait_for(server)
        ids = {short_id(step.address.content) for step in plan.pending if step.need.video in videos}
        outer = CALL.set(call := Call(study, plan))
        try:
            pipeline(str(study.root), list(to), sorted(ids))
        except Exception as error:
            if not call.outcome:
                raise call.error or error from None
            if call.error or not isinstance(error, Failure):
                console.print("Prefect's server could not be told how the run ended. No result is affected.")
        finally:
            CALL.reset(outer)
    assert call.outcome
    if call.outcome.stopped:
        raise call.outcome.stopped
    if study.experiment:  # Some of its results are those that the study's own settings ask for.
        own = study.trying(None)
        make_plan(own, (), videos).link(own)
    reasons = {step.need: failure.reason for step, failure in call.outcome.failed.items()}
    return make_plan(study, to, videos).with_failures(reasons)


@cache
def _server_for_this_process() -> Server | None:
    """Only PREFECT_API_URL selects another server. A saved profile could point at a cloud."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return None if os.environ.get("PREFECT_API_URL") else Server.temporary()
