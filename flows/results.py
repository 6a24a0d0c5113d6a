"""Brings the results that an experiment needs up to date, and opens them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import xarray as xr

from surgtwin.flows.launch import run
from surgtwin.flows.plan import Plan, State
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.contract import StepId
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.store import Store

_MOST_REASONS = 10


@dataclass(frozen=True)
class ResultSet:
    """Holds the current results of some stages for a set of videos, and why any video lacks them."""

    store: Store
    addresses: dict[str, dict[str, Address]]
    """By video and stage, for the videos that have all the stages."""
    plan: Plan

    @classmethod
    def compute(cls, study: StudyFolder, stages: Sequence[str], videos: Sequence[str]) -> Self:
        """Bring `stages` up to date for `videos`, and return the results of the videos that have them all."""
        plan = run(study, stages, videos, on_demand=True)
        addresses = {}
        for video in videos:
            steps = [plan.steps[StepId(stage, video)] for stage in stages]
            if all(step.is_readable(study.store) for step in steps):
                addresses[video] = {step.id.stage: step.job.recipe.address for step in steps if step.job}
        return cls(study.store, addresses, plan)

    @property
    def reasons(self) -> list[str]:
        """Return sentences that say why the other videos lack their results."""
        return _reasons(self.plan)

    @property
    def failed(self) -> bool:
        """Return whether any step has failed."""
        return bool(self.plan.having(State.FAILED))

    @property
    def stand_in(self) -> str | None:
        """Return the notice of a stand-in model that any of the results rests on, or None."""
        return next((step.stand_in for step in self.plan.steps.values() if step.stand_in), None)

    def require_complete(self, purpose: str) -> Self:
        """Return this set, or raise with `purpose` and the reasons if any video lacks its results."""
        if self.reasons:
            raise InputError("\n".join([purpose, *self.reasons]))
        return self

    def content(self, video: str) -> str:
        """Return a video's content ID."""
        return next(iter(self.addresses[video].values())).content

    def paths(self, stage: str) -> dict[str, str]:
        """Return where each video's result of a stage lies in the store."""
        return {video: stages[stage].path for video, stages in self.addresses.items()}

    def keys(self, video: str) -> list[str]:
        """Return the keys of a video's results, one for each stage."""
        return [address.key for address in self.addresses[video].values()]

    def open(self, video: str) -> dict[str, xr.Dataset]:
        """Open a video's results, and return them by stage."""
        return {
            stage: self.plan.steps[StepId(stage, video)].open(self.store) for stage in self.addresses[video]
        }

    def inputs_of(self, need: StepId) -> dict[str, xr.Dataset]:
        """Open the results that a current step was computed from, and return them by name."""
        job = self.plan.steps[need].job
        assert job
        return job.open_inputs(self.store)


def _reasons(plan: Plan) -> list[str]:
    """Return why steps are not current, naming the first causes only."""
    stuck = [step for step in plan.steps.values() if step.state != State.CURRENT and not step.is_evicted]
    first: dict[tuple[str | None, str], str] = {}
    for step in stuck:
        first.setdefault((step.id.video, step.reason), f"{step} is {step.state}. {step.reason}")
    reasons = list(first.values())
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"... and {len(reasons) - _MOST_REASONS} more."]
    return reasons
