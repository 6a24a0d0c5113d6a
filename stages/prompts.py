"""The user's prompts, each with the picture that it was made on, which may lie between two samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.prompts import PromptFile, read_prompts
from surgtwin.inputs.text import shown
from surgtwin.models.sam2.prompt import Point, Prompt
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, Waiting, carried
from surgtwin.stages.frames import CHANNEL, PICTURES_PER_BLOCK, Sampler, source_size
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels
from surgtwin.storage_schema.keys import fingerprint

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Prompts(Stage):
    sampler: Sampler
    file: PromptFile

    name = "prompts"
    version = 1
    reads = ("frames",)
    along = "picture"
    arrays = (
        Array(
            "rgb",
            ("picture", "y", "x", "channel"),
            "uint8",
            "A marked picture",
            pictures_per_file=PICTURES_PER_BLOCK,
        ),
        Array("picture_time_s", ("picture",), "float64", "Its time", "s"),
        Array("picture_source_frame", ("picture",), "int64", "Its number in the recording"),
        Array("mark_picture", ("mark",), "int64", "Position along picture of the one that was marked"),
        Array("mark_instance", ("mark",), "str", "The instance that was marked"),
        Array("mark_kind", ("mark",), "str", "point, negative, box or gone"),
        Array("mark_position", ("mark", "axis"), "float64", "Where; NaN for what the kind lacks", "px"),
        labels("axis", "Column of the prompts file"),
        CHANNEL,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        path = context.study.prompts_file(video)
        if not path.exists():
            raise Waiting(f"There is no {shown(path)} yet.")
        file = read_prompts(path, context.settings.procedure.instances)
        if not file.marks:
            raise Waiting(f"{shown(path)} has no rows yet.")
        return cls(Sampler.of(context, video), file)

    def recipe(self) -> dict[str, Any]:
        marks = [(mark.when, mark.instance, mark.kind, mark.position) for mark in self.file.marks]
        return {"prompts": fingerprint([self.file.clock, marks])}

    @cached_property
    def _placed(self) -> tuple[np.ndarray, np.ndarray]:
        """The marked pictures' positions in the recording, and which of them each mark is on."""
        source = self.sampler.source
        return np.unique(self.file.place(source.timeline, source.size), return_inverse=True)

    def header(self, inputs: Inputs) -> Values:
        pictures, mark_picture = self._placed
        marks, timeline = self.file.marks, self.sampler.source.timeline
        return carried(inputs["frames"], "y", "x", "channel") | {
            "picture_time_s": timeline.time_s[pictures],
            "picture_source_frame": timeline.number[pictures],
            "mark_picture": mark_picture,
            "mark_instance": np.array([mark.instance for mark in marks], TEXT),
            "mark_kind": np.array([mark.kind for mark in marks], TEXT),
            "mark_position": np.array([(*mark.position, *[np.nan] * 4)[:4] for mark in marks]),
            "axis": np.array(["x", "y", "x2", "y2"], TEXT),
        }

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        return (Block({"rgb": rgb}) for rgb in self.sampler.blocks(self._placed[0][start:]))

    def provenance(self) -> dict[str, str]:
        return self.sampler.provenance()


def stored_prompts(result: xr.Dataset) -> list[dict[str, Prompt | None]]:
    """For each picture of a prompts result, the prompts by instance. None means gone."""
    points = result["mark_position"].to_numpy().reshape(-1, 2, 2) / source_size(result)
    columns = (result[name].to_numpy().tolist() for name in ("mark_picture", "mark_instance", "mark_kind"))
    marks: dict[tuple[int, str], dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for picture, instance, kind, (first, second) in zip(*columns, points.tolist(), strict=True):
        marks[picture, instance][kind] += [tuple(first), tuple(second)] if kind == "box" else [tuple(first)]

    prompts: list[dict[str, Prompt | None]] = [{} for _ in range(result.sizes["picture"])]
    for (picture, instance), kinds in marks.items():
        box = (kinds["box"][0], kinds["box"][1]) if "box" in kinds else None
        prompt = Prompt(tuple(kinds["point"]), tuple(kinds["negative"]), box)
        prompts[picture][instance] = None if "gone" in kinds else prompt
    return prompts
