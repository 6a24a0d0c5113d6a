"""A video's phase labels and its prediction, as the page receives them; and the labels that it sends back."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from surgtwin.drawing import phase_colours
from surgtwin.flows.plan import State
from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.inputs.labels.edits import LabelRevision, Stretch
from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain, shown
from surgtwin.inputs.versions import ChangedMeanwhile
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.surgx.reasons import NO_REASON
from surgtwin.methods.time_series import lasts_s, segments
from surgtwin.review.session import ReviewSession
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.base.probe import ProbeChoice


def phases_for_page(study: StudyFolder) -> list[dict[str, str]]:
    """Return the title and the colour of each of the study's phases."""
    phases = study.settings.procedure.phases
    titles = zip(map(phase_title, phases), phase_colours(len(phases)), strict=True)
    return [{"title": title, "colour": colour} for title, colour in titles]


def labels_for_page(session: ReviewSession) -> dict[str, Any]:
    """Return a video's `stretches` and their `version`; or else the `problem` that its labels have."""
    try:
        revision = LabelRevision.read(session.study, session.name, session.sampler.timeline)
    except InputError as error:
        return {"stretches": [Stretch(0, UNLABELLED)], "version": "", "problem": str(error)}
    return {"stretches": revision.stretches, "version": revision.version, "problem": ""}


def save_labels(
    study: StudyFolder, session: ReviewSession, stretches: Sequence[Stretch], version: str
) -> dict[str, str]:
    """Write `stretches` as the video's phase labels. Raise unless those are still at `version`."""
    revision = LabelRevision.read(study, session.name, session.sampler.timeline)
    if revision.version != version:
        raise ChangedMeanwhile(study.labels_file(session.name))
    rows, known = [session.checked(each.row) for each in stretches], len(study.settings.procedure.phases)
    are_known = all(UNLABELLED <= each.phase < known for each in stretches)
    if rows[:1] != [0] or any(a >= b for a, b in pairwise(rows)) or not are_known:
        raise InputError("These labels do not fit the video or [procedure] phases. Load the page again.")
    time_s = session.sampler.source.timeline.time_s
    saved = revision.save(stretches, float(time_s[-1] + lasts_s(time_s)[-1]))
    kept = f" The file as it was is kept as labels/{shown(saved.kept)}." if saved.kept else ""
    return {"version": saved.version, "message": f"Saved {shown(saved.path)}.{kept}"}


def decoded_phases(study: StudyFolder, result: Any) -> np.ndarray | None:
    """Return (frames,) the clean phases in a result of the `phase` stage, unless it has other phases."""
    if list(map(plain, np.asarray(result["phase"]))) != list(map(plain, study.settings.procedure.phases)):
        return None
    course = PredictedCourse.stored(result)
    return course.segments.phase_at(course.time_s)


def gives_reasons(context: Context) -> bool:
    """Say whether the model's neurons can be given concepts of the twin, of which reasons are made."""
    with suppress(InputError, Waiting):
        return ProbeChoice.of(context).has_twin_concepts
    return False


def prediction_for_page(session: ReviewSession, before: np.ndarray | None) -> dict[str, Any]:
    """Return what the model says of a video, with its doubt and its reasons; or `why` it says nothing.

    `before` is the (frames,) prediction that the last retraining has replaced.
    """
    step, result = session.plan.steps[StepId("phase", session.name)], session.results.get("phase")
    about = {"can_run": step.state in (State.MISSING, State.STALE), "why": step.reason}
    if result is None or (phase := decoded_phases(session.study, result)) is None:
        return about | {"stretches": None}
    course, explanation = PredictedCourse.stored(result), session.results.get("explanation", xr.Dataset())
    probability = course.shown_probability[np.arange(len(phase)), phase]
    # An online model's reason is for its answer at the time, which decoding may have overruled.
    reasons = None
    if "reason" in explanation and "masks" in session.results:
        reasons = [each or NO_REASON for each in explanation["reason"].to_numpy().tolist()]
    awaits_reasons = reasons is None and "masks" in session.results and gives_reasons(session.context)
    return about | {
        "can_run": about["can_run"] or awaits_reasons,
        "model": result.attrs.get("model", ""),
        "stretches": _stretches(phase),
        "before": None if before is None or len(before) != len(phase) else _stretches(before),
        "probability": None if course.margin_s is None else probability.astype(float).round(3).tolist(),
        "reasons": reasons,
        "is_stale": step.state != State.CURRENT,
        "unlike_training": result.attrs.get("unlike_training", ""),
        "stand_in": step.stand_in or "",
    }


def _stretches(phase: np.ndarray) -> list[Stretch]:
    return [Stretch(int(row), int(phase[row])) for row in segments(phase)[:-1]]
