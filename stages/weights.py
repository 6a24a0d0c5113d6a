"""Pretrained weights as the plan knows them: by the digest of their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from surgtwin.models import ModelError, hub
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import read_json, write_json
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.store import Store


class NotDownloaded(Exception):
    """No key can be made yet, because the weights are still on the hub."""


@dataclass(frozen=True)
class Weights:
    name: str
    """As the settings give it."""
    digest: str
    stand_in: str | None
    """What a model says of itself in `config.json` if it is not the real thing."""
    local: Path | None
    digests: Digests

    @classmethod
    def find(cls, section: str, name: str, root: Path, store: Store, *, download: bool) -> Self:
        """A folder, or a checkpoint of SAM 2 or SurgVLP, relative to `root`, or else a hub model."""
        path = root / Path(name).expanduser()
        if path.is_dir() or (section in ("masks", "embeddings") and path.is_file()):
            return cls._in(path, name, path, store)
        # A mistyped path is not sent to the hub: it could name a patient, or someone else's model.
        like_a_path = (
            name.startswith((".", "/", "~")) or path.suffix in (".pt", ".pth", ".zip") or path.parent.is_dir()
        )
        if like_a_path or name.count("/") != 1:
            raise ModelError(
                f"[{section}] model = {name!r} is neither a folder nor a hub name (owner/model)."
            )

        # The store remembers what a name stood for, so a laptop can judge a cluster's results offline.
        note_file = store.root / "hub" / f"{fingerprint(name)}.json"
        note = read_json(note_file)
        folder = hub.cached(name)
        if folder is None and "digest" in note:
            return cls(name, note["digest"], note["stand_in"], None, store.digests)
        if folder is None and not download:
            raise ModelError(note["error"]) if note else NotDownloaded(f"{name} is not downloaded yet.")
        try:
            weights = cls._in(folder or hub.download(name), name, None, store)
        except ModelError as error:
            message = f"{error} {_how_to_supply(name, f'[{section}] model')}"
            if download:
                write_json(note_file, {"name": name, "error": message})
            raise ModelError(message) from None
        if download and note.get("digest") != weights.digest:
            write_json(note_file, {"name": name, "digest": weights.digest, "stand_in": weights.stand_in})
        return weights

    @classmethod
    def _in(cls, folder: Path, name: str, local: Path | None, store: Store) -> Self:
        digest = store.digests.of(folder, hub.files(folder))
        stand_in = hub.config(folder).get("stand_in") if folder.is_dir() else None
        return cls(name, digest, stand_in, local, store.digests)

    def fetch(self) -> Path:
        """On a worker: the files, downloaded if need be, and still those that the key was made from."""
        try:
            folder = self.local or hub.cached(self.name) or hub.download(self.name)
        except ModelError as error:
            raise ModelError(f"{error} {_how_to_supply(self.name, 'the setting')}") from None
        if self.digests.of(folder, hub.files(folder)) != self.digest:
            raise ModelError(f"The files of {self.name} have changed since this run was planned. Run again.")
        return folder

    def attributes(self) -> dict[str, str]:
        return {"model": self.name} | ({"stand_in": self.stand_in} if self.stand_in else {})


def _how_to_supply(name: str, setting: str) -> str:
    return (
        f"Where the hub can be reached, run `hf download {name} --local-dir FOLDER`. "
        f"Copy the folder here, and point {setting} in surgtwin.toml at it."
    )
