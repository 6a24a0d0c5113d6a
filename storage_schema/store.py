"""The folders of a store, and the index files that say which results belong to which video."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import read_json, write_json
from surgtwin.storage_schema.keys import STUDY, Address, Recipe, fingerprint
from surgtwin.storage_schema.manifest import damage, read_manifest


@dataclass(frozen=True)
class Store:
    """Wherever a method takes a video's name, None means the study as a whole."""

    root: Path
    experiment: str | None = None
    """An experiment shares the results, and has index files of its own."""

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def digests(self) -> Digests:
        return Digests(self.work / "digests")

    def path(self, address: Address) -> Path:
        return self.root / address.path

    def has(self, address: Address) -> bool:
        return damage(self.path(address)) is None

    def recipe(self, address: Address) -> Recipe | None:
        manifest = read_manifest(self.path(address))
        return Recipe(**manifest["recipe"]) if manifest else None

    def attributes(self, address: Address) -> dict[str, str]:
        return read_json(self.path(address) / "zarr.json").get("attributes", {})

    def latest(self, content: str, stage: str) -> Address | None:
        """The result of a stage that was committed last, whether or not an index names it."""
        results = (self.root / "results" / content).glob(f"{stage}-*.zarr")
        newest = max(results, key=lambda path: path.stat().st_mtime_ns, default=None)
        return Address.parse(newest.as_posix()) if newest else None

    def lock(self, name: str) -> FileLock:
        """A lock across processes. The system frees it when its holder dies."""
        return FileLock(self.work / "locks" / f"{name}.lock")

    def videos(self) -> list[str]:
        return sorted(path.stem for path in (self._indexes / "videos").glob("[!.]*.json"))

    def index(self, video: str | None) -> dict[str, Address]:
        return {stage: Address.parse(path) for stage, path in read_json(self._index_file(video)).items()}

    def publish(self, video: str | None, lineage: Iterable[Address]) -> None:
        """Point a video's index at a result and at all that it was computed from.

        Entries that were computed from other inputs leave the index. Their results stay in the store.
        """
        new = {address.stage: address for address in lineage}
        with self.lock(f"index-{fingerprint(video)}"):
            index = self._coherent(self.index(video) | new, new)
            write_json(self._index_file(video), {stage: entry.path for stage, entry in index.items()})

    def unlist(self, video: str) -> None:
        self._index_file(video).unlink(missing_ok=True)

    def _coherent(self, index: dict[str, Address], new: dict[str, Address]) -> dict[str, Address]:
        """`new`, and the other entries of `index` that are of the same recording and the same inputs."""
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
                if stage not in index or index[stage].key != key or not (below := lineage(index[stage])):
                    return None
                stages |= below
            return stages

        # A study-wide result describes one model's neurons, so it stays only beside a result that reads it.
        kept = set(new).union(*(lineage(entry) or () for entry in index.values() if entry.content != STUDY))
        return {stage: entry for stage, entry in index.items() if stage in kept}

    @property
    def _indexes(self) -> Path:
        return self.root / "experiments" / self.experiment if self.experiment else self.root

    def _index_file(self, video: str | None) -> Path:
        if video is not None and "/" in video:
            raise StoreError(f"{video!r} is a path, not a video's name.")
        return self._indexes / ("study.json" if video is None else f"videos/{video}.json")

    def failure(self, address: Address) -> str | None:
        """Why the last attempt at a result failed, if it did."""
        return read_json(self.failure_file(address)).get("reason")

    def record_failure(self, address: Address, reason: str, traceback: str) -> None:
        write_json(self.failure_file(address), {"reason": reason, "traceback": traceback.splitlines()})

    def failure_file(self, address: Address) -> Path:
        return self.work / "failures" / address.content / f"{address.stage}-{address.key}.json"
