"""What is known to be in the probe videos' frames, in words. Phase labels are never among it."""

import re
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.labels.triplets import TripletLabels
from surgtwin.inputs.phase_texts import spoken
from surgtwin.inputs.text import plain
from surgtwin.models.sides import categories
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs
from surgtwin.stages.frames import timeline_of
from surgtwin.stages.pinned import PinnedFile

NEUTRAL = ("a photo", "a video frame", "surgery", "an operation", "I work.", "it is in view")
"""Texts that fit every frame."""

Known = dict[str, np.ndarray]
"""By caption, for each frame: 1 if it holds, 0 if not, NaN if that is unknown."""


@dataclass(frozen=True)
class LabelFiles:
    """Of one video."""

    tools: PinnedFile | None
    triplets: PinnedFile | None
    reader: LabelReader

    @classmethod
    def of(cls, context: Context, video: str) -> Self:
        paths = context.study.tools_file(video), context.study.triplets_file(video)
        tools, triplets = (PinnedFile.at(path, context.store) if path.exists() else None for path in paths)
        return cls(tools, triplets, LabelReader.of(context.settings))

    @property
    def digests(self) -> list[Any]:
        tools = self.tools and [self.tools.digest, *astuple(self.reader.tool_rows)]
        return [tools, self.triplets and self.triplets.digest]

    def read(self, inputs: Inputs) -> Known:
        known: Known = {}
        frames = timeline_of(inputs["embeddings"])
        if self.triplets:
            known |= TripletLabels.read(self.triplets.fetch()).at(frames.time_s)
        if self.tools:
            labels = self.reader.read_tools(self.tools.fetch(), frames)
            in_view = labels.in_view_at(frames.number).T.astype(float)
            known |= zip(map(spoken, labels.tools), in_view, strict=True)
        return known


def from_twin(inputs: Inputs) -> Known:
    """A category that is never tracked in a video may just not have been prompted."""
    if "scene" not in inputs:
        return {}
    area = inputs["scene"]["area"].load()
    families = categories(area["instance"].to_numpy().tolist())
    in_view = {name: (area.sel(instance=list(each)) > 0).any("instance") for name, each in families.items()}
    return {spoken(name): flags.to_numpy().astype(float) for name, flags in in_view.items() if flags.any()}


def phrasings(caption: str) -> tuple[str, ...]:
    if caption.endswith("."):
        return caption, caption.removeprefix("I "), caption.replace(" the ", " a ", 1)
    return caption, f"the {caption}", f"I see a {caption}."


def gist(text: str) -> str:
    """The same for a caption and for a concept that says no more than it does."""
    return plain(re.sub(r"\b(a|an|the)\b|s\b", "", text.casefold()))
