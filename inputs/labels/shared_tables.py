"""Tables and workbooks that hold the phases of many videos, told apart by a column or by a sheet for each."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.phase_table import PhaseTable, phase_tables
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.text import folded


class SharedTables:
    """Finds each video's rows among the label files that are named after no video."""

    def __init__(self, paths: Iterable[Path], videos: Collection[str]) -> None:
        known = {folded(video): video for video in videos}
        self.by_video: dict[str, PhaseTable] = {}
        for path in paths:
            with suppress(InputError):
                for table in phase_tables(path):
                    cases = defaultdict[str, list[Row]](list)
                    for row in table.rows:
                        cases[row.text("case") or table.sheet].append(row)
                    for case, rows in cases.items():
                        if video := known.get(folded(case)):
                            self.by_video[video] = replace(table, rows=rows)

    @property
    def paths(self) -> set[Path]:
        """Return the files that hold some video's phases."""
        return {table.path for table in self.by_video.values()}
