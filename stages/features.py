"""One vector for each frame, for the models that read a whole operation: from a backbone or from the user."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.own_features import read_features
from surgtwin.inputs.text import shown
from surgtwin.models import ModelError
from surgtwin.models.content_box import WHOLE, square
from surgtwin.models.photometry import restored
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, Waiting, carried, spans
from surgtwin.stages.frames import content_fractions
from surgtwin.stages.pinned import PinnedFile
from surgtwin.stages.weights import Weights
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values

if TYPE_CHECKING:
    from surgtwin.models.backbone import Backbone
    from surgtwin.models.batches import Batches
    from surgtwin.models.device import Placement

_BLOCK = 128


@dataclass(frozen=True)
class Features(Stage):
    source: Weights | PinnedFile
    precision: str
    restores_colours: bool

    name = "features"
    uses_gpu = True
    version = 1
    reads = ("frames",)
    arrays = (Array("vector", ("frame", "feature"), "float32", "What a sequence model reads"), *TIMELINE)

    @classmethod
    def applies(cls, context: Context) -> bool:
        return False  # It comes with the models that read it.

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        settings = context.settings.features
        if context.backbone:
            return cls(context.weights("features"), settings.precision, context.restores_colours)
        if context.study.experiment and context.study.experiment.corruption:
            raise Waiting("The features in [features] folder are of the clean video.")
        if not (path := context.study.features_file(video)).exists():
            raise Waiting(f"There is no {shown(path)} yet.")
        return cls(PinnedFile.at(path, context.store), settings.precision, False)

    def recipe(self) -> dict[str, Any]:
        if isinstance(self.source, PinnedFile):
            return {"file": self.source.digest}
        return {
            "weights": self.source.digest,
            "precision": self.precision,
            "restore_colours": self.restores_colours,
        }

    def header(self, inputs: Inputs) -> Values:
        return carried(inputs["frames"])

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        rgb, boxes = inputs["frames"]["rgb"], content_fractions(inputs["frames"])
        if isinstance(self.source, PinnedFile):
            yield Block({"vector": read_features(self.source.fetch(), len(boxes))[start:]})
            return
        backbone, batches, _ = _load(self.source, self.precision)
        for span in spans(start, len(boxes), _BLOCK):
            pictures = (rgb[row].to_numpy() for row in span)
            squares = [
                square(picture, WHOLE if backbone.whole_picture else boxes[row], backbone.side)
                for row, picture in enumerate(
                    map(restored, pictures) if self.restores_colours else pictures, span.start
                )
            ]
            vectors = list(batches.all(backbone.describe, squares))
            if not np.isfinite(vectors).all():
                raise ModelError(f"{self.source.name} gives values that are not finite. Check its weights.")
            yield Block({"vector": np.stack(vectors)})

    def attributes(self) -> dict[str, str]:
        return self.source.attributes() if isinstance(self.source, Weights) else {}

    def provenance(self) -> dict[str, str]:
        return _load(self.source, self.precision)[2].describe() if isinstance(self.source, Weights) else {}


@lru_cache(maxsize=1)
def _load(weights: Weights, precision: str) -> tuple[Backbone, Batches, Placement]:
    from surgtwin.models.backbone import Backbone
    from surgtwin.models.batches import Batches
    from surgtwin.models.device import Placement

    placement = Placement.choose(precision)
    backbone = Backbone(weights.fetch()).to(placement.device, placement.dtype)
    return backbone, Batches(placement.device), placement
