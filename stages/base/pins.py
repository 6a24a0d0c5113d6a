"""Pins, which tie a hub model to one revision and digest, and the study's own copies of pinned models."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import PARTIAL, read_json, rename, write_json
from surgtwin.storage_schema.keys import fingerprint

Pin = dict[str, Any]
"""A model's `name`, `revision`, `digest`, `stand_in` and the names of its `files`.

A pin without `files` is from an earlier release, and may have been made from a half-filled cache.
"""


def checksums(folder: Path) -> dict[str, str]:
    """Read a model's files afresh, and return the SHA-256 of each. Their fingerprint is its digest."""
    return {name: sha256(path) for name, path in hub.loadable_files(folder).items() if path.exists()}


def files_with_digest(digest: str, sums: Mapping[str, str]) -> tuple[str, ...]:
    """Return the names of those files that together have `digest`, or nothing if none do."""
    choices = (names for count in range(len(sums), 0, -1) for names in combinations(sums, count))
    return next((names for names in choices if fingerprint({n: sums[n] for n in names}) == digest), ())


@dataclass(frozen=True)
class LocalWeights:
    """Manages the study's copy of a hub model, which is a folder in `weights/`.

    Only the files that its pin records are ever replaced or removed. `config.json` is written last and
    removed first, so a folder that has it has the rest.
    """

    folder: Path

    @property
    def pin_file(self) -> Path:
        """Return the file in which the copy's pin is kept."""
        return self.folder / ".pin.json"

    @property
    def pin(self) -> Pin:
        """Return the copy's pin. It is empty if there is no copy, or if the user made the folder."""
        return read_json(self.pin_file)

    def exists(self) -> bool:
        """Say whether the folder holds a model, going by its `config.json`."""
        return (self.folder / hub.CONFIG).exists()

    def write(self, source: Path, pin: Pin) -> None:
        """Copy the model in `source` here, in place of the former copy."""
        self.remove()
        write_json(self.pin_file, pin)
        for name in sorted(hub.files(source), key=lambda name: name == hub.CONFIG):
            partial = shutil.copyfile(source / name, self.folder / f".{name}{PARTIAL}")
            rename(partial, self.folder / name)

    def remove(self) -> None:
        """Remove the copy, unless the user has put files there that would be taken for the model's."""
        pin, present = self.pin, hub.loadable_files(self.folder)
        recorded = pin and (pin.get("files") or files_with_digest(pin["digest"], checksums(self.folder)))
        if foreign := sorted(present.keys() - set(recorded)):
            raise ModelError(
                f"{self.folder} holds files that surgtwin has no record of writing: {', '.join(foreign)}. "
                "Move them elsewhere, and run `surgtwin fetch` again."
            )
        for name in sorted(present, key=lambda name: name != hub.CONFIG):
            present[name].unlink()
        self.pin_file.unlink(missing_ok=True)
        with suppress(OSError):  # It stays if it holds anything else.
            self.folder.rmdir()
