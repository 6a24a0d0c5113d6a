"""What is known to be in the probe videos' frames, in words. Phase labels are never among it."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from surgtwin.inputs.labels import ToolLabels
from surgtwin.inputs.phase_texts import spoken
from surgtwin.inputs.text import plain
from surgtwin.inputs.triplets import TripletLabels
from surgtwin.models.sides import categories
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs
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

    @classmethod
    def of(cls, context: Context, video: str) -> Self:
        paths = context.study.tools_file(video), context.study.triplets_file(video)
        return cls(*(PinnedFile.at(path, context.store) if path.exists() else None for path in paths))

    @property
    def digests(self) -> list[str | None]:
        return [file.digest if file else None for file in (self.tools, self.triplets)]

    def read(self, inputs: Inputs) -> Known:
        known: Known = {}
        timeline = inputs["embeddings"]
        if self.triplets:
            known |= TripletLabels.read(self.triplets.fetch()).at(timeline["time_s"].to_numpy())
        if self.tools:
            labels, frames = ToolLabels.read(self.tools.fetch()), timeline["source_frame"].to_numpy()
            labels.check_span(frames, "the video")
            known |= zip(map(spoken, labels.tools), labels.in_view_at(frames).T.astype(float), strict=True)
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
