"""Replaces a user's file, but never over a change that someone else has made since it was read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import shown
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.keys import fingerprint


class ChangedMeanwhile(InputError):
    """A file was changed by someone else between reading and saving."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{shown(path)} has been changed since it was read. Nothing was saved.")


def version_of(path: Path) -> str:
    """Return a text that changes with a file's bytes. It is empty if there is no such file."""
    return sha256(path) if path.exists() else ""


@contextmanager
def unchanged(
    study: StudyFolder, video: str, find: Callable[[StudyFolder, str], Path], version: str
) -> Iterator[None]:
    """Keep other writers from a video's files for the `with` block. Raise unless one is still at `version`.

    `find` looks for that file afresh, since it may have appeared under another of its names.
    """
    with study.store.lock(f"edit-{fingerprint(video)}"):
        if version_of(path := find(replace(study), video)) != version:
            raise ChangedMeanwhile(path)
        yield
