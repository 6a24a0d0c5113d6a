"""Says in words how two recipes of a stage differ."""

import re
from typing import Any

from surgtwin.storage_schema.keys import ResultRecipe

_DIGEST = re.compile(r"[0-9a-f]{24}")


def what_changed(old: ResultRecipe, new: ResultRecipe) -> str:
    """Return sentences that say how `new` differs from `old`, or an empty string if it does not."""
    if old.content != new.content:
        return "The recording changed."
    changes = []
    if old.version != new.version:
        changes.append("This release of surgtwin computes the stage differently.")
    for name in sorted({*old.settings, *new.settings}):
        if (before := old.settings.get(name)) != (after := new.settings.get(name)):
            readable = _readable(before) and _readable(after)
            changes.append(f"Its {name} changed" + (f" from {before} to {after}." if readable else "."))
    if old.inputs.keys() != new.inputs.keys():
        changes.append("It reads other videos or stages than before.")
    elif stages := {name.partition("/")[0] for name, key in new.inputs.items() if old.inputs[name] != key}:
        changes.append(f"Its input changed: {', '.join(sorted(stages))}.")
    return " ".join(changes)


def _readable(value: Any) -> bool:
    return isinstance(value, int | float | str) and not _DIGEST.fullmatch(str(value))
