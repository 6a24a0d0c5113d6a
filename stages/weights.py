"""Pretrained weights as the plan knows them: by the digest of their files.

A study pins each hub model to the revision that it first used, so that a change upstream makes nothing
stale. The pin also lets a laptop without the weights judge a cluster's results.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from surgtwin.models import ModelError, hub
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import PARTIAL, read_json, remove, rename, write_json
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.store import Store

_PIN = ".pin.json"


class NotDownloaded(Exception):
    """No key can be made yet, because the weights are still on the hub."""


@dataclass(frozen=True)
class Weights:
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
    def find(cls, section: str, name: str, root: Path, store: Store, *, download: bool) -> Self:
        """A folder, or a checkpoint of SAM 2 or SurgVLP, relative to `root`, or else a hub model."""
        path = root / Path(name).expanduser()
        if path.is_dir() or (section in ("masks", "embeddings") and path.is_file()):
            return cls(name, *_identify(path, store), path, None, store.digests)
        # A mistyped path is not sent to the hub: it could name a patient, or someone else's model.
        like_a_path = (
            name.startswith((".", "/", "~")) or path.suffix in (".pt", ".pth", ".zip") or path.parent.is_dir()
        )
        if like_a_path or name.count("/") != 1:
            raise ModelError(
                f"[{section}] model = {name!r} is neither a folder nor a hub name (owner/model)."
            )

        copy = root / "weights" / name.replace("/", "--")
        if "revision" not in (pin := read_json(copy / _PIN) or read_json(_pin_file(name, store))):
            if (folder := hub.cached(name)) is None and not download:
                raise ModelError(pin["error"]) if pin else NotDownloaded(f"{name} is not downloaded yet.")
            try:
                pin = _pin(name, folder or hub.download(name), store)
            except ModelError as error:
                pin = {"name": name, "error": f"{error} {_how_to_supply(name, f'[{section}] model')}"}
            if download:
                write_json(_pin_file(name, store), pin)
            if "error" in pin:
                raise ModelError(pin["error"])
        return cls(name, pin["digest"], pin["stand_in"], copy, pin["revision"], store.digests)

    def fetch(self) -> Path:
        """On a worker: the files, downloaded if need be, and still those that the key was made from."""
        folder = self.local
        if self.revision and not folder.is_dir():
            try:
                folder = hub.cached(self.name, self.revision) or hub.download(self.name, self.revision)
            except ModelError as error:
                raise ModelError(f"{error} {_how_to_supply(self.name, 'the setting')}") from None
        if self.digests.of(folder, hub.files(folder)) != self.digest:
            remedy = f"Delete {folder}, and run" if self.revision else "Run"
            raise ModelError(f"The files of {self.name} have changed since they were chosen. {remedy} again.")
        return folder

    def keep_in_study(self) -> None:
        source, partial = self.fetch(), self.local.with_name(f".{self.local.name}{PARTIAL}")
        if source != self.local:
            partial.mkdir(parents=True, exist_ok=True)
            for name, file in hub.files(source).items():
                shutil.copyfile(file, partial / name)
            write_json(
                partial / _PIN, {"revision": self.revision, "digest": self.digest, "stand_in": self.stand_in}
            )
            rename(partial, self.local)

    def move_pin(self, store: Store) -> None:
        """To the hub's latest revision."""
        pin = _pin(self.name, hub.download(self.name), store)
        if pin["revision"] != self.revision:
            remove(self.local)
        write_json(_pin_file(self.name, store), pin)

    def attributes(self) -> dict[str, str]:
        return {"model": self.name} | ({"stand_in": self.stand_in} if self.stand_in else {})


def _identify(folder: Path, store: Store) -> tuple[str, str | None]:
    digest = store.digests.of(folder, hub.files(folder))
    return digest, hub.config(folder).get("stand_in") if folder.is_dir() else None


def _pin(name: str, snapshot: Path, store: Store) -> dict[str, Any]:
    digest, stand_in = _identify(snapshot, store)
    return {"name": name, "revision": snapshot.name, "digest": digest, "stand_in": stand_in}


def _pin_file(name: str, store: Store) -> Path:
    return store.root / "hub" / f"{fingerprint(name)}.json"


def _how_to_supply(name: str, setting: str) -> str:
    return (
        "Where the hub can be reached, run `surgtwin fetch` on the study. Or run "
        f"`hf download {name} --local-dir FOLDER`, and point {setting} in surgtwin.toml at that folder."
    )
