"""A file of the study as the plan knows it: by its digest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.store import Store


@dataclass(frozen=True)
class PinnedFile:
    """Holds a file's path, and the digest that the file had when the plan was made."""

    path: Path
    digest: str
    digests: Digests

    @classmethod
    def at(cls, path: Path, store: Store) -> Self:
        """Pin the file at `path` to its present contents."""
        return cls(path, _digest(path, store.digests), store.digests)

    def fetch(self) -> Path:
        """Return the path, on a worker. Raise unless the file is still the one the key was made from."""
        if _digest(self.path, self.digests) != self.digest:
            raise InputError(f"{shown(self.path)} has changed since this run was planned. Run again.")
        return self.path


def _digest(path: Path, digests: Digests) -> str:
    try:
        return digests.of(path, {"": path})
    except OSError as error:
        raise InputError(f"{shown(path)} cannot be read: {error.strerror}.") from None
