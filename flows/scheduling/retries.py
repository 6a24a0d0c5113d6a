"""Which failed steps a scheduled run leaves alone. A changed input has a new key, and so no failures."""

import time

from surgtwin.flows.plan import Plan, Step
from surgtwin.storage_schema.store import Store

_PAUSES_H = (1, 6, 24)
"""After the first failure, the second and the third. A fourth is final."""


def due(plan: Plan, store: Store) -> tuple[list[Step], list[Step]]:
    """Return the pending steps to try now, and the failed ones that this run does not retry."""
    resting = [step for step in plan.pending if _is_resting(step, store)]
    held = set(resting)
    for step in plan.pending:
        if held.intersection(step.upstream):
            held.add(step)
    read = {source for step in plan.pending if step not in held for source in step.upstream}
    return [s for s in plan.pending if s not in held and (not s.is_evicted or s in read)], resting


def _is_resting(step: Step, store: Store) -> bool:
    if not (failure := store.failure(step.address)):
        return False
    attempts = failure["attempts"]
    return attempts > len(_PAUSES_H) or time.time() < failure["time"] + 3600 * _PAUSES_H[attempts - 1]
