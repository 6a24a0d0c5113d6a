"""A video's prompts, as the page receives them and sends them back."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.prompts.edits import PromptRevision
from surgtwin.inputs.prompts.file import KINDS, Mark, picture_at
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import choose, shown
from surgtwin.inputs.versions import ChangedMeanwhile
from surgtwin.review.session import ReviewSession


class PageMark(BaseModel):
    """Holds one row of a prompt file, as the review page sends and receives it."""

    row: Annotated[int, Field(ge=0)]
    """The frame that it is on, or the first that it affects."""
    instance: str
    kind: str
    position: tuple[FiniteFloat, ...] = ()
    mask: str = ""
    when: FiniteFloat | None = None
    """As the file has it; None for a new one."""
    is_between: bool = False
    problem: str = ""
    """Why it cannot be tracked."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.position) != len(KINDS[choose("kind", self.kind, KINDS)]) or self.kind not in KINDS:
            raise ValueError(f"a {self.kind} has another number of coordinates.")
        if bool(self.mask and RunLength.parse(self.mask).area) != (self.kind == "mask"):
            raise ValueError("a mask, and only a mask, has pixels.")
        if self.kind == "box" and not np.less(self.position[:2], self.position[2:]).all():
            raise ValueError("the box has no area.")
        return self

    def as_mark(self, instances: Sequence[str], when: float = 0) -> Mark:
        """Return it as a mark of the prompt file. `when` places a new one in time."""
        if self.instance not in instances and (self.instance, self.kind) != ("", "auto"):
            raise InputError(f"{self.instance!r} is not one of [procedure] instances. Load the page again.")
        mask = RunLength.parse(self.mask) if self.mask else None
        return Mark(when if self.when is None else self.when, self.instance, self.kind, self.position, mask)


def prompts_for_page(session: ReviewSession) -> dict[str, Any]:
    """Return a video's `marks` and their `version`; or else the `problem` that its prompts file has.

    A mark that does not fit the recording is among them, so that it can be mended in the page.
    """
    source, samples = session.sampler.source, session.sampler.samples
    try:
        revision = PromptRevision.read(session.study, session.name)
        revision.file.check_times(source.timeline)
    except InputError as error:
        return {"marks": [], "version": "", "problem": str(error)}
    faults, marks = dict(revision.file.faults(source.timeline, source.size)), []
    for mark in revision.file.marks:
        clock = source.timeline.time_s if revision.file.clock == "time_s" else source.timeline.number
        picture = int(np.searchsorted(clock, mark.when))
        with suppress(ValueError):  # It is among the faults.
            picture = picture_at(source.timeline, revision.file.clock, mark.when)
        row = min(int(np.searchsorted(samples, picture)), len(samples) - 1)
        place = {"row": row, "when": mark.when, "is_between": bool(samples[row] != picture)}
        shape = {"kind": mark.kind, "position": mark.position, "mask": str(mark.mask or "")}
        marks.append(place | shape | {"instance": mark.instance, "problem": faults.get(mark, "")})
    return {"marks": marks, "version": revision.version, "problem": ""}


def save_prompts(
    study: StudyFolder, session: ReviewSession, marks: Sequence[PageMark], version: str
) -> dict[str, str]:
    """Write `marks` as the prompt file. Raise unless that is still at `version`."""
    revision, sampler = PromptRevision.read(study, session.name), session.sampler
    if revision.version != version:
        raise ChangedMeanwhile(revision.file.path)
    new = (
        each.as_mark(
            session.instances, revision.when(sampler.source, sampler.samples[session.checked(each.row)])
        )
        for each in marks
    )
    version = revision.changed(new, sampler.source).save()
    return {"version": version, "message": f"Saved {shown(revision.file.path)}."}
