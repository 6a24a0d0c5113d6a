"""Shows long work: bars on a terminal or in a notebook, and plain lines in a log."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Table
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""Prints names and messages as they are."""

AWAITS_UPKEEP = "Waiting for `gc` or `forget` to finish."

_LINE_EVERY_S = 10
_NOTEBOOK_EVERY_S = 0.5


@dataclass
class _Work:
    bar: TaskID
    began: float
    last_line: float
    first_report: tuple[float, int] | None = None


class ProgressDisplay:
    """Shows the progress of named pieces of work. `log` also gets every line."""

    def __init__(
        self, pieces: int, log: Callable[[str], None] = lambda line: None, *, quiet: bool = False
    ) -> None:
        self._console = Console(quiet=True) if quiet else console
        self._pieces, self._finished, self._log = pieces, 0, log
        self._work: dict[str, _Work] = {}
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[left]}", markup=False),
            console=self._console,
            transient=True,
            disable=self._console.is_jupyter or not self._console.is_terminal,
        )
        self._cell = _NotebookOutput(self._bars) if console.is_jupyter and not quiet else None

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bars.stop()
        if self._cell:
            self._cell.draw(at_once=True)

    def start(self, name: str) -> None:
        """Add a bar for a piece of work, in place of any earlier one of that name."""
        if earlier := self._work.get(name):
            self._bars.remove_task(earlier.bar)
        now = time.monotonic()
        self._work[name] = _Work(self._bars.add_task(name, total=None, left=""), now, now)

    def advance(self, name: str, done: int, total: int) -> None:
        """Show that a piece of work has reached `done` of `total`, with the time that is left."""
        if (work := self._work.get(name)) is None:
            return
        now = time.monotonic()
        if done and not work.first_report:
            self.say(f"{name} resumes at {done}/{total}")
        # Resumed work starts part-way, so the rate is taken from the first report on.
        since, first = work.first_report = work.first_report or (now, done)
        left = f"{done}/{total}"
        if done > first:
            left += f", {_clock((now - since) * (total - done) / (done - first))} left"
        self._bars.update(work.bar, completed=done, total=total, left=left)
        if self._cell:
            self._cell.draw()
        if now - work.last_line >= _LINE_EVERY_S and first < done < total:
            work.last_line = now
            self._log(f"{name} {left}")
            if not (self._console.is_terminal or self._cell):
                self._console.print(f"{name} {left}")

    def finish(self, name: str, outcome: str) -> None:
        """Remove the bar of a piece of work, and report how it ended."""
        self._finished += 1
        if work := self._work.pop(name, None):
            self._bars.remove_task(work.bar)
            outcome += f" after {_clock(time.monotonic() - work.began)}"
        line = f"[{self._finished}/{self._pieces}] {name} {outcome}"
        if self._cell:  # A line for each of thousands of steps would bury the notebook.
            self._log(line)
            self._cell.last_line = line
            self._cell.draw(at_once=True)
        else:
            self.say(line)

    def say(self, line: str) -> None:
        """Print a line, and pass it to `log`."""
        self._log(line)
        self._console.print(line)


class _NotebookOutput:
    """Redraws the bars in one output of a notebook's cell. Rich's own live display would need ipywidgets."""

    def __init__(self, bars: Progress) -> None:
        self._bars, self._drawn, self.last_line = bars, 0.0, ""
        self._handle: Any = import_module("IPython.display").display(Text(), display_id=True)

    def draw(self, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._drawn > _NOTEBOOK_EVERY_S:
            self._drawn = time.monotonic()
            table = Table.grid()
            table.add_row(Text(self.last_line))
            table.add_row(self._bars.get_renderable())
            self._handle.update(table)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
