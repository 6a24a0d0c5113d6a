"""One vector for each frame, for the models that read a whole operation: from a backbone or from the user."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import FPS
from surgtwin.inputs.own_features import read_features
from surgtwin.inputs.settings import Flag, ModelSettings, Name, Precision
from surgtwin.inputs.text import shown
from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import WHOLE, square
from surgtwin.methods.time_series import stacked_blocks
from surgtwin.models import ModelError
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.base.weights import Weights
from surgtwin.stages.frames import Frames
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values

if TYPE_CHECKING:
    from surgtwin.models.encoders.backbone import Backbone
    from surgtwin.models.runtime.batches import AdaptiveBatcher
    from surgtwin.models.runtime.device import Placement

_BLOCK = 128


class FeatureSettings(ModelSettings):
    """Names the image encoder that gives the features, or the folder of the user's own."""

    section = "features"
    template = """
    # model = "facebook/dinov2-small"   # for TeCNO and ASFormer; any timm or transformers encoder
    # precision = "auto"
    # folder = "features"     # for example; your own NAME.npy files, in place of the model
    restore_colours = true    # for example; mends dim or tinted images, as for the twin. Default: false
    """

    model: Name = "facebook/dinov2-small"
    precision: Precision = "auto"
    folder: Name | None = None
    restore_colours: Flag = False


@dataclass(frozen=True)
class Features(Stage):
    """Encodes each frame with a backbone, or reads the user's own vectors."""

    source: Weights | PinnedFile
    precision: str
    restores_colours: bool

    name = "features"
    uses_gpu = True
    version = 1
    reads = ("frames",)
    settings = FeatureSettings
    arrays = (Array("vector", ("frame", "feature"), "float32", "What a sequence model reads"), *TIMELINE)

    @classmethod
    def applies(cls, context: Context) -> bool:
        return False  # It comes with the models that read it.

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        settings = context.settings.of(FeatureSettings)
        if backbone := _backbone(context):
            # A model's own backbone gets the images as it got them in its training.
            restores_colours = settings.restore_colours and backbone == settings.model
            return cls(context.weights(FeatureSettings(model=backbone)), settings.precision, restores_colours)
        if context.study.experiment and context.study.experiment.corruption:
            raise Waiting("The features in [features] folder are of the clean video.")
        path = context.study.root / Path(settings.folder or "").expanduser() / f"{video}.npy"
        if not path.exists():
            raise Waiting(f"There is no {shown(path)} yet. Save one row for each frame there.")
        return cls(PinnedFile.at(path, context.store), settings.precision, False)

    @classmethod
    def input_signature(cls, context: Context) -> dict[str, Any]:
        if not _backbone(context):
            folder = context.settings.of(FeatureSettings).folder
            return {FPS: context.settings.frames.fps, "[features] folder": folder}
        stage = cls.configure(context, "")
        own = {"[features] model": stage.source.digest, "[features] restore_colours": stage.restores_colours}
        return Frames.input_signature(context) | own

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.07, 2e3)

    def recipe(self) -> dict[str, Any]:
        if isinstance(self.source, PinnedFile):
            return {"file": self.source.digest}
        return {
            "weights": self.source.digest,
            "precision": self.precision,
            "restore_colours": self.restores_colours,
        }

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        rgb, boxes = inputs["frames"]["rgb"].variable, content_fractions(inputs["frames"])
        if isinstance(self.source, PinnedFile):
            yield Block({"vector": read_features(self.source.fetch(), len(boxes))[start:]})
            return
        (backbone, batches, _), name = _load(self.source, self.precision), self.source.name

        def extract(rows: list[int]) -> Iterator[Values]:
            pictures = rgb[rows[0] : rows[-1] + 1].to_numpy()
            squares = [
                square(
                    restored(each) if self.restores_colours else each,
                    WHOLE if backbone.whole_picture else box,
                    backbone.side,
                )
                for each, box in zip(pictures, boxes[rows], strict=True)
            ]
            for vector in batches.all(backbone.extract_features, squares):
                if not np.isfinite(vector).all():
                    raise ModelError(f"{name} gives values that are not finite. Check its weights.")
                yield {"vector": vector}

        yield from map(Block, stacked_blocks(batches.ahead(extract, range(start, len(boxes))), _BLOCK))

    def attributes(self) -> dict[str, str]:
        return self.source.attributes() if isinstance(self.source, Weights) else {}

    def provenance(self) -> dict[str, str]:
        return _load(self.source, self.precision)[2].describe() if isinstance(self.source, Weights) else {}


def _backbone(context: Context) -> str | None:
    """Return the encoder's name: the phase model's own backbone, if it has one. None for the user's files."""
    if (experiment := context.study.experiment) and experiment.backbone:
        return experiment.backbone
    with suppress(Waiting, InputError):  # The phase stage reports these.
        if context.card.backbone:
            return f"models/{context.model_folder.name}/{context.card.backbone}"
    settings = context.settings.of(FeatureSettings)
    return None if settings.folder else settings.model


@lru_cache(maxsize=1)
def _load(weights: Weights, precision: str) -> tuple[Backbone, AdaptiveBatcher, Placement]:
    from surgtwin.models.encoders.backbone import Backbone
    from surgtwin.models.runtime.batches import AdaptiveBatcher
    from surgtwin.models.runtime.device import Placement

    placement = Placement.choose(precision)
    backbone = Backbone(weights.fetch()).to(placement.device, placement.dtype)
    return backbone, AdaptiveBatcher(placement.device), placement
