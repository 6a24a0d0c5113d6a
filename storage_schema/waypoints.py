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
    store: Store
    address: Address
    past: Callable[[int], str]
    """The fingerprint of what the rows before a row depend on."""

    def keep(self, row: int, checkpoint: Path) -> None:
        replace_file(self._folder / f"{row}-{self.past(row)}.safetensors", checkpoint.read_bytes())

    def inherit(self) -> tuple[Path, Path] | None:
        """The result that shares the longest past, and its waypoint there. Those up to it become ours too."""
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
        """After the commit. The stage's older waypoints go, so that corrections do not fill the disk."""
        if self._folder.exists():
            for older in set(self._folder.parent.glob(f"{self.address.stage}-*")) - {self._folder}:
                shutil.rmtree(older, ignore_errors=True)

    @property
    def _folder(self) -> Path:
        return self.store.note("waypoints", self.address)
