"""Checkpoints that outlive their job, so that a job with the same past starts part-way.

They lie in `work/waypoints/CONTENT_ID/STAGE-KEY/ROW-PAST.safetensors`. Losing them costs only time.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from surgtwin.storage_schema.durable import replace_file
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.store import Store


@dataclass(frozen=True)
class Waypoints:
    """Keeps one result's checkpoints, and finds another result's that it can start from."""

    store: Store
    address: Address
    past: Callable[[int], str]
    """The fingerprint of what the rows before a row depend on."""

    def keep(self, row: int, checkpoint: Path) -> None:
        """Keep a copy of the checkpoint that was written after the first `row` rows."""
        replace_file(self._folder / f"{row}-{self.past(row)}.safetensors", checkpoint.read_bytes())

    def inherit(self) -> tuple[Path, Path] | None:
        """Return the result that shares the longest past with this one, and its waypoint there, or None.

        That result's waypoints up to there are copied, to be this one's too.
        """
        past, shared = cache(self.past), []
        for file in self._folder.parent.glob(f"{self.address.stage}-*/*.safetensors"):
            row, _, fingerprint = file.stem.partition("-")
            owner = Address.parse(f"{self.address.content}/{file.parent.name}.zarr")
            if fingerprint == past(int(row)) and self.store.has(owner):
                shared.append((int(row), self.store.path(owner), file))
        if not shared:
            return None
        _, result, latest = max(shared)
        for file in (file for _, owner, file in shared if owner == result):
            replace_file(self._folder / file.name, file.read_bytes())
        return result, latest

    def supersede(self) -> None:
        """Delete the stage's older waypoints after the commit, so that corrections do not fill the disk."""
        if self._folder.exists():
            for older in set(self._folder.parent.glob(f"{self.address.stage}-*")) - {self._folder}:
                shutil.rmtree(older, ignore_errors=True)

    @property
    def _folder(self) -> Path:
        return self.store.note("waypoints", self.address)
