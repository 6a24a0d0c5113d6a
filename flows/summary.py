"""What a run did, as Markdown for Prefect's UI. It has content IDs, and never a name or a message."""

from collections import Counter
from collections.abc import Sequence

from surgtwin.flows.dispatch import Outcome
from surgtwin.flows.plan import Plan, State, Step
from surgtwin.stages.graph import STAGES

_MOST_ROWS = 100


def summary(plan: Plan, outcome: Outcome, resting: Sequence[Step]) -> str:
    tried = {*outcome.done, *outcome.failed, *outcome.skipped}
    untried = [step for step in plan.steps.values() if step not in tried]
    columns = {
        "Done now": outcome.done,
        "Current before": [step for step in untried if step.computed],
        "Failed": [*outcome.failed, *(step for step in untried if step.state == State.FAILED)],
        "Waiting": [*outcome.skipped, *(step for step in untried if step.state == State.WAITING)],
    }
    counts = {title: Counter(step.need.stage for step in steps) for title, steps in columns.items()}
    stages = [stage for stage in STAGES if any(each[stage] for each in counts.values())]
    failures = [
        *(f"- `{step.title}`: {failure.cause}." for step, failure in outcome.failed.items()),
        *(f"- `{step.title}` failed earlier, and was not tried this time." for step in resting),
    ]
    lines = [
        f"## {headline(outcome)}",
        "",
        "| " + " | ".join(["Stage", *columns]) + " |",
        "|---" * (len(columns) + 1) + "|",
        *(
            "| " + " | ".join([stage, *(str(each[stage]) for each in counts.values())]) + " |"
            for stage in stages
        ),
        "",
        *failures[:_MOST_ROWS],
        "",
        "`surgtwin status STUDY --ids` gives the videos' names, and all the reasons.",
    ]
    return "\n".join(lines)


def headline(outcome: Outcome) -> str:
    if outcome.stopped:
        return f"Stopped early: {outcome.stopped.cause}"
    if not outcome.done and not outcome.failed:
        return "Nothing to do"
    videos = len({step.need.video for step in outcome.done} - {None})
    return f"Stages done: {len(outcome.done)}, of videos: {videos}. Failed: {len(outcome.failed)}"
