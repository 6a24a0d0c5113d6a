"""Whether the results that an index lists are still those of the study's files and settings."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from surgtwin.flows.changes import what_changed
from surgtwin.flows.plan import Step, make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import stage_names, step_id
from surgtwin.storage_schema.keys import STUDY, Address

Index = Mapping[str, Address]


@dataclass(frozen=True)
class Staleness:
    """Says which listed results are out of date. A video whose recording is not there is not judged."""

    replaced: set[str] = field(default_factory=set)
    """The videos whose file is now another recording."""
    reasons: dict[str, dict[str, str]] = field(default_factory=dict)
    """By video and stage, for the stale results of the others."""


def find_stale(study: StudyFolder, indexes: Mapping[str, Index]) -> Staleness:
    """Compare some videos' indexes with what a run would list now. It runs and downloads nothing."""
    context, videos = Context(study), set(study.videos)
    there = [video for video in indexes if video in videos and _is_there(study, video)]
    found = Staleness({video for video in there if _is_replaced(context, video, indexes[video])})
    judged = [video for video in there if video not in found.replaced]
    if stages := [
        name for name in stage_names(study.settings) if any(name in indexes[video] for video in judged)
    ]:
        steps = make_plan(study, stages, judged, runs_code=False, checks_files=False).steps
        for video in judged:
            needs = {name: step_id(name, video) for name in stages}
            reasons = {
                name: _why_stale(study, steps[need], indexes[video])
                for name, need in needs.items()
                if name in indexes[video]
            }
            if any(reasons.values()):
                found.reasons[video] = {name: reason for name, reason in reasons.items() if reason}
    return found


def _is_there(study: StudyFolder, video: str) -> bool:
    """Return whether a video's recording is there. A link into a share that is not mounted is not."""
    with suppress(InputError):
        return bool(study.changed_s(video))
    return False


def _is_replaced(context: Context, video: str, index: Index) -> bool:
    with suppress(InputError):  # The frames stage says why it cannot be read.
        return not {address.content for address in index.values()} <= {context.content(video), STUDY}
    return False


def _why_stale(study: StudyFolder, step: Step, index: Index) -> str:
    listed = index.get(step.id.stage)
    if step.job:
        old = study.store.recipe(listed) if listed and listed != step.address else None
        return what_changed(old, step.job.recipe) if old else ""
    if step.id.video is None:  # A probe video may be on a share that is not mounted.
        return ""
    if step.upstream:
        return next(filter(None, (_why_stale(study, each, index) for each in step.upstream)), "")
    return step.reason
