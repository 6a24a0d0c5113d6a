"""Each frame in the space of a vision-language model. Cached, so a new concept list encodes no frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.models.content_box import window
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, carried, spans
from surgtwin.stages.frames import content_fractions
from surgtwin.stages.weights import Weights
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values

if TYPE_CHECKING:
    from surgtwin.models.vision_language import VisionLanguage

_BLOCK = 64


@dataclass(frozen=True)
class Embeddings(Stage):
    weights: Weights
    precision: str

    name = "embeddings"
    version = 1
    reads = ("frames",)
    arrays = (
        Array("embedding", ("frame", "feature"), "float32", "Unit vector of the content box"),
        *TIMELINE,
    )

    @classmethod
    def configure(cls, context: Context, video: str | None) -> Self:
        return cls(context.weights("embeddings"), context.settings.embeddings.precision)

    def recipe(self) -> dict[str, Any]:
        return {"weights": self.weights.digest, "precision": self.precision}

    def header(self, inputs: Inputs) -> Values:
        return carried(inputs["frames"])

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        rgb, boxes = inputs["frames"]["rgb"], content_fractions(inputs["frames"])
        for span in spans(start, len(boxes), _BLOCK):
            contents = (rgb[row].to_numpy()[window(boxes[row], rgb.shape[1:])] for row in span)
            yield Block(
                {"embedding": np.stack([self.encoder.embed_picture(content) for content in contents])}
            )

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self.encoder.placement.describe()

    @property
    def encoder(self) -> VisionLanguage:
        return _load(self.weights, self.precision)


@lru_cache(maxsize=1)
def _load(weights: Weights, precision: str) -> VisionLanguage:
    from surgtwin.models.device import Placement
    from surgtwin.models.vision_language import VisionLanguage

    return VisionLanguage(weights.fetch(), Placement.choose(precision))
