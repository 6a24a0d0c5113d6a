"""Rewrites `prompts/NAME.csv` for the review page and the importer, and never over another's change."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from surgtwin.inputs import InputError
from surgtwin.inputs.prompts.file import AXES, Mark, PromptFile, read_prompts
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.tables.reader import read_table
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.inputs.text import Problems, read_text, shown
from surgtwin.inputs.video.source import Source
from surgtwin.storage_schema.durable import replace_file
from surgtwin.storage_schema.keys import fingerprint


class ChangedMeanwhile(InputError):
    """A prompts file was changed by someone else between reading and saving."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{shown(path)} has been changed since it was read. Nothing was saved.")


@dataclass(frozen=True)
class PromptRevision:
    """Holds a video's prompts, and the version of the file that they were read from."""

    study: StudyFolder
    file: PromptFile
    version: str

    @classmethod
    def read(cls, study: StudyFolder, video: str) -> Self:
        """Read a video's prompts. A file that is not there has no marks."""
        path = study.prompts_file(video)
        empty = cls(study, PromptFile(path, "time_s", ()), "")
        # The version is taken first, so that a change between the two readings is noticed.
        if not (version := empty._version_now()):
            return empty
        return cls(study, read_prompts(path, study.settings.procedure.instances), version)

    def when(self, source: Source, picture: int) -> float:
        """Return the time or the frame number, as this file counts, of the picture at a position."""
        if self.file.clock == "frame":
            return int(source.timeline.number[picture])
        return round(float(source.timeline.time_s[picture]), 3)

    def changed(self, marks: Iterable[Mark], source: Source) -> Self:
        """Return a revision with `marks` in place of the old ones, checked but not saved.

        A mark that was there before keeps its remarks.
        """
        old = {mark: mark for mark in self.file.marks}
        rows = enumerate(sorted(old.get(mark, mark) for mark in set(marks)), 2 + len(self._notes()))
        file = replace(self.file, marks=tuple(replace(mark, line=line) for line, mark in rows))
        file.place(source.timeline, source.size)
        return replace(self, file=file)

    def save(self) -> str:
        """Write the file and return its new version. Raise ChangedMeanwhile if it changed since reading."""
        path, clock = self.file.path, self.file.clock
        rows = [
            {clock: _plain(mark.when), "instance": mark.instance, "kind": mark.kind}
            | dict(zip(AXES, map(_plain, mark.position), strict=False))
            | ({"mask": str(mark.mask)} if mark.mask else {})
            | dict(mark.remarks)
            for mark in self.file.marks
        ]
        columns = dict.fromkeys([clock, "instance", "kind", *AXES, *(name for row in rows for name in row)])
        content = to_csv(pd.DataFrame(rows, columns=list(columns)), above=self._notes())
        with self.study.store.lock(f"prompts-{fingerprint(path.name)}"):
            if self._version_now() != self.version:
                raise ChangedMeanwhile(path)
            replace_file(path.resolve(), content)
            return self._version_now()

    def _version_now(self) -> str:
        path = self.file.path
        return hashlib.sha256(read_text(path).encode()).hexdigest() if path.exists() else ""

    def _notes(self) -> list[str]:
        path = self.file.path
        return read_table(path, ["instance", "x", "y"], [], Problems(path)).notes if path.exists() else []


def _plain(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
