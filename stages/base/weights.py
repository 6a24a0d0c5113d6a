"""Pretrained weights as the plan knows them: by the digest of their files.

A study pins each hub model to the revision that it first used, so that a change upstream makes nothing
stale. The pin also lets a laptop without the weights judge a cluster's results.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from surgtwin.inputs.settings import ModelSettings
from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.stages.base import KeyUnknown
from surgtwin.stages.base.pins import LocalWeights, Pin, checksums, files_with_digest
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import read_json, write_json
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.store import Store

_REFETCH_HINT = "Run `surgtwin fetch` where the hub can be reached."


@dataclass(frozen=True)
class Weights:
    """Identifies a pretrained model, by its name in the settings and by the digest that keys use."""

    name: str
    """As the settings give it."""
    digest: str
    stand_in: str | None
    """What a model says of itself in `config.json` if it is not the real thing."""
    local: Path
    """The user's files; for a hub model, the place of the study's own copy, if it has one."""
    revision: str | None
    """None unless it is a hub model."""
    digests: Digests

    @classmethod
    def find(cls, settings: ModelSettings, root: Path, store: Store, *, download: bool) -> Self:
        """Find the model that a section names: a folder or checkpoint under `root`, or else a hub model."""
        name = settings.model
        path = root / Path(name).expanduser()
        if path.is_dir() or (settings.may_be_file and path.is_file()):
            return cls(name, *_identify(path, store), path, None, store.digests)
        if not hub.is_name(name, root):
            raise ModelError(
                f"[{settings.section}] model = {name!r} is neither a folder nor a hub name (owner/model)."
            )

        copy = _study_copy(name, root)
        if "revision" not in (pin := _read_pin(name, copy, store)):
            pin = _first_pin(name, store, pin.get("error"), download=download)
        elif download and "files" not in pin and hub.snapshot(name, pin["revision"]):
            pin = _completed(pin, copy, store)
        return cls(name, pin["digest"], pin["stand_in"], copy.folder, pin["revision"], store.digests)

    def fetch(self) -> Path:
        """Return, on a worker, the files that the key was made from, downloaded if need be."""
        if self.revision and not LocalWeights(self.local).exists():
            return self._from_cache(self.revision)
        if not self._is_in(self.local):
            remedy = _REFETCH_HINT if self.revision else "Run again."
            raise ModelError(f"The files of {self.name} have changed since they were chosen. {remedy}")
        return self.local

    def keep_in_study(self, store: Store) -> None:
        """Copy a hub model into the study, unless it is there and whole."""
        assert self.revision
        if not self._is_in(self.local):
            copy = LocalWeights(self.local)
            copy.write(self._from_cache(self.revision), _read_pin(self.name, copy, store))

    def complete_pin(self, store: Store) -> None:
        """Make the pin cover all the files of its revision, if it was made from only some."""
        if "files" not in (pin := _read_pin(self.name, copy := LocalWeights(self.local), store)):
            _completed(pin, copy, store)

    def move_pin(self, store: Store) -> None:
        """Pin the hub's latest revision."""
        latest = hub.download(self.name)
        if latest.name != self.revision:
            _replace_pin(_pin(self.name, latest, store), latest, LocalWeights(self.local), store)

    def _is_in(self, folder: Path) -> bool:
        try:
            return self.digests.of(folder, hub.files(folder)) == self.digest
        except (ModelError, FileNotFoundError):
            return False

    def _from_cache(self, revision: str) -> Path:
        if (folder := hub.snapshot(self.name, revision)) and self._is_in(folder):
            return folder
        folder = hub.cached(self.name, revision) or _download(self.name, revision)
        if not self._is_in(folder):
            raise ModelError(_cache_fault(self.name, folder, self.digest, checksums(folder)))
        return folder

    def attributes(self) -> dict[str, str]:
        """Return the attributes with which a result names this model, and says if it is a stand-in."""
        return {"model": self.name} | ({"stand_in": self.stand_in} if self.stand_in else {})


def pin_of(name: str, root: Path, store: Store) -> Pin:
    """Return a study's pin of a hub model. It has only the name if there is none yet."""
    return _read_pin(name, _study_copy(name, root), store)


def put_pin(pin: Pin, store: Store) -> None:
    """Tie a study's hub model to the revision and the digest of a pin."""
    write_json(_pin_file(pin["name"], store), pin)


def verify_weights(root: Path, store: Store) -> list[str]:
    """Read every pinned hub model on disk afresh, and return a sentence for each that has changed."""
    pins = [pin for pin in map(read_json, sorted(store.root.glob("hub/*.json"))) if "revision" in pin]
    by_copy = {_study_copy(pin["name"], root): pin for pin in pins}
    faults = []
    for copy in map(LocalWeights, sorted(root.glob("weights/[!.]*/"))):
        pin = copy.pin or (by_copy.get(copy) if copy.exists() else None)
        if pin and fingerprint(checksums(copy.folder)) != pin["digest"]:
            faults.append(
                f"weights/{copy.folder.name} differs from the model that was pinned. {_REFETCH_HINT}"
            )
    for pin in pins:
        if folder := hub.snapshot(pin["name"], pin["revision"]):
            sums = checksums(folder)
            is_all_there = sums.keys() >= set(pin.get("files", ()))  # A run downloads what is absent.
            if is_all_there and fingerprint(sums) != pin["digest"]:
                faults.append(_cache_fault(pin["name"], folder, pin["digest"], sums))
    return faults


def _cache_fault(name: str, snapshot: Path, digest: str, sums: dict[str, str]) -> str:
    if files_with_digest(digest, sums):
        return f"{name} was pinned while only some of its files were downloaded. Run `surgtwin fetch`."
    # A snapshot holds only links. If it alone were deleted, the same damaged files would be linked again.
    return f"The cached files of {name} differ from its pin. Delete {snapshot.parents[1]}, and run again."


def _first_pin(name: str, store: Store, last_error: str | None, *, download: bool) -> Pin:
    """Pin the model that is in the cache or on the hub. A failure is noted, for `status` to show."""
    if (folder := hub.cached(name)) is None and not download:
        raise (
            ModelError(last_error)
            if last_error
            else KeyUnknown(f"{name} is not downloaded yet. `surgtwin run` downloads it.")
        )
    try:
        pin = _pin(name, folder or _download(name), store)
    except ModelError as error:
        pin = {"name": name, "error": str(error)}
    if download:
        put_pin(pin, store)
    if "error" in pin:
        raise ModelError(pin["error"])
    return pin


def _completed(pin: Pin, copy: LocalWeights, store: Store) -> Pin:
    """Return the pin of the whole revision, and keep it. Where that cannot be had, `pin` stands."""
    name, revision = pin["name"], pin["revision"]
    with suppress(ModelError, OSError):
        folder = hub.cached(name, revision) or hub.download(name, revision)
        whole = _pin(name, folder, store)
        # Files that differ in any other way are damaged, and must not be pinned.
        if whole["digest"] == pin["digest"] or files_with_digest(pin["digest"], checksums(folder)):
            _replace_pin(whole, folder, copy, store)
            return whole
    return pin


def _replace_pin(pin: Pin, snapshot: Path, copy: LocalWeights, store: Store) -> None:
    """Replace the pin, and the study's copy with it if there is one."""
    if pin["digest"] != _read_pin(pin["name"], copy, store)["digest"] and (copy.pin or copy.exists()):
        copy.write(snapshot, pin)
    elif copy.pin:
        write_json(copy.pin_file, pin)
    put_pin(pin, store)


def _identify(folder: Path, store: Store) -> tuple[str, str | None]:
    digest = store.digests.of(folder, hub.files(folder))
    return digest, hub.config(folder).get("stand_in") if folder.is_dir() else None


def _pin(name: str, snapshot: Path, store: Store) -> Pin:
    digest, stand_in = _identify(snapshot, store)
    files = sorted(hub.files(snapshot))
    return {"name": name, "revision": snapshot.name, "digest": digest, "stand_in": stand_in, "files": files}


def _read_pin(name: str, copy: LocalWeights, store: Store) -> Pin:
    return {"name": name} | (copy.pin or read_json(_pin_file(name, store)))


def _pin_file(name: str, store: Store) -> Path:
    return store.root / "hub" / f"{fingerprint(name)}.json"


def _study_copy(name: str, root: Path) -> LocalWeights:
    return LocalWeights(root / "weights" / name.replace("/", "--"))


def _download(name: str, revision: str | None = None) -> Path:
    try:
        return hub.download(name, revision)
    except hub.Unreachable as error:
        raise ModelError(
            f"{error} Where the hub can be reached, run `surgtwin fetch` on the study. Or run "
            f"`hf download {name} --local-dir FOLDER`, and put that folder for {name} in surgtwin.toml."
        ) from None
