"""What videos are called in whatever is handed on. A file's name can be a patient's."""

import csv
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import pandas as pd

from surgtwin.flows.progress import console
from surgtwin.inputs import InputError
from surgtwin.inputs.cases import CASES_FILE, file_stem, read_aliases
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.tables.writer import as_text, to_csv
from surgtwin.inputs.text import folded, read_text, unknown
from surgtwin.stages.base.context import Context
from surgtwin.stages.outside import PrivacySettings
from surgtwin.storage_schema.durable import replace_file
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.store import Store

_COLUMNS = ["shown_as", "video", "content_id"]


class Pseudonyms:
    """Gives each video a title: its alias, or else a pseudonym that follows from its content.

    So a pseudonym survives a rename, and another recording under the same name gets another one.
    """

    def __init__(self, study: StudyFolder) -> None:
        self._store, context = study.store, Context(study)
        self._contents: dict[str, str] = {}
        for video in study.videos:
            with suppress(InputError):  # It has no results either.
                self._contents[video] = context.content(video)
        self.shows_names = study.settings.of(PrivacySettings).show_names
        aliases = {video: video for video in study.videos} if self.shows_names else _aliases(study)
        self._titles, self._stems, taken = dict[str, str](), dict[str, str](), Counter[str]()
        for video, content in self._contents.items():
            title = aliases.get(video) or f"case-{fingerprint(['pseudonym', content])[:8]}"
            stem = video if self.shows_names else file_stem(title)
            taken[folded(stem)] += 1
            copy = f"-{taken[folded(stem)]}" * (taken[folded(stem)] > 1)
            self._titles[video], self._stems[video] = title + copy, stem + copy

    def __contains__(self, video: str) -> bool:
        return video in self._titles

    def title(self, video: str) -> str:
        """Return what a page calls the video."""
        return self._titles[video]

    def stem(self, video: str) -> str:
        """Return what a file of the video is called, without its ending."""
        return self._stems[video]

    def write_key(self) -> None:
        """Add the titles to the study's key. Earlier ones stay, since reports with them may be about."""
        if not self.shows_names:
            new = [(self._titles[video], video, content) for video, content in self._contents.items()]
            with suppress(OSError), self._store.lock("pseudonyms"):  # A read-only study has reports too.
                _write_key(self._store, [*_read_key(self._store), *new])


def key_file(store: Store) -> Path:
    """Return the table that leads from a pseudonym back to its video."""
    return store.root / "pseudonyms.csv"


def forget_pseudonyms(store: Store, contents: Collection[str]) -> None:
    """Take these recordings out of the key."""
    if rows := _read_key(store):
        _write_key(store, [row for row in rows if row[-1] not in contents])


def _aliases(study: StudyFolder) -> dict[str, str]:
    aliases = read_aliases(study.root / CASES_FILE, study.videos)
    for stray in sorted(aliases.keys() - {*study.videos, *study.store.videos()}):
        console.print(f"{CASES_FILE}: {unknown('video', stray, study.videos)} Its alias is not used.")
    return aliases


def _read_key(store: Store) -> list[tuple[str, ...]]:
    rows = csv.reader(read_text(key_file(store)).splitlines()[1:]) if key_file(store).exists() else ()
    return [tuple(row) for row in rows if len(row) == len(_COLUMNS)]


def _write_key(store: Store, rows: list[tuple[str, ...]]) -> None:
    table = as_text(pd.DataFrame(rows, columns=_COLUMNS)).drop_duplicates()
    replace_file(key_file(store), to_csv(table.sort_values(_COLUMNS)))


def say_where_the_key_is(study: StudyFolder) -> None:
    """Tell the user which file links the pseudonyms to the videos, if there are pseudonyms."""
    if not study.settings.of(PrivacySettings).show_names:
        console.print(
            f"The videos have pseudonyms. Their key is {key_file(study.store)}; keep it to yourself."
        )
