"""Digests of large files, remembered by size and times so that planning need not read them again."""

import hashlib
import time
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from surgtwin.storage_schema.durable import read_json, write_json
from surgtwin.storage_schema.keys import fingerprint

Stamp = tuple[int, int, int]

# File times are coarse: a file this young could change again without its stamp changing.
_SETTLED_NS = 2 * 10**9


def stamp(path: Path) -> Stamp:
    """Return a file's size, modification time and change time, the times in nanoseconds.

    Copying tools can preserve the first two, never the third.
    """
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def sha256(path: Path) -> str:
    """Return the SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Digests:
    """Caches digests and other answers about files in a folder, until those files change."""

    folder: Path

    def memos_of(self, digests: Set[str]) -> list[Path]:
        """Return the cache files that hold any of these digests."""
        return [
            memo for memo in self.folder.glob("*.json") if digests & set(map(str, read_json(memo).values()))
        ]

    def of(self, owner: Path, files: Mapping[str, Path]) -> str:
        """Return one digest of the labels and contents of `files`, cached under the path that holds them."""
        return self.remembered(
            str(owner), files, lambda: fingerprint({label: sha256(path) for label, path in files.items()})
        )

    def remembered(
        self, question: str, files: Mapping[str, Path], answer: Callable[[], str], *, afresh: bool = False
    ) -> str:
        """Return the answer to a question about `files`, which is worked out again only if they change.

        A failing disk changes bytes and no times, so a check of the bytes asks `afresh`.
        """
        stamps = {label: stamp(path) for label, path in files.items()}
        signature = fingerprint(stamps)
        memo = self.folder / f"{fingerprint(question)}.json"
        if not afresh and (known := read_json(memo).get(signature)):
            return known
        settled = all(abs(time.time_ns() - changed) > _SETTLED_NS for *_, changed in stamps.values())
        found = answer()
        if settled:
            with suppress(OSError):  # A read-only study still has a status.
                write_json(memo, {signature: found})
        return found
