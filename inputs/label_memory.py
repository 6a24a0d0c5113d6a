"""Remembers what was found in label files, until they change."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.store import Store

T = TypeVar("T")

_VERSION = 1
"""Of the readers. Raise it when a file would be read otherwise."""


@dataclass(frozen=True)
class LabelMemory:
    """Keeps answers in a folder of the store's work. They name videos, so `forget` removes it."""

    store: Store

    @property
    def folder(self) -> Path:
        """Return where the answers are kept."""
        return self.store.work / "labels"

    def of_file(self, path: Path | None, question: str, about: Any, answer: Callable[[], T]) -> T:
        """Return an `answer` that is JSON, worked out again only if the file or `about` changes."""
        key, files = fingerprint([_VERSION, about]), {"": path} if path else {}
        try:
            for afresh in (False, True):
                text = Digests(self.folder).remembered(
                    f"{question} of {path}", files, lambda: json.dumps([key, answer()]), afresh=afresh
                )
                if (found := json.loads(text))[0] == key:
                    break
        except OSError:  # The reader says what is wrong with the file.
            return answer()
        return found[1]
