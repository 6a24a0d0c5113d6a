"""`prompts/NAME.csv`: where and when the user pointed at each instance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from surgtwin.inputs.recording import Size, Timeline
from surgtwin.inputs.tables import Row, read_table
from surgtwin.inputs.text import Problems, choose

KINDS = ("box", "point", "negative", "gone")
_COLUMNS = {"box": ("x", "y", "x2", "y2"), "point": ("x", "y"), "negative": ("x", "y"), "gone": ()}
_NEAREST_PICTURE_S = 0.5


@dataclass(frozen=True, order=True)
class Mark:
    """One row. The marks of one instance on one picture form a prompt."""

    when: float
    instance: str
    kind: str
    position: tuple[float, ...]
    """In source pixels: x, y for a point; left, top, right, bottom for a box; empty for `gone`."""
    line: int = field(compare=False)


@dataclass(frozen=True)
class PromptFile:
    path: Path
    clock: str
    """What `Mark.when` counts: `time_s` or `frame`."""
    marks: tuple[Mark, ...]
    """Sorted and without repeats, so that the order of the rows does not matter."""

    def place(self, timeline: Timeline, size: Size) -> list[int]:
        """The position in `timeline` of each mark's picture. Raises unless every prompt makes sense."""
        problems = Problems(self.path)
        pictures = []
        for mark in self.marks:
            try:
                _check_inside(mark, size)
                pictures.append(self._picture(mark.when, timeline))
            except ValueError as problem:
                problems.add(mark.line, problem)
        problems.raise_if_any()
        _check_prompts(self.marks, pictures, problems)
        problems.raise_if_any()
        return pictures

    def _picture(self, when: float, timeline: Timeline) -> int:
        clock, reach = (
            (timeline.time_s, _NEAREST_PICTURE_S) if self.clock == "time_s" else (timeline.number, 0)
        )
        nearest = int(np.abs(clock - when).argmin())
        if abs(clock[nearest] - when) > reach:
            raise ValueError(
                f"the recording has no picture at {self.clock} = {when:.10g}. "
                f"The nearest is at {clock[nearest]:.10g}."
            )
        return nearest


def read_prompts(path: Path, instances: Sequence[str]) -> PromptFile:
    problems = Problems(path)
    table = read_table(path, ["instance", "x", "y"], ["time_s", "frame", "kind", "x2", "y2"], problems)
    clocks = [name for name in ("time_s", "frame") if name in table.header]
    if len(clocks) != 1:
        problems.add(table.header_line, "there must be one column time_s or one column frame, not both.")
        problems.raise_if_any()
    if "kind" not in table.header:
        # Under a misnamed column, negative points would be read as positive ones.
        for column in set(table.header) - {"instance"}:
            values = {row.text(column).casefold() for row in table.rows}
            if values & set(KINDS) or ("label" in column.casefold() and "0" in values):
                problems.add(
                    table.header_line,
                    f"the column {column!r} seems to hold kinds. Call it kind, and write point or negative.",
                )
    marks = set()
    for row in table.rows:
        try:
            marks.add(_mark(row, clocks[0], instances))
        except ValueError as problem:
            problems.add(row.line, problem)
    positions = [value for mark in marks for value in mark.position]
    if positions and all(0 <= value <= 1 for value in positions) and any(value % 1 for value in positions):
        problems.add(table.header_line, "x and y look like fractions of the picture. Give them in pixels.")
    problems.raise_if_any()
    return PromptFile(path, clocks[0], tuple(sorted(marks)))


def _mark(row: Row, clock: str, instances: Sequence[str]) -> Mark:
    when = row.count(clock) if clock == "frame" else row.number(clock)
    if when < 0:
        raise ValueError(f"time_s = {when:g} lies before the recording.")
    instance = choose("instance", row.text("instance"), instances)
    kind = choose("kind", row.text("kind") or "point", KINDS)
    if kind in ("point", "negative") and (row.text("x2") or row.text("y2")):
        raise ValueError("x2 and y2 belong to a box. Set kind to box, or leave them empty.")
    position = tuple(row.number(column) for column in _COLUMNS[kind])
    if kind == "box":
        (left, right), (top, bottom) = sorted(position[0::2]), sorted(position[1::2])
        if left == right or top == bottom:
            raise ValueError("the box has no area.")
        position = (left, top, right, bottom)
    return Mark(when, instance, kind, position, row.line)


def _check_inside(mark: Mark, size: Size) -> None:
    for column, value in zip(_COLUMNS[mark.kind], mark.position, strict=True):
        if not 0 <= value <= (size.width if column.startswith("x") else size.height):
            raise ValueError(f"{column} = {value:g} lies outside the {size.width}×{size.height} picture.")


def _check_prompts(marks: Sequence[Mark], pictures: Sequence[int], problems: Problems) -> None:
    prompts: dict[tuple[int, str], list[Mark]] = defaultdict(list)
    for picture, mark in zip(pictures, marks, strict=True):
        prompts[picture, mark.instance].append(mark)
    tracked: set[str] = set()
    for (_, instance), prompt in sorted(prompts.items()):
        kinds = [mark.kind for mark in prompt]
        line = max(mark.line for mark in prompt)
        if kinds.count("box") > 1:
            problems.add(line, f"{instance} has two boxes on one picture. Keep one.")
        if "gone" in kinds and set(kinds) != {"gone"}:
            problems.add(line, f"{instance} is both gone and pointed at on one picture.")
        if set(kinds) == {"negative"} and instance not in tracked:
            problems.add(line, f"{instance} is not being tracked here, so it needs a point or a box as well.")
        if "gone" in kinds:
            tracked.discard(instance)
        else:
            tracked.add(instance)
