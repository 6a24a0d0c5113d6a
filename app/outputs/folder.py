"""An output folder that users may keep their own files in.

One rule holds for all: a file is replaced or removed only if the folder's journal records that surgtwin wrote
these very bytes under that name. The record is made before the file, so a killed command locks nothing out.
"""

import json
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from surgtwin.inputs import SettingsError
from surgtwin.inputs.video.file_names import visible
from surgtwin.outputs.unrecorded import files_of_first_release
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import PARTIAL, replace_file
from surgtwin.storage_schema.store import Store

JOURNAL = ".surgtwin-files.jsonl"


class WrittenFile(NamedTuple):
    """Holds one line of the journal: a file that surgtwin wrote, and the digest of its bytes."""

    file: str
    sha256: str
    kind: str
    """The output that the file is part of, such as `report`."""
    content: str = ""
    """The content ID of the one video that it holds; empty if it mixes videos."""


class OutputFolder:
    """Writes one kind of output, and then removes what is left of the earlier one of that kind."""

    def __init__(self, root: Path, kind: str, store: Store | None = None, *, is_handed_on: bool = False):
        """The `store` notes the folder for `forget`. One that `is_handed_on` must start out empty."""
        self.root, self._kind, self._store = root, kind, store
        self._journal, self._written = _Journal(root), set[str]()
        if is_handed_on and visible(root) and not self._journal.exists:
            raise SettingsError(f"{root} holds other files. Write the {kind} to a new or empty folder.")

    def check(self, names: Iterable[str]) -> None:
        """Raise unless each of these files may be written."""
        if taken := [name for name in names if (self.root / name).exists() and not self._is_ours(name)]:
            raise SettingsError(
                f"{self.root} has {', '.join(taken[:10])}, which surgtwin did not write so as part of the "
                f"{self._kind}. It was left alone. Move it away, or give another folder with --out."
            )

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Write all of `files` in place of the earlier output, or none if one of them is in the way."""
        self.check(files)
        for name, content in files.items():
            self.write(name, content)
        self.sweep()

    def write(self, name: str, data: bytes, content: str = "") -> None:
        """Write one file. `content` is the ID of its video, if it is of one alone."""
        with self.writing(name, content) as file:
            file.write_bytes(data)

    @contextmanager
    def writing(self, name: str, content: str = "") -> Iterator[Path]:
        """Yield a path to fill, which then takes that name. It is not synced, since it can be made again."""
        self.check([name])
        if not self._written:
            self._begin()
        partial = self.root / f".surgtwin-{uuid.uuid4().hex}{PARTIAL}"
        try:
            yield partial
            self._journal.append(WrittenFile(name, sha256(partial), self._kind, content))
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            partial.replace(self.root / name)
        finally:
            partial.unlink(missing_ok=True)
        self._written.add(name)

    def keep(self, name: str) -> bool:
        """Carry a file of the earlier output over into this one. Return whether it was there, and whole."""
        if name not in self._written and self._journal.record_of(name):
            self._written.add(name)
        return name in self._written

    def sweep(self) -> None:
        """Remove the earlier output's other files."""
        self._journal.remove(
            {each.file for each in self._journal.records if each.kind == self._kind} - self._written
        )

    def _is_ours(self, name: str) -> bool:
        if record := self._journal.record_of(name):
            return record.kind == self._kind
        return name in self._journal and not (self.root / name).stat().st_size  # As a power cut leaves it.

    def _begin(self) -> None:
        if self._store:
            self._store.note_output(self.root)
        self._journal.save()


def withdraw(root: Path, contents: Collection[str]) -> tuple[list[str], list[str]]:
    """Remove from a folder the files of these videos, and those that mix videos.

    Return the files that were removed, and those that were left because a user has changed them.
    """
    journal = _Journal(root)
    holding = {each.file for each in journal.records if each.content in ("", *contents)}
    there = {name for name in holding if (root / name).exists()}
    journal.remove(holding)
    left = {name for name in there if (root / name).exists()}
    return sorted(there - left), sorted(left)


class _Journal:
    def __init__(self, root: Path) -> None:
        self._root, self._file = root, root / JOURNAL
        self._leftovers = list(root.glob(f".surgtwin-*{PARTIAL}"))
        self._by_file: dict[str, list[WrittenFile]] = {}
        for record in self._read():
            self._by_file.setdefault(record.file, []).append(record)
        self.exists = self._file.exists() or bool(self._by_file)

    def __contains__(self, name: str) -> bool:
        return name in self._by_file

    @property
    def records(self) -> list[WrittenFile]:
        return [record for records in self._by_file.values() for record in records]

    def record_of(self, name: str) -> WrittenFile | None:
        """Return the record of the bytes that a file has now, if there is one."""
        if name not in self or not (path := self._root / name).is_file() or path.is_symlink():
            return None
        digest = sha256(path)
        return next((each for each in reversed(self._by_file[name]) if each.sha256 == digest), None)

    def append(self, record: WrittenFile) -> None:
        with self._file.open("a") as file:
            file.write(_line(record))
        self._by_file.setdefault(record.file, []).append(record)

    def remove(self, names: Collection[str]) -> None:
        """Remove those files that are as they were written. A changed one stays, and so does its record."""
        for name in filter(self.record_of, names):
            (path := self._root / name).unlink()
            with suppress(OSError):  # It is not empty.
                for folder in path.relative_to(self._root).parents[:-1]:
                    (self._root / folder).rmdir()
        for partial in self._leftovers:
            partial.unlink(missing_ok=True)
        if self.exists:
            self._by_file = {
                name: [self.record_of(name) or records[-1]] if records[1:] else records
                for name, records in self._by_file.items()
                if (self._root / name).exists()
            }
            self.save()

    def save(self) -> None:
        replace_file(self._file, "".join(map(_line, self.records)).encode())
        self.exists = True

    def _read(self) -> Iterator[WrittenFile]:
        if not self._file.exists():
            for name, kind, content in files_of_first_release(self._root):
                yield WrittenFile(name, sha256(self._root / name), kind, content)
            return
        for line in self._file.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A kill has cut the line short.
                record = WrittenFile(**json.loads(line))
                if not (path := Path(record.file)).is_absolute() and ".." not in path.parts:
                    yield record


def _line(record: WrittenFile) -> str:
    return json.dumps(record._asdict()) + "\n"
