"""Which frames may have been shot outside the body, where they can show faces. Exports blank them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from surgtwin.inputs.settings import Flag, ModelSettings, Name
from surgtwin.methods.coordinates import Inputs, rows_of
from surgtwin.methods.imaging import outside
from surgtwin.methods.time_series import spans
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId
from surgtwin.stages.embeddings import Embeddings, EmbeddingSettings
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values

_BLOCK = 1024
_MARGIN_S = 2.0


class PrivacySettings(ModelSettings):
    """Says what reports and exported videos hide."""

    section = "privacy"
    template = """
    # blank_outside = true    # reports and exported videos hide the frames that seem shot outside the body
    # model = "google/siglip-base-patch16-224"   # a general encoder, which finds those frames
    # blank_overlays = true   # they black out the border, and text or insets that stay fixed over the picture
    # show_names = false      # they call a video by a pseudonym or its alias, and not by its file's name
    # columns = ["surgeon"]   # for example; those of cases.csv in a report. Default: what names no patient
    """

    blank_outside: Flag = True
    blank_overlays: Flag = True
    show_names: Flag = False
    columns: tuple[Name, ...] | None = None
    model: Name = EmbeddingSettings().model


@dataclass(frozen=True)
class Outside(Stage):
    """Flags the frames that seem to be shot outside the body."""

    embeddings: Embeddings
    """With a general encoder: a surgical one has never seen a face."""

    name = "outside"
    is_minor = True
    uses_gpu = True
    version = 1
    settings = PrivacySettings
    arrays = (
        Array("probability", ("frame",), "float32", "That the picture is not from inside the body"),
        Array("redness", ("frame",), "float32", "The share of its lit pixels that are reddish"),
        Array("outside", ("frame",), "bool", "Whether either speaks for blanking it"),
        *TIMELINE,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        return context.settings.of(PrivacySettings).blank_outside

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        shares = context.settings.of(PrivacySettings).model == context.settings.of(EmbeddingSettings).model
        return {stage: StepId(stage, video) for stage in ("frames", *["embeddings"] * shares)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        weights = context.weights(context.settings.of(PrivacySettings))
        return cls(Embeddings(weights, context.settings.of(EmbeddingSettings).precision))

    def recipe(self) -> dict[str, Any]:
        return self.embeddings.recipe()

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        texts, rgb = self.embeddings.embed_texts(outside.SCENES), inputs["frames"]["rgb"]
        if "embeddings" in inputs:
            stored = inputs["embeddings"]["embedding"].to_numpy()
            blocks = (stored[span] for span in spans(start, len(stored), _BLOCK))
        else:
            blocks = (block.values["embedding"] for block in self.embeddings.blocks(inputs, start, state))
        pictures = rows_of(rgb, start)
        for embedding in blocks:
            signs = [
                (outside.probability(each, texts), outside.redness(next(pictures))) for each in embedding
            ]
            probability, redness = np.array(signs, np.float32).T
            yield Block(
                {
                    "probability": probability,
                    "redness": redness,
                    "outside": outside.is_outside(probability, redness),
                }
            )

    def attributes(self) -> dict[str, str]:
        return {"model": self.embeddings.weights.name}


def blanked(inputs: Inputs) -> np.ndarray:
    """Return (frames,) bool: the frames that no export may show, outside the body or within 2 s of that."""
    time_s, flagged = (inputs[Outside.name][name].to_numpy() for name in ("time_s", "outside"))
    first, stop = np.searchsorted(time_s[flagged], [time_s - _MARGIN_S - 0.1, time_s + _MARGIN_S + 0.1])
    return stop > first
