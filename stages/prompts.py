"""The user's prompts, each with the image that it was made on, and the prompter's proposals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from surgtwin.inputs.prompts.file import AXES, PromptFile, prompts_digest
from surgtwin.inputs.text import shown
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.detection.spots import PARTS, SURE, count_in_view
from surgtwin.methods.tracking.sides import categories
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId, copied_coordinates
from surgtwin.stages.frames import CHANNEL, PICTURES_PER_BLOCK, Sampler
from surgtwin.stages.sightings import CATEGORY, PART, Sightings, spot_labels, spot_shape
from surgtwin.storage_schema.arrays import GRID, INSTANCE, TEXT, TIMELINE, Array, Values, labels


@dataclass(frozen=True)
class Prompts(Stage):
    """Places the user's prompts on their images, and adds the prompter's proposals."""

    sampler: Sampler
    file: PromptFile
    instances: tuple[str, ...]
    prompter: Sightings | None
    """None if it proposes nothing in this video."""

    name = "prompts"
    version = 2
    reads = ("frames",)
    along = "picture"
    arrays = (
        Array(
            "rgb",
            ("picture", "y", "x", "channel"),
            "uint8",
            "A picture that the user marked",
            pictures_per_file=PICTURES_PER_BLOCK,
        ),
        Array("picture_time_s", ("picture",), "float64", "Its time", "s"),
        Array("picture_source_frame", ("picture",), "int64", "Its number in the recording"),
        Array("mark_picture", ("mark",), "int64", "Position along picture of the one that was marked"),
        Array("mark_instance", ("mark",), "str", "The instance that was marked"),
        Array("mark_kind", ("mark",), "str", "point, negative, box, mask, gone or auto"),
        Array("mark_position", ("mark", "axis"), "float64", "Where; NaN for what the kind lacks", "px"),
        Array("mark_mask", ("mark",), "str", "WIDTHxHEIGHT: and COCO's run-length text; or empty"),
        Array("proposing", ("frame", "instance"), "bool", "Whether the prompter may start or end its track"),
        Array(
            "proposal", ("frame", "category", "rank", "part"), "float32", "An object in view; or NaN", "px"
        ),
        Array("sure", ("frame", "category", "rank"), "bool", "Whether the prompter is sure of it"),
        labels("axis", "Column of the prompts file"),
        CATEGORY,
        PART,
        INSTANCE,
        CHANNEL,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        stages = (*cls.reads, *[Sightings.name] * context.uses_prompter(video))
        return {stage: StepId(stage, video) for stage in stages}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        file = context.prompts(video)
        prompter = Sightings.configure(context, video) if context.uses_prompter(video) else None
        if not file.marks and not prompter:
            name = shown(file.path)
            lack = f"{name} has no rows yet." if file.path.exists() else f"There is no {name} yet."
            raise Waiting(f"{lack} Click on the instruments in `surgtwin review STUDY`.")
        return cls(Sampler.of(context, video), file, context.settings.procedure.instances, prompter)

    def recipe(self) -> dict[str, Any]:
        return {"prompts": prompts_digest(self.file), "instances": list(self.instances)}

    @cached_property
    def _placed(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the marked images' positions in the recording, and which of them each mark is on."""
        source = self.sampler.source
        return np.unique(np.array(self.file.place(source.timeline, source.size), int), return_inverse=True)

    def header(self, inputs: Inputs) -> Values:
        pictures, mark_picture = self._placed
        marks, timeline, frames = self.file.marks, self.sampler.source.timeline, inputs["frames"]
        positions = [(*mark.position, *[np.nan] * len(AXES))[: len(AXES)] for mark in marks]
        return {
            **copied_coordinates(frames, "y", "x", "channel"),
            **({} if marks else {"rgb": np.zeros((0, *frames["rgb"].shape[1:]), np.uint8)}),
            "picture_time_s": timeline.time_s[pictures],
            "picture_source_frame": timeline.number[pictures],
            "mark_picture": mark_picture,
            "mark_instance": np.array([mark.instance for mark in marks], TEXT),
            "mark_kind": np.array([mark.kind for mark in marks], TEXT),
            "mark_position": np.array(positions, float).reshape(-1, len(AXES)),
            "mark_mask": np.array([str(mark.mask or "") for mark in marks], TEXT),
            "axis": np.array(AXES, TEXT),
            "instance": np.array(self.instances, TEXT),
            **spot_labels(self.instances),
            **self._proposals(
                inputs, np.searchsorted(frames["time_s"], timeline.time_s[pictures][mark_picture])
            ),
        }

    def _proposals(self, inputs: Inputs, mark_rows: np.ndarray) -> Values:
        shape = (inputs["frames"].sizes["frame"], *spot_shape(self.instances))
        probability, spot = np.full(shape, np.nan), np.full((*shape, len(PARTS)), np.nan, np.float32)
        if self.prompter:
            probability, spot = (inputs[Sightings.name][name].to_numpy() for name in ("probability", "spot"))
        counts = count_in_view(probability)
        proposing = np.zeros((shape[0], len(self.instances)), bool)
        for column, members in enumerate(categories(self.instances).values()):
            for instance in members if np.isfinite(probability[0, column, 0]) else ():
                proposing[:, self.instances.index(instance)] = self._proposing(
                    instance, counts[:, column], mark_rows
                )
        in_view = np.arange(shape[2]) < counts[..., None]
        return {
            "proposing": proposing,
            "proposal": np.where(in_view[..., None], spot, np.nan),
            "sure": probability >= SURE,
        }

    def _proposing(self, instance: str, counts: np.ndarray, mark_rows: np.ndarray) -> np.ndarray:
        """Return (frames,) bool: whether the prompter may start or end the track of an instance.

        It may throughout a video without marks, from an `auto` mark on, and after the user's prompt of it.
        `gone` suspends that until the next prompt or, after `auto`, until the number of detections changes.
        """
        handed_over, prompted, overruled = np.zeros((3, len(counts)), bool)
        handed_over[:] = not self.file.marks
        run = np.cumsum(np.diff(counts, prepend=0) != 0)
        for row, mark in sorted(zip(mark_rows, self.file.marks, strict=True)):
            if mark.instance in (instance, "") and row < len(counts):
                if mark.kind == "auto":
                    handed_over[row:] = True
                else:
                    prompted[row:] = mark.kind != "gone"
                    overruled[row:] = (mark.kind == "gone") & (run[row:] == run[row])
        return prompted | (handed_over & ~overruled)

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        sampler, pictures = self.sampler, self._placed[0][start:]
        times = iter(sampler.source.timeline.time_s[pictures])
        for rgb in sampler.blocks(pictures):
            yield Block({"rgb": sampler.corrupted(rgb, list(islice(times, len(rgb))))})

    def attributes(self) -> dict[str, str]:
        attributes = {
            "origin": " and ".join(["user"] * self.file.by_user + ["prompter"] * bool(self.prompter))
        }
        if self.prompter and (unknown := self.prompter.without_examples):
            attributes["notice"] = f"The prompter has no examples of {', '.join(unknown)}, and proposes none."
        return attributes

    def provenance(self) -> dict[str, str]:
        return self.sampler.provenance()
