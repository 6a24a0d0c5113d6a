"""Takes one configured stage from its last checkpoint to a committed result."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from typing import TYPE_CHECKING

from surgtwin.stages.base.contract import INHERITED, Stage
from surgtwin.storage_schema.durable import remove
from surgtwin.storage_schema.keys import Address, ResultRecipe
from surgtwin.storage_schema.store import Store
from surgtwin.storage_schema.waypoints import Waypoints

if TYPE_CHECKING:
    import xarray as xr

_LIBRARIES = ("surgtwin", "av", "numpy", "pillow", "torch", "transformers", "zarr")


@dataclass(frozen=True)
class Job:
    """Holds all that a worker needs to compute one result: settings and keys, never arrays."""

    stage: Stage
    recipe: ResultRecipe
    inputs: Mapping[str, Address]
    evictable: Mapping[str, Stage] = field(default_factory=dict)
    """The stages of those inputs that may be evicted."""

    def open_inputs(self, store: Store) -> "dict[str, xr.Dataset]":
        """Open the results that the stage reads."""
        from surgtwin.storage_schema.reader import open_result

        return {
            name: self.evictable[name].open_result(store, at)
            if name in self.evictable
            else open_result(store.path(at))
            for name, at in self.inputs.items()
        }


def compute(
    store: Store,
    job: Job,
    report: Callable[[int, int], None] = lambda done, total: None,
    on_wait: Callable[[], None] = lambda: None,
) -> None:
    """Run a job's stage from its last checkpoint, and commit the result unless the store has it.

    Whoever wants a result that is being computed waits, finds it committed and returns.
    """
    from surgtwin.storage_schema.draft import Draft

    stage, address = job.stage, job.recipe.address
    with store.waiting_for(address.name, on_wait):
        if store.has(address):
            return
        inputs = job.open_inputs(store)
        draft = Draft(store, job.recipe, stage.declared(inputs), stage.header(inputs), stage.along)
        inherited = {
            name: each.attrs[name]
            for each in reversed(inputs.values())
            for name in INHERITED
            if name in each.attrs
        }
        waypoints = Waypoints(store, address, partial(stage.past, inputs))
        if not draft.position and (shared := waypoints.inherit()):
            draft.adopt(*shared)
        report(draft.position, draft.length)
        began, resumed_at = time.monotonic(), draft.position
        if draft.position < draft.length:
            for block in stage.blocks(inputs, draft.position, draft.state):
                draft.append(block.values, block.state)
                if block.is_waypoint:
                    waypoints.keep(draft.position, draft.checkpoint)
                del block  # It would stay in memory while the next is made.
                report(draft.position, draft.length)

        provenance = {
            "committed": datetime.now(UTC).isoformat(timespec="seconds"),
            "libraries": _versions(),
            "rows": draft.length,
            "rows_timed": draft.length - resumed_at,
            "seconds": round(time.monotonic() - began, 3),
            **stage.provenance(),
        }
        attributes = inherited | stage.attributes() | stage.findings(inputs)
        draft.commit(attributes, provenance | {"notice": attributes.get("notice")})
        for kind in ("failures", "evicted"):
            remove(store.note(kind, address))
        waypoints.supersede()


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
