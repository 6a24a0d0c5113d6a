"""Pictures sampled from the recording by time, each with the endoscope's content box."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from surgtwin.inputs.recording import Recording, Size, Source
from surgtwin.models.content_box import content_box
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, spans
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

_BLOCK = 32

PICTURES = (
    Array("rgb", ("frame", "y", "x", "channel"), "uint8", "The picture", pictures_per_file=_BLOCK),
    labels("channel", "Colour"),
    *TIMELINE,
    *GRID,
)
CONTENT_BOX = (
    Array("content_box", ("frame", "edge"), "int32", "The part that the endoscope sees", "px"),
    labels("edge", "Side of the box; right and bottom are exclusive"),
)


@dataclass(frozen=True)
class PictureStage(Stage):
    """A stage that stores pictures from the recording at working size."""

    recording: Recording
    longest_side: int

    @cached_property
    def source(self) -> Source:
        return self.recording.open()

    @property
    def size(self) -> Size:
        return self.source.size.scaled(self.longest_side / max(self.source.size))

    def recipe(self) -> dict[str, Any]:
        return {"longest_side": self.longest_side, "numbering_fps": self.recording.numbering_fps}

    def picture_header(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "time_s": self.source.timeline.time_s[positions],
            "source_frame": self.source.timeline.number[positions],
            "channel": np.array(["red", "green", "blue"], TEXT),
            **self.size.grid(self.source.size),
        }

    def picture_blocks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        pictures = self.source.pictures(positions.tolist(), self.size)
        for span in spans(0, len(positions), _BLOCK):
            block = np.stack(list(islice(pictures, len(span))))
            self.recording.check_unchanged()
            yield block

    def provenance(self) -> dict[str, str]:
        return {"recording": f"videos/{self.recording.path.name}"}


@dataclass(frozen=True)
class Frames(PictureStage):
    fps: float

    name = "frames"
    version = 1
    arrays = (*PICTURES, *CONTENT_BOX)

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        settings = context.settings.frames
        return cls(context.recording(video), settings.longest_side, settings.fps)

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {"fps": self.fps}

    def header(self, inputs: Inputs) -> Values:
        edges = np.array(["left", "top", "right", "bottom"], TEXT)
        return self.picture_header(self.source.timeline.sample(self.fps)) | {"edge": edges}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        for rgb in self.picture_blocks(self.source.timeline.sample(self.fps)[start:]):
            boxes = np.array([content_box(picture) for picture in rgb]) * np.tile(self.source.size, 2)
            yield Block({"rgb": rgb, "content_box": boxes.round().astype(np.int32)})


def source_size(result: Any) -> Size:
    """The size of the source picture that a result's grid covers. Its end pixels lie equally far inside."""
    return Size(*(round(float(result[axis][0] + result[axis][-1]) + 1) for axis in ("x", "y")))


def content_fractions(result: Any) -> np.ndarray:
    """A result's content boxes as (frame, edge) fractions, which hold for a picture of any scale."""
    return result["content_box"].to_numpy() / np.tile(source_size(result), 2)
