"""What a run did, as Markdown for Prefect's UI. It has content IDs, and never a name or a message."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from surgtwin.flows.plan import Plan, State, Step
from surgtwin.flows.scheduling.dispatch import RunOutcome

_MOST_ROWS = 100


@dataclass(frozen=True)
class RunSummary:
    """Describes what a run did, for Prefect's log and UI."""

    plan: Plan
    outcome: RunOutcome
    resting: Sequence[Step]
    unused_files: int

    @property
    def headline(self) -> str:
        """Return one line with the counts of steps done and failed, or why the run stopped early."""
        outcome = self.outcome
        if outcome.stopped:
            return f"Stopped early: {outcome.stopped.cause}."
        counts = {
            "Stages done": len(outcome.done),
            "Failed now": len(outcome.failed),
            "Failed earlier, or with faulty files": len(self._untried(State.FAILED)),
            "Prompt or label files of no video": self.unused_files,
        }
        idle = [] if outcome.done or outcome.failed else ["Nothing to do."]
        return " ".join([*idle, *(f"{what}: {count}." for what, count in counts.items() if count)])

    def markdown(self) -> str:
        """Return the headline, a table of counts for each stage and a list of the failures, as Markdown."""
        outcome = self.outcome
        columns = {
            "Done now": outcome.done,
            "Current before": self._untried(State.CURRENT),
            "Failed": [*outcome.failed, *self._untried(State.FAILED)],
            "Waiting": [*outcome.skipped, *self._untried(State.WAITING)],
        }
        counts = [Counter(step.id.stage for step in steps) for steps in columns.values()]
        rows = [
            [stage, *(str(each[stage]) for each in counts)]
            for stage in self.plan.stages
            if any(each[stage] for each in counts)
        ]
        table = [["Stage", *columns], ["---"] * (len(columns) + 1), *rows]
        failures = [
            *(f"- `{step.title}`: {failure.cause}." for step, failure in outcome.failed.items()),
            *(f"- `{step.title}` failed earlier, and was not tried this time." for step in self.resting),
        ]
        parts = [
            f"## {self.headline}",
            "\n".join(f"| {' | '.join(row)} |" for row in table),
            "\n".join(failures[:_MOST_ROWS]),
            "`surgtwin status STUDY --ids` gives the videos' names, and all the reasons.",
        ]
        return "\n\n".join(filter(None, parts))

    def _untried(self, state: State) -> list[Step]:
        tried = {*self.outcome.done, *self.outcome.failed, *self.outcome.skipped}
        return [step for step in self.plan.having(state) if step not in tried]
