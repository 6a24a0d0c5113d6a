"""Pictures sampled from the recording by time, each with the endoscope's content box."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.recording import Recording, Size, Source
from surgtwin.models.content_box import content_box
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, spans
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    import xarray as xr

PICTURES_PER_BLOCK = 32

CHANNEL = labels("channel", "Colour")
CONTENT_BOX = (
    Array("content_box", ("frame", "edge"), "int32", "The part that the endoscope sees", "px"),
    labels("edge", "Side of the box; right and bottom are exclusive"),
)


@dataclass(frozen=True)
class Sampler:
    """A recording as the `[frames]` settings see it. It is opened on first use, by the worker."""

    recording: Recording
    fps: float
    longest_side: int

    @classmethod
    def of(cls, context: Context, video: str) -> Self:
        settings = context.settings.frames
        return cls(context.recording(video), settings.fps, settings.longest_side)

    def recipe(self) -> dict[str, Any]:
        return {
            "fps": self.fps,
            "longest_side": self.longest_side,
            "numbering_fps": self.recording.numbering_fps,
        }

    def provenance(self) -> dict[str, str]:
        return {"recording": f"videos/{self.recording.path.name}"}

    @cached_property
    def source(self) -> Source:
        return self.recording.open()

    @cached_property
    def samples(self) -> np.ndarray:
        """Positions in the source's timeline."""
        return self.source.timeline.sample(self.fps)

    @property
    def size(self) -> Size:
        return self.source.size.scaled(self.longest_side / max(self.source.size))

    def coordinates(self) -> dict[str, np.ndarray]:
        return {
            "time_s": self.source.timeline.time_s[self.samples],
            "source_frame": self.source.timeline.number[self.samples],
            "channel": np.array(["red", "green", "blue"], TEXT),
            **self.size.grid(self.source.size),
        }

    def blocks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """The pictures at `positions`, at working size, a block at a time."""
        pictures = self.source.pictures(positions.tolist(), self.size)
        for span in spans(0, len(positions), PICTURES_PER_BLOCK):
            block = np.stack(list(islice(pictures, len(span))))
            self.recording.check_unchanged()
            yield block


@dataclass(frozen=True)
class Frames(Stage):
    sampler: Sampler

    name = "frames"
    version = 1
    arrays = (
        Array(
            "rgb",
            ("frame", "y", "x", "channel"),
            "uint8",
            "The picture",
            pictures_per_file=PICTURES_PER_BLOCK,
        ),
        *CONTENT_BOX,
        CHANNEL,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(Sampler.of(context, video))

    def recipe(self) -> dict[str, Any]:
        return self.sampler.recipe()

    def header(self, inputs: Inputs) -> Values:
        return self.sampler.coordinates() | {"edge": np.array(["left", "top", "right", "bottom"], TEXT)}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        for rgb in self.sampler.blocks(self.sampler.samples[start:]):
            boxes = np.array([content_box(picture) for picture in rgb]) * np.tile(self.sampler.source.size, 2)
            yield Block({"rgb": rgb, "content_box": boxes.round().astype(np.int32)})

    def provenance(self) -> dict[str, str]:
        return self.sampler.provenance()


def source_size(result: xr.Dataset) -> Size:
    """The size of the source picture that a result's grid covers. Its end pixels lie equally far inside."""
    return Size(*(round(float(result[axis][0] + result[axis][-1]) + 1) for axis in ("x", "y")))


def content_fractions(result: xr.Dataset) -> np.ndarray:
    """A result's content boxes as (frame, edge) fractions, which hold for a picture of any scale."""
    return result["content_box"].to_numpy() / np.tile(source_size(result), 2)
