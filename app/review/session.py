"""One video as the page works on it: its pictures, its last results, and its prompts."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from surgtwin.drawing import colours, heat
from surgtwin.flows.plan import Plan, State, make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.prompts.edits import ChangedMeanwhile, PromptRevision
from surgtwin.inputs.prompts.file import KINDS, Mark
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import choose
from surgtwin.methods.time_series import runs
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.frames import Sampler
from surgtwin.stages.quality import suspects
from surgtwin.storage_schema.reader import open_result

_MOST_SUSPECTS = 200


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

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.position) != len(KINDS[choose("kind", self.kind, KINDS)]) or self.kind not in KINDS:
            raise ValueError(f"a {self.kind} has another number of coordinates.")
        if bool(self.mask and RunLength.parse(self.mask).area) != (self.kind == "mask"):
            raise ValueError("a mask, and only a mask, has pixels.")
        if self.kind == "box" and not np.less(self.position[:2], self.position[2:]).all():
            raise ValueError("the box has no area.")
        return self


def headline(plan: Plan, video: str) -> dict[str, str]:
    """Return the state and the reason of a video's masks, or of whatever failed before them."""
    steps = [plan.steps[StepId(stage, video)] for stage in ("frames", "prompts", "masks")]
    step = next((step for step in steps if step.state == State.FAILED), steps[-1])
    return {"state": step.state, "reason": step.reason}


class ReviewSession:
    """Gives the review page one video's frames, results and prompts, and saves the edited prompts."""

    def __init__(self, study: StudyFolder, name: str) -> None:
        """It keeps showing the results that it opened, while newer ones are being made."""
        self._study, self.name, self._context = study, name, Context(study)
        self._plan = make_plan(study, ["frames", "prompts", "masks"], [name])
        self.sampler = Sampler.of(self._context, name)
        self._instances = study.settings.procedure.instances
        self._results = {}
        frames = self._plan.steps[StepId("frames", name)]
        is_twinned = frames.is_evicted and self._plan.steps[StepId("masks", name)].state == State.CURRENT
        if frames.state == State.CURRENT or is_twinned:
            index = study.store.index(name).items()
            stored = {stage: open_result(study.store.path(at)) for stage, at in index if study.store.has(at)}
            stored |= {"frames": frames.open(study.store)} if frames.is_readable(study.store) else {}
            self._results = {
                stage: result
                for stage, result in stored.items()
                if "instance" not in result or tuple(result["instance"].to_numpy()) == self._instances
            }

    def overview(self) -> dict[str, Any]:
        """Return what the page needs to open the video: its times, instances, prompts and suspect frames."""
        source, coordinates = self.sampler.source, self.sampler.coordinates()
        revision = PromptRevision.read(self._study, self.name)
        pictures = revision.file.place(source.timeline, source.size)
        last, rows = len(self.sampler.samples) - 1, np.searchsorted(self.sampler.samples, pictures)
        marks = [
            PageMark(
                row=min(row, last),
                instance=mark.instance,
                kind=mark.kind,
                position=mark.position,
                mask=str(mark.mask or ""),
                when=mark.when,
                is_between=picture not in self.sampler.samples,
            ).model_dump()
            for mark, picture, row in zip(revision.file.marks, pictures, rows, strict=True)
        ]
        depth, prompts = (self._results.get(stage) for stage in ("depth", "prompts"))
        return headline(self._plan, self.name) | {
            "name": self.name,
            "time_s": coordinates["time_s"].round(3).tolist(),
            "source_frame": coordinates["source_frame"].tolist(),
            "size": source.size,
            "lanes": self._lanes(),
            "marks": marks,
            "version": revision.version,
            "suspects": self._suspects(),
            "has_depth": depth is not None,
            "has_prompter": self._context.has_prompter,
            "notice": "" if prompts is None else prompts.attrs.get("notice", ""),
            "depth_stand_in": "" if depth is None else depth.attrs.get("stand_in", ""),
        }

    def _lanes(self) -> list[dict[str, Any]]:
        present = proposed = np.zeros((0, len(self._instances)), bool)
        if (masks := self._results.get("masks")) is not None:
            present, proposed = masks["present"].to_numpy(), masks["prompted_by"].to_numpy() == "prompter"
        return [
            {
                "instance": instance,
                "colour": colour,
                "runs": runs(present[:, n]),
                "proposed": np.flatnonzero(proposed[:, n]).tolist(),
            }
            for n, (instance, colour) in enumerate(
                zip(self._instances, colours(len(self._instances)), strict=True)
            )
        ]

    def _suspects(self) -> list[dict[str, Any]] | None:
        if (quality := self._results.get("quality")) is None:
            return None
        return [each._asdict() | {"says": each.says} for each in suspects(quality)[:_MOST_SUSPECTS]]

    def picture(self, row: int) -> np.ndarray:
        """Return a frame as (height, width, 3) uint8, from the store or else decoded from the recording."""
        if "frames" in self._results:
            return self._results["frames"]["rgb"][self._checked(row)].to_numpy()
        return self.sampler.pictures(np.array([self._checked(row)]))[0]

    def label_map(self, row: int) -> np.ndarray:
        """Return a frame's masks as (height, width) uint8: 1 + the number of the pixel's instance, or 0.

        Unnamed instruments come after the last instance.
        """
        label_map = np.zeros(self.sampler.size[::-1], np.uint8)
        if "masks" in self._results:
            frame = self._results["masks"].isel(frame=self._checked(row))
            unnamed = (
                [frame["unnamed"].to_numpy()] if "unnamed" in frame else []
            )  # A result of 0.1.0 lacks it.
            for number, mask in enumerate([*frame["mask"].to_numpy(), *unnamed][:255], 1):
                label_map[mask] = number
        return label_map

    def tracked(self, row: int, instance: str) -> np.ndarray:
        """Return an instance's stored mask on a frame, (height, width) bool. It is empty if there is none."""
        return self.label_map(row) == 1 + self._instances.index(instance)

    def depth(self, row: int) -> Image.Image:
        """Return a frame's disparity as a colour image. Raise if the depth has not been computed."""
        if "depth" not in self._results:
            raise InputError(f"The depth of {self.name} has not been computed.")
        return heat(self._results["depth"]["disparity"][self._checked(row)].to_numpy())

    def save(self, marks: Sequence[PageMark], version: str) -> str:
        """Write `marks` as the prompt file, and return its new version. Raise unless it is at `version`."""
        revision, source = PromptRevision.read(self._study, self.name), self.sampler.source
        if revision.version != version:
            raise ChangedMeanwhile(revision.file.path)
        self.sampler.recording.check_unchanged()
        new = (
            self.mark(each, revision.when(source, self.sampler.samples[self._checked(each.row)]))
            for each in marks
        )
        return revision.changed(new, source).save()

    def mark(self, mark: PageMark, when: float = 0) -> Mark:
        """Convert a mark from the page into one of the prompt file. `when` places a new one in time."""
        if mark.instance not in self._instances and (mark.instance, mark.kind) != ("", "auto"):
            raise InputError(f"{mark.instance!r} is not one of [procedure] instances. Load the page again.")
        mask = RunLength.parse(mark.mask) if mark.mask else None
        return Mark(when if mark.when is None else mark.when, mark.instance, mark.kind, mark.position, mask)

    def _checked(self, row: int) -> int:
        if not 0 <= row < len(self.sampler.samples):
            raise InputError(f"{self.name} has no frame {row}.")
        return row
