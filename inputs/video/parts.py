"""Checks that numbered files are parts of one operation, and remembers what their pictures showed."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.archive import parts_or_operations
from surgtwin.storage_schema.digests import Digests

_VERSION = 1
"""Of the rule in `cuts`. Raising it has every cut judged again."""
_RUNS_ON = "runs on"


def check_cuts(parts: Sequence[Path], digests: Digests) -> None:
    """Raise InputError unless the pictures run on across every cut between `parts`."""
    for before, after in pairwise(parts):
        question, files = f"cut {_VERSION} after {before}", {"before": before, "after": after}
        try:
            answer = digests.remembered(question, files, partial(_compare_ends, before, after))
        except OSError as error:
            raise InputError(f"{shown(before.parent)} cannot be read: {error.strerror}.") from None
        if answer != _RUNS_ON:
            raise InputError(
                f"{parts_or_operations(before, after)} Their pictures do not show that one runs on into the "
                "other."
            )


def _compare_ends(before: Path, after: Path) -> str:
    from surgtwin.inputs.video.cuts import (  # A remembered answer needs neither PyAV nor SciPy.
        BoundaryThumbnails,
        runs_on,
    )

    return (
        _RUNS_ON
        if runs_on(BoundaryThumbnails.of(before, last=True), BoundaryThumbnails.of(after, last=False))
        else "unproven"
    )
