"""`prompts/NAME.csv`: where and when the user pointed at each instance."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.tables.reader import Row, Table, read_table
from surgtwin.inputs.tables.times import TimeFormat, ambiguity, readings
from surgtwin.inputs.text import Problems, choose
from surgtwin.inputs.video.source import Size, Source, Timeline
from surgtwin.storage_schema.keys import fingerprint

AXES = ("x", "y", "x2", "y2")
KINDS = {"box": AXES, "point": AXES[:2], "negative": AXES[:2], "mask": (), "gone": (), "auto": ()}
"""With the columns that give each its position."""
CLOCKS = ("time_s", "frame")
_COLUMNS = (*CLOCKS, "instance", "kind", *AXES, "mask")
_NEAREST_PICTURE_S = 0.5


@dataclass(frozen=True, order=True, slots=True)
class Mark:
    """Holds one row of a prompts file. The marks of one instance on one picture form a prompt."""

    when: float
    instance: str
    """Empty in an `auto` that hands all instances to the prompter."""
    kind: str
    position: tuple[float, ...] = ()
    """In source pixels: x, y for a point; left, top, right, bottom for a box."""
    mask: RunLength | None = None
    line: int = field(default=0, compare=False)
    """In the file that it was read from; 0 for a new mark."""


class AlternativeTimeFormat(NamedTuple):
    """Holds another way to read a file's times.

    They are ambiguous unless the recording is too short for it.
    """

    last_s: float
    """The latest time by that reading."""
    line: int
    problem: str


@dataclass(frozen=True)
class PromptFile:
    """Holds the marks of one prompts file."""

    path: Path
    clock: str
    """What `Mark.when` counts: `time_s` or `frame`."""
    marks: tuple[Mark, ...]
    """Sorted and without repeats, so that the order of the rows does not matter."""
    rivals: tuple[AlternativeTimeFormat, ...] = ()

    @property
    def hands_over(self) -> bool:
        """Return whether an `auto` row hands any instance over to the prompter."""
        return any(mark.kind == "auto" for mark in self.marks)

    @property
    def by_user(self) -> bool:
        """Return whether the file says more than that the prompter is to take over."""
        return any(mark.kind != "auto" for mark in self.marks)

    def place(self, timeline: Timeline, size: Size, problems: Problems | None = None) -> list[int]:
        """Return the position in `timeline` of each mark's picture. Raise unless every prompt is valid."""
        problems = problems or Problems(self.path)
        if rival := self._fitting_rival(timeline):
            problems.add(rival.line, rival.problem)
        for mark, problem in self.faults(timeline, size, alone=bool(problems.count)):
            problems.add(mark.line, problem)
        problems.raise_if_any()
        return [picture_at(timeline, self.clock, mark.when) for mark in self.marks]

    def check_times(self, timeline: Timeline) -> None:
        """Raise if the file's times can be read in two ways that both fit the recording."""
        if rival := self._fitting_rival(timeline):
            (problems := Problems(self.path)).add(rival.line, rival.problem)
            problems.raise_if_any()

    def faults(self, timeline: Timeline, size: Size, *, alone: bool = False) -> list[tuple[Mark, str]]:
        """Return each mark that cannot be tracked, with a sentence that says why.

        Marks are compared with each other only if each is valid, and not if they are judged `alone`.
        """
        faults, pictures = [], []
        for mark in self.marks:
            if outside := _outside(mark, size):
                faults.append((mark, outside))
            try:
                pictures.append(picture_at(timeline, self.clock, mark.when))
            except ValueError as problem:
                faults.append((mark, str(problem)))
        return faults if faults or alone else list(_conflicts(self.marks, pictures))

    def _fitting_rival(self, timeline: Timeline) -> AlternativeTimeFormat | None:
        end_s = timeline.time_s[-1] + _NEAREST_PICTURE_S
        return next((each for each in self.rivals if each.last_s <= end_s), None)


def picture_at(timeline: Timeline, clock: str, when: float) -> int:
    """Return the position in `timeline` of the picture at a time or a frame number.

    Raise ValueError if there is none. A time may be off by half a second.
    """
    ticks, reach = (timeline.time_s, _NEAREST_PICTURE_S) if clock == "time_s" else (timeline.number, 0)
    before = max(0, int(np.searchsorted(ticks, when)) - 1)
    nearest = before + int(np.abs(ticks[before : before + 2] - when).argmin())
    if abs(ticks[nearest] - when) > reach:
        raise ValueError(
            f"the recording has no picture at {clock} = {when:.10g}. The nearest is at {ticks[nearest]:.10g}."
        )
    return nearest


def read_prompt_table(path: Path, problems: Problems) -> Table:
    """Read a prompts file's rows as text."""
    return read_table(path, ["instance", "x", "y"], _COLUMNS, problems)


def read_prompts(
    path: Path, instances: Sequence[str], source: Callable[[], Source] | None = None
) -> PromptFile:
    """Read a prompts file, or raise one error that lists its problems.

    The `source` is opened only for a faulty file, so that one message lists its other faults too.
    """
    problems = Problems(path)
    table = read_prompt_table(path, problems)
    clocks = [name for name in CLOCKS if name in table.header]
    if len(clocks) != 1:
        problems.add(table.header_line, "there must be one column time_s or one column frame, not both.")
        problems.raise_if_any()
    if "kind" not in table.header:
        # Under a misnamed column, negative points would be read as positive ones.
        for column in set(table.header) - {"instance"}:
            values = {row.text(column).casefold() for row in table.rows}
            if values & {"box", "point", "negative", "gone"} or (
                "label" in column.casefold() and "0" in values
            ):
                problems.add(
                    table.header_line,
                    f"the column {column!r} seems to hold kinds. Call it kind, and write point or negative.",
                )
    reading, *others = readings(table.rows, ["time_s"])
    marks = set()
    for row in table.rows:
        try:
            marks.add(_mark(row, clocks[0], reading, instances))
        except ValueError as problem:
            problems.add(row.line, problem)
    positions = [value for mark in marks for value in mark.position]
    if positions and all(0 <= value <= 1 for value in positions) and any(value % 1 for value in positions):
        problems.add(table.header_line, "x and y look like fractions of the picture. Give them in pixels.")
    rivals = () if problems.count or clocks == ["frame"] else tuple(_rivals(table.rows, reading, others))
    file = PromptFile(path, clocks[0], tuple(sorted(marks)), rivals)
    if problems.count and source:
        with suppress(InputError):
            recording = source()
            file.place(recording.timeline, recording.size, problems)
    problems.raise_if_any()
    return file


def _rivals(
    rows: Sequence[Row], reading: TimeFormat, others: Sequence[TimeFormat]
) -> Iterator[AlternativeTimeFormat]:
    for other in others:
        if doubt := ambiguity(rows, ["time_s"], reading, other):
            yield AlternativeTimeFormat(max(other.seconds(row, "time_s") for row in rows), *doubt)


def _mark(row: Row, clock: str, reading: TimeFormat, instances: Sequence[str]) -> Mark:
    when = row.count(clock) if clock == "frame" else reading.seconds(row, clock)
    if when < 0:
        raise ValueError(f"time_s = {when:g} lies before the recording.")
    kind = choose("kind", row.text("kind") or "point", KINDS)
    is_all = kind == "auto" and not row.text("instance")
    instance = "" if is_all else choose("instance", row.text("instance"), instances)
    if kind in ("point", "negative") and (row.text("x2") or row.text("y2")):
        raise ValueError("x2 and y2 belong to a box. Set kind to box, or leave them empty.")
    position = tuple(row.number(column) for column in KINDS[kind])
    if kind == "box":
        (left, right), (top, bottom) = sorted(position[0::2]), sorted(position[1::2])
        if left == right or top == bottom:
            raise ValueError("the box has no area.")
        position = (left, top, right, bottom)
    mask = RunLength.parse(row.text("mask")) if kind == "mask" else None
    if mask and not mask.area:
        raise ValueError("the mask is empty. To end a track, set kind to gone.")
    return Mark(when, instance, kind, position, mask, row.line)


def _outside(mark: Mark, size: Size) -> str | None:
    """Return a sentence that says how a mark misses the picture, if it does."""
    if mark.mask and mark.mask.size != size:
        return "the mask is {}×{}, but the picture is {}×{}.".format(*mark.mask.size, *size)
    for column, value in zip(KINDS[mark.kind], mark.position, strict=True):
        if not 0 <= value <= (size.width if column.startswith("x") else size.height):
            return f"{column} = {value:g} lies outside the {size.width}×{size.height} picture."
    return None


def _conflicts(marks: Sequence[Mark], pictures: Sequence[int]) -> Iterator[tuple[Mark, str]]:
    prompts: dict[tuple[int, str], list[Mark]] = defaultdict(list)
    for picture, mark in zip(pictures, marks, strict=True):
        prompts[picture, mark.instance].append(mark)
    tracked, handed_over = set[str](), set[str]()
    for (_, instance), prompt in sorted(prompts.items()):
        kinds = [mark.kind for mark in prompt if mark.kind != "auto"]
        if len(kinds) < len(prompt):
            handed_over.add(instance)
        last = max(prompt, key=lambda mark: mark.line)
        for kind in ("box", "mask"):
            if kinds.count(kind) > 1:
                yield last, f"{instance} has more than one {kind} on one picture. Keep one."
        if "gone" in kinds and set(kinds) != {"gone"}:
            yield last, f"{instance} is both gone and pointed at on one picture."
        if set(kinds) == {"negative"} and instance not in tracked and not handed_over & {instance, ""}:
            yield last, f"{instance} is not being tracked here, so it needs a point or a box as well."
        if "gone" in kinds:
            tracked.discard(instance)
        elif kinds:
            tracked.add(instance)


def prompts_digest(file: PromptFile) -> str:
    """Digest what a prompts file says, whatever the order of its rows and its remarks."""
    marks = [(m.when, m.instance, m.kind, m.position, str(m.mask or "")) for m in file.marks]
    return fingerprint([file.clock, marks, *(rival.last_s for rival in file.rivals)])
