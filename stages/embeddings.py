"""Each frame in the space of a vision-language model. Cached, so a new concept list encodes no frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.settings import ModelSettings, Name, Precision
from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.imaging.content_box import WHOLE, window
from surgtwin.methods.time_series import spans, stacked_blocks
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage
from surgtwin.stages.base.weights import Weights
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values

if TYPE_CHECKING:
    from surgtwin.models.encoders.surgvlp import SurgVLP
    from surgtwin.models.encoders.vision_language import VisionLanguage

_BLOCK = 64
_TEXT_BATCH = 16
_LICENCE = "SurgVLP, HecVL and PeskaVLP are by CAMMA, under CC BY-NC-SA 4.0: not for commercial use."


class EmbeddingSettings(ModelSettings):
    """Names the vision-language model with which neurons are given concepts."""

    section = "embeddings"
    template = """
    # model = "google/siglip-base-patch16-224"   # any CLIP-like model; or a file of the SurgVLP family
    # precision = "auto"
    """
    may_be_file = True

    model: Name = "google/siglip-base-patch16-224"
    precision: Precision = "auto"


@dataclass(frozen=True)
class Embeddings(Stage):
    """Embeds each frame with a vision-language model. It embeds texts for other stages too."""

    weights: Weights
    precision: str

    name = "embeddings"
    uses_gpu = True
    version = 1
    reads = ("frames",)
    settings = EmbeddingSettings
    arrays = (
        Array("embedding", ("frame", "feature"), "float32", "Unit vector of the content box"),
        *TIMELINE,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        return False  # It comes with the stages that read it.

    @classmethod
    def configure(cls, context: Context, video: str | None) -> Self:
        settings = context.settings.of(EmbeddingSettings)
        return cls(context.weights(settings), settings.precision)

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.3, 3e3)

    def recipe(self) -> dict[str, Any]:
        return {"weights": self.weights.digest, "precision": self.precision}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        rgb, boxes = inputs["frames"]["rgb"].variable, content_fractions(inputs["frames"])
        if self.is_surgical:  # These crop the middle of the whole picture.
            boxes[:] = WHOLE
        encoder = self.encoder

        def embed(rows: list[int]) -> Iterator[Values]:
            pictures = zip(rgb[rows[0] : rows[-1] + 1].to_numpy(), boxes[rows], strict=True)
            contents = [each[window(box, each.shape)] for each, box in pictures]
            return ({"embedding": each} for each in encoder.batches.all(encoder.embed_pictures, contents))

        return map(Block, stacked_blocks(encoder.batches.ahead(embed, range(start, len(boxes))), _BLOCK))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, width) unit vectors, in the same space as the frames' embeddings."""
        batches = (tuple(texts[span.start : span.stop]) for span in spans(0, len(texts), _TEXT_BATCH))
        return np.concatenate([_embed_texts(self, batch) for batch in batches])

    @property
    def is_surgical(self) -> bool:
        """Say whether the encoder is of the SurgVLP family, which alone comes as a single file."""
        return bool(self.weights.local and self.weights.local.is_file())

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes() | (
            {"licence": _LICENCE, "notice": _LICENCE} if self.is_surgical else {}
        )

    def provenance(self) -> dict[str, str]:
        return self.encoder.placement.describe()

    @property
    def encoder(self) -> VisionLanguage | SurgVLP:
        """Return the vision-language model, which is loaded on first use and then kept."""
        return _load(self)


@lru_cache(maxsize=256)
def _embed_texts(stage: Embeddings, texts: tuple[str, ...]) -> np.ndarray:
    return stage.encoder.embed_texts(texts)


@lru_cache(maxsize=2)
def _load(stage: Embeddings) -> VisionLanguage | SurgVLP:
    from surgtwin.models.encoders.surgvlp import SurgVLP
    from surgtwin.models.encoders.vision_language import VisionLanguage
    from surgtwin.models.runtime.device import Placement

    return (SurgVLP if stage.is_surgical else VisionLanguage)(
        stage.weights.fetch(), Placement.choose(stage.precision)
    )
