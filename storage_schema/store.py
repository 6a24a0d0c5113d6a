"""The folders of a store, and the index files that say which results belong to which video."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, Timeout

from surgtwin.storage_schema import FORMAT_VERSION, StoreError, check_format
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import read_json, remove, rename, write_json
from surgtwin.storage_schema.keys import STUDY, Address, ResultRecipe, fingerprint
from surgtwin.storage_schema.locks import file_lock
from surgtwin.storage_schema.manifest import damage, read_manifest

NOTES = ("drafts", "waypoints", "failures", "evicted")
FORMER_NAMES = "-former-names"
"""Indexes that are kept as an experiment's are. No model can have this name."""
PICTURES = "rgb/c"
"""The part of a result that eviction deletes."""

_MARKER = "format.json"
_RESULT = re.compile(r"results/\w+/[\w-]+\.zarr")


@dataclass(frozen=True)
class Store:
    """Keeps a study's results, with their indexes, locks and failures.

    Wherever a method takes a video's name, None means the study as a whole.
    """

    root: Path
    experiment: str | None = None
    """An experiment shares the results, and has index files of its own."""

    def checked(self) -> Self:
        """Return the store, unless this release cannot read it."""
        if (file := self.root / _MARKER).exists():
            if not (marker := read_json(file, format_version=int)):
                raise StoreError(f"{file} is damaged. Delete it, and the next run writes it again.")
            check_format(self.root, marker["format_version"])
        return self

    @cached_property
    def work(self) -> Path:
        """Return the folder of drafts, locks and other files that are not results."""
        return self.root / "work"

    @cached_property
    def digests(self) -> Digests:
        """Return the store's cache of file digests."""
        return Digests(self.work / "digests")

    # Results

    def path(self, address: Address) -> Path:
        """Return a result's folder, whether or not it exists."""
        return self.root / address.path

    def has(self, address: Address) -> bool:
        """Return whether a result is committed and whole, judging by its files' sizes."""
        return damage(self.path(address)) is None

    def results(self, content: str = "*", stage: str = "[!.]*") -> list[Address]:
        """Return the stored results, listed or not: all, or those of one content ID or stage."""
        return [
            Address.parse(path.as_posix()) for path in self.root.glob(f"results/{content}/{stage}-*.zarr")
        ]

    def recipe(self, address: Address) -> ResultRecipe | None:
        """Return the recipe in a result's manifest, or None if that cannot be read."""
        manifest = read_manifest(self.path(address))
        return ResultRecipe(**manifest["recipe"]) if manifest else None

    def latest(self, content: str, stage: str) -> Address | None:
        """Return the result of a stage that was committed or listed last, or None if there is none."""
        folder = f"{self.root}/results/{content}"
        try:
            results = [each for each in os.scandir(folder) if each.name.rpartition("-")[0] == stage]
        except FileNotFoundError:
            return None
        newest = max(results, key=lambda each: each.stat().st_mtime_ns, default=None)
        return Address.parse(newest.path) if newest else None

    def evict(self, results: Set[Address], videos: Iterable[str] | None = None) -> None:
        """Take frames out of the indexes of `videos`, by default all, and delete their pictures.

        The rest of each result becomes the note that it was evicted. A kill leaves every index whole.
        """
        for each in self.with_experiments():
            for video in each.videos() if videos is None else videos:
                if not results.isdisjoint(each.index(video).values()):
                    with each._index_lock(video):
                        each.set_index(
                            video, [entry for entry in each.index(video).values() if entry not in results]
                        )
        for address in results:
            with self.lock(address.name):
                if (result := self.path(address)).exists():
                    remove(note := self.note("evicted", address))
                    note.parent.mkdir(parents=True, exist_ok=True)
                    rename(result, note)
                    remove(note / PICTURES)

    def remains(self, address: Address) -> Path | None:
        """Return the folder with all that an evicted result held but its pictures. 0.1.0 kept none."""
        if not (manifest := read_manifest(note := self.note("evicted", address))):
            return None
        files = {name: each for name, each in manifest["files"].items() if not name.startswith(PICTURES)}
        return None if damage(note, manifest | {"files": files}) else note

    def is_evicted(self, address: Address) -> bool:
        """Return whether a result was evicted and has not been computed again."""
        return self.note("evicted", address).exists() and not self.path(address).exists()

    def note(self, kind: str, address: Address) -> Path:
        """Return where `work/` keeps one of the `NOTES` on a result."""
        return self.work / kind / address.content / address.name

    # Damaged recordings

    def damage(self, content: str) -> tuple[tuple[int, ...], ...]:
        """Return the packets of each of a recording's files that are known to be damaged, if any are."""
        parts = read_json(self._damage_file(content), packets=list).get("packets", [])
        is_valid = all(
            isinstance(part, list) and all(type(n) is int and n >= 0 for n in part) for part in parts
        )
        return tuple(map(tuple, parts)) if is_valid else ()

    def note_damage(self, content: str, packets: Sequence[Sequence[int]]) -> None:
        """Record the damaged packets of each of a recording's files."""
        write_json(self._damage_file(content), {"packets": packets})

    def _damage_file(self, content: str) -> Path:
        return Path(f"{self.root}/results/{content}/damage.json")

    # Failures

    def failure(self, address: Address) -> dict[str, Any]:
        """Return the `reason`, `time` and number of failed `attempts` since the last success, or {}."""
        return read_json(self.note("failures", address), reason=str, attempts=int, time=float)

    def record_failure(self, address: Address, reason: str, traceback: str) -> None:
        """Record why computing a result failed, and count the attempt."""
        attempts = self.failure(address).get("attempts", 0) + 1
        record = {"reason": reason, "attempts": attempts, "time": time.time()}
        write_json(self.note("failures", address), record | {"traceback": traceback.splitlines()})

    # Locks

    def lock(self, name: str) -> BaseFileLock:
        """Return a named lock across processes, not yet taken. The system frees it when its holder dies."""
        return file_lock(self.work / "locks" / f"{name}.lock")

    def waiting_for(self, name: str, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
        """Take a lock, and call `on_wait` if that takes more than a second."""
        try:
            return (lock := self.lock(name)).acquire(timeout=1)
        except Timeout:
            on_wait()
            return lock.acquire()

    @contextmanager
    def in_use(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[str]:
        """Mark the store as in use for the `with` block, and yield the path of a new lock file in it.

        Many may use a store at once, but none while it is held `alone`.
        """
        own = self.lock(f"use-{uuid.uuid4().hex}")
        try:
            with self.waiting_for("alone", on_wait):
                own.acquire()
            if not (self.root / _MARKER).exists():
                write_json(self.root / _MARKER, {"format_version": FORMAT_VERSION})
        except OSError as error:
            own.release()
            raise StoreError(
                f"There is work to do, but {self.root} cannot be written: {error.strerror}."
            ) from None
        try:
            yield own.lock_file
        finally:
            own.release()
            Path(own.lock_file).unlink(missing_ok=True)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep all others out of the store for the `with` block. Raise StoreError if it is in use."""
        with self.lock("alone"):
            # A draft's lock shows a worker that has outlived its run.
            names = [path.stem for path in self.work.glob("locks/use-*")]
            for name in (*names, *(draft.name for draft in self.work.glob("drafts/*/*"))):
                try:
                    self.lock(name).acquire(blocking=False).lock.release()
                except Timeout:
                    raise StoreError("A run or a training is using the store. Try again after it.") from None
                (self.work / "locks" / f"{name}.lock").unlink(missing_ok=True)
            yield

    # Indexes

    def videos(self) -> list[str]:
        """Return the names of the videos that have an index, sorted."""
        return sorted(path.stem for path in (self._indexes / "videos").glob("[!.]*.json"))

    def with_experiments(self) -> list[Self]:
        """Return the store with the study's own indexes, and then with each experiment's."""
        names = sorted(folder.name for folder in self.root.glob("experiments/[!.]*/"))
        return [replace(self, experiment=name) for name in (None, *names)]

    def index(self, video: str | None) -> dict[str, Address]:
        """Return a video's results by stage. The index is empty if its file is absent or damaged."""
        paths = read_json(self.index_file(video))
        index = {stage: Address.parse(path) for stage, path in paths.items() if _RESULT.fullmatch(str(path))}
        return index if [address.stage for address in index.values()] == list(paths) else {}

    def index_file(self, video: str | None) -> Path:
        """Return the path of a video's index, whether or not it exists."""
        if video is not None and "/" in video:
            raise StoreError(f"{video!r} is a path, not a video's name.")
        return self._indexes / ("study.json" if video is None else f"videos/{video}.json")

    def publish(self, video: str | None, lineage: Iterable[Address]) -> None:
        """Point a video's index at a result and at all that it was computed from.

        Entries that were computed from other inputs leave the index. Their results stay in the store.
        """
        new = {address.stage: address for address in lineage}
        with self._index_lock(video):
            index = self._coherent(self.index(video) | new, new)
            self.set_index(video, [entry for entry in index.values() if not self.is_evicted(entry)])

    def set_index(self, video: str | None, entries: Iterable[Address]) -> None:
        """Replace a video's index with these results, or delete it if there are none.

        A result that leaves an index is touched, because its grace period starts then.
        """
        index = {entry.stage: entry for entry in entries}
        for former in set(self.index(video).values()) - set(index.values()):
            with suppress(OSError):
                os.utime(self.path(former))
        if index:
            write_json(self.index_file(video), {stage: entry.path for stage, entry in index.items()})
        else:
            self.index_file(video).unlink(missing_ok=True)

    def unlist_other_recordings(self, video: str, content: str) -> None:
        """Empty every index of a video that lists the results of a recording that has been replaced."""
        for each in self.with_experiments():
            listed = {address.content for address in each.index(video).values()}
            if each.experiment != FORMER_NAMES and listed - {content, STUDY}:
                each.set_index(video, [])

    def retire(self, video: str, relisted: Set[Address]) -> None:
        """Empty the index of a video whose recording has turned up under another name.

        That may be a mere copy, so nothing is let go: unless all its results are `relisted`, the index is
        kept under `FORMER_NAMES`.
        """
        if not (entries := set(self.index(video).values())) <= relisted:
            replace(self, experiment=FORMER_NAMES).set_index(video, entries)
        self.set_index(video, [])

    def contents_once_called(self, video: str) -> list[str]:
        """Return the content IDs of all the recordings that have had this video's name."""
        return read_json(self.name_file(video), contents=list).get("contents", [])

    def note_name(self, video: str, content: str) -> None:
        """Record that a recording has had this video's name.

        Forgetting the video then also finds what was made of a file that it has replaced.
        """
        if content not in (known := self.contents_once_called(video)):
            write_json(self.name_file(video), {"contents": [*known, content]})

    def name_file(self, video: str) -> Path:
        """Return the path of the file that lists the content IDs that have had this video's name."""
        return self.root / "names" / f"{fingerprint(video)}.json"

    def _index_lock(self, video: str | None) -> BaseFileLock:
        return self.lock(f"index-{fingerprint(video)}")

    def _coherent(self, index: dict[str, Address], new: dict[str, Address]) -> dict[str, Address]:
        """Return `new`, and the other entries of `index` that are of the same recording and inputs."""
        contents = {address.content for address in new.values()} - {STUDY}

        def lineage(address: Address) -> set[str] | None:
            """The stages that an entry rests on, itself included; None if one has been replaced."""
            if address.content == STUDY or address.stage in new:
                return {address.stage}
            recipe = self.recipe(address)
            if recipe is None or address.content not in contents:
                return None
            stages = {address.stage}
            for stage, key in recipe.inputs.items():
                if stage not in index and self.is_evicted(Address(address.content, stage, key)):
                    continue
                if stage not in index or index[stage].key != key or not (below := lineage(index[stage])):
                    return None
                stages |= below
            return stages

        # A study-wide result describes one model's neurons, so it stays only beside a result that reads it.
        kept = set(new).union(*(lineage(entry) or () for entry in index.values() if entry.content != STUDY))
        return {stage: entry for stage, entry in index.items() if stage in kept}

    @cached_property
    def _indexes(self) -> Path:
        return self.root / "experiments" / self.experiment if self.experiment else self.root

    # Reports, exports and tables

    def note_output(self, folder: Path) -> None:
        """Record a folder of reports, exports or tables, so that forgetting a video finds them.

        A folder inside the study moves with it.
        """
        folder, study = folder.resolve(), self.root.parent
        place = str(folder.relative_to(study) if folder.is_relative_to(study) else folder)
        with suppress(OSError):  # A read-only study can still be reported on.
            write_json(self.root / "outputs" / f"{fingerprint(place)}.json", {"folder": place})

    def outputs(self) -> list[Path]:
        """Return the folders that `note_output` has recorded."""
        notes = (read_json(note, folder=str) for note in sorted(self.root.glob("outputs/*.json")))
        return [self.root.parent / note["folder"] for note in notes if note]
