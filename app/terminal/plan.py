"""A plan as people and scripts read it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal
from rich.text import Text

from surgtwin.flows.estimate import WorkEstimate
from surgtwin.flows.plan import NOT_YET, Plan, State, short_id
from surgtwin.inputs.video.passed_over import PassedOver
from surgtwin.stages.base.registry import STAGES
from surgtwin.terminal import console

_COLOURS = {
    State.CURRENT: "green",
    State.MISSING: "dim",
    State.STALE: "yellow",
    State.WAITING: "cyan",
    State.FAILED: "bold red",
}
_MOST_NAMES = 5
_MOST_FILES = 20


def status_json(plan: Plan, videos: Sequence[str]) -> dict[str, Any]:
    """Return each stage's state and reason, by video. A study-wide stage is listed under every video."""
    return {
        "videos": {
            video: {
                step.id.stage: {"state": step.state, "reason": step.reason} for step in plan.of_video(video)
            }
            for video in videos
        }
    }


def print_status(plan: Plan, videos: Sequence[str], *, with_ids: bool = False) -> None:
    """Print a table with the state of each stage of each video, and then the summary."""
    failed = {step.id.stage for step in plan.having(State.FAILED)}
    shown = [name for name in plan.stages if name in failed or not (name in STAGES and STAGES[name].is_minor)]
    # Rich takes seconds to lay out a table of thousands of rows.
    width = max(map(cell_len, ["video", *videos]))
    columns = {stage: max(len(stage), len(State.CURRENT)) for stage in shown}

    def line(name: str, cells: Iterable[str], content: str) -> str:
        return " ".join([*[content.ljust(12)] * with_ids, set_cell_size(name, width), *cells]).rstrip()

    lines = [line("video", (stage.ljust(size) for stage, size in columns.items()), "id")]
    for video in videos:
        steps = [step for step in plan.of_video(video) if step.id.stage in columns]
        cells = (_coloured(step.state, columns[step.id.stage]) for step in steps)
        lines.append(line(video, cells, short_id(steps[0].address.content) if steps[0].job else ""))
    print(*lines, sep="\n")
    console.print()
    print_summary(plan)


def print_summary(plan: Plan) -> None:
    """Print each reason once, with the steps that it applies to, failures last; then each state's count."""
    for state in State:
        stages: dict[tuple[str | None, str], list[str]] = defaultdict(list)
        for step in plan.having(state):
            if step.reason not in ("", NOT_YET):
                stages[step.id.video, step.reason].append(step.id.stage)
        # Videos whose reasons differ only by their own name share a line.
        lines: dict[tuple[str, str], dict[str | None, str]] = defaultdict(dict)
        for (video, reason), names in stages.items():
            lines[", ".join(names), reason.replace(f"/{video}.", "/NAME.")][video] = reason
        for (what, shared), reasons in lines.items():
            videos = [video for video in reasons if video]
            if len(videos) > _MOST_NAMES:
                videos[_MOST_NAMES:] = [f"and {len(videos) - _MOST_NAMES} more"]
            where = f" of {', '.join(videos)}" if videos else ""
            why = shared if len(reasons) > 1 else next(iter(reasons.values()))
            console.print(Text.assemble((state, _COLOURS[state]), f" {what}{where}: {why}"), soft_wrap=True)
    counts = Counter(step.state for step in plan.steps.values())
    totals = ", ".join(f"{counts[state]} {state}" for state in State if counts[state])
    console.print(totals or "There are no recordings in videos/ yet. Copy or link some there.")


def print_remarks(joined: Mapping[str, Sequence[str]], models: Mapping[str, Mapping[str, str]]) -> None:
    """Say which files were joined, and which models are not as they would be trained today."""
    for video, parts in joined.items():
        console.print(f"{video} is joined from {', '.join(parts)}.", soft_wrap=True)
    for name, model in models.items():
        if (state := State(model["state"])) != State.CURRENT:
            advice = " It still works; `surgtwin train` brings it up to date." * (state == State.STALE)
            line = Text.assemble((state, _COLOURS[state]), f" model {name}: {model['reason']}{advice}")
            console.print(line, soft_wrap=True)


def print_passed_over(files: Sequence[PassedOver]) -> None:
    """Name the large files among the videos that are not read."""
    for file, size, reason in files[:_MOST_FILES]:
        console.print(
            Text.assemble(("passed over", "yellow"), f" {file} ({decimal(size)}): {reason}"), soft_wrap=True
        )
    if rest := files[_MOST_FILES:]:
        console.print(f"... and {len(rest):,} more such files, which `status --json` lists.")


def print_estimate(estimate: WorkEstimate | None) -> None:
    """Print the time and the disk space that the remaining work needs, if there is an estimate."""
    if estimate is None:
        return
    minutes = math.ceil(estimate.seconds / 60)
    time = f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} h"
    pace = (
        "this study's earlier pace" if estimate.measured else "the pace of two CPU cores and three instances"
    )
    console.print(f"To do: about {time} for one worker at {pace}.", soft_wrap=True)
    disk = f"It needs about {decimal(estimate.bytes)} of disk, and {decimal(estimate.free_bytes)} are free."
    console.print(disk, style="bold red" if estimate.bytes > estimate.free_bytes else None)


@cache
def _coloured(state: State, width: int) -> str:
    with console.capture() as captured:
        console.print(state, style=_COLOURS[state], end="")
    return captured.get() + " " * (width - len(state))
