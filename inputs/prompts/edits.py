"""Rewrites `prompts/NAME.csv` for the review page and the importer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from surgtwin.inputs import InputError
from surgtwin.inputs.prompts.file import AXES, Mark, PromptFile, read_prompt_table, read_prompts
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.tables.layout import NewRow, TableLayout
from surgtwin.inputs.tables.times import as_clock
from surgtwin.inputs.text import Problems
from surgtwin.inputs.versions import unchanged, version_of
from surgtwin.inputs.video.source import Source
from surgtwin.storage_schema.durable import replace_file


@dataclass(frozen=True)
class PromptRevision:
    """Holds a video's prompts, and the version of the file that they were read from."""

    study: StudyFolder
    video: str
    file: PromptFile
    version: str

    @classmethod
    def read(cls, study: StudyFolder, video: str) -> Self:
        """Read a video's prompts. A file that is not there has no marks."""
        # The version is taken first, so that a change between the two readings is noticed.
        if not (version := version_of(path := study.prompts_file(video))):
            return cls(study, video, PromptFile(path, "time_s", ()), "")
        return cls(study, video, read_prompts(path, study.settings.procedure.instances), version)

    def when(self, source: Source, picture: int) -> float:
        """Return the time or the frame number, as this file counts, of the picture at a position."""
        if self.file.clock == "frame":
            return int(source.timeline.number[picture])
        return round(float(source.timeline.time_s[picture]), 3)

    def changed(self, marks: Iterable[Mark], source: Source) -> Self:
        """Return a revision with `marks` in place of the old ones, checked but not saved.

        A fault is named by its time, since its row has no line yet.
        """
        old = {mark: mark for mark in self.file.marks}
        kept = (old.get(mark, replace(mark, line=0)) for mark in set(marks))
        file = replace(self.file, marks=tuple(sorted(kept)))
        file.check_times(source.timeline)
        if faults := file.faults(source.timeline, source.size):
            sentences = (f"At {self._moment(mark)}, {problem}" for mark, problem in faults)
            raise InputError("\n".join([f"The prompts of {self.video} were not saved.", *sentences]))
        return replace(self, file=file)

    def save(self) -> str:
        """Write the file and return its new version. Raise ChangedMeanwhile if it changed since reading."""
        path, clock = self.file.path, self.file.clock
        rows = [NewRow(_cells(mark, clock), mark.line) for mark in self.file.marks]
        with unchanged(self.study, self.video, StudyFolder.prompts_file, self.version):
            layout = TableLayout.new(clock, "instance", "kind", *AXES)
            if self.version:
                layout = TableLayout.of(path, read_prompt_table(path, Problems(path)))
            replace_file(path.resolve(), layout.with_rows(rows))
            return version_of(path)

    def _moment(self, mark: Mark) -> str:
        return f"frame {mark.when:.0f}" if self.file.clock == "frame" else as_clock(mark.when)


def _cells(mark: Mark, clock: str) -> dict[str, str | float]:
    cells: dict[str, str | float] = {clock: mark.when, "instance": mark.instance, "kind": mark.kind}
    cells.update(zip(AXES, mark.position, strict=False))
    return cells | {"mask": str(mark.mask)} if mark.mask else cells
