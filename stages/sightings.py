"""What the prompter detects in each frame. It reads the images alone: no label and no prompt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import PROMPTER, Supervision
from surgtwin.inputs.settings import ModelSettings, Name, Precision
from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import square
from surgtwin.methods.time_series import spans
from surgtwin.methods.tracking.sides import categories
from surgtwin.methods.tracking.spots import PARTS, SIDE, find_spots
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, copied_coordinates
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.base.weights import Weights
from surgtwin.storage_schema.arrays import TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.prompter.network import Prompter

_BLOCK = 128

CATEGORY = labels("category", "An instance, or instances that differ only in their side")
PART = labels("part", "A point on the object, and a box around it")


class PrompterSettings(ModelSettings):
    """Names the encoder that the prompter builds on."""

    section = "prompter"
    template = """
    # model = "facebook/dinov2-small"   # the DINOv2 whose patches the prompter learns on
    # precision = "auto"
    """

    model: Name = "facebook/dinov2-small"
    precision: Precision = "auto"


@dataclass(frozen=True)
class Sightings(Stage):
    """Detects each category of instance in each frame, with the trained prompter."""

    encoder: Weights
    precision: str
    head: PinnedFile
    taught: dict[str, Supervision]
    """The categories that the head knows, in the order of its outputs."""
    instances: tuple[str, ...]

    name = "sightings"
    is_minor = True
    uses_gpu = True
    version = 2
    reads = ("frames",)
    settings = PrompterSettings
    arrays = (
        Array("probability", ("frame", "category", "rank"), "float32", "Surest first; NaN without examples"),
        Array("spot", ("frame", "category", "rank", "part"), "float32", "Where; NaN if not known", "px"),
        CATEGORY,
        PART,
        *TIMELINE,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        return context.has_prompter

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        card, settings = context.prompter, context.settings.of(PrompterSettings)
        encoder = context.weights(settings)
        if card.encoder != encoder.digest:
            raise InputError(
                f"models/{PROMPTER} was trained with another [prompter] model. "
                "Restore the setting, or train the prompter again."
            )
        head = context.pinned(context.study.model_folder(PROMPTER) / card.weights)
        return cls(encoder, settings.precision, head, card.taught, context.settings.procedure.instances)

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.15, 200)

    def recipe(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.digest,
            "precision": self.precision,
            "prompter": self.head.digest,
            "categories": [list(each) for each in self.taught.items()],
            "instances": list(self.instances),
        }

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["frames"]) | spot_labels(self.instances)

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        frames, by_category, kinds = inputs["frames"], categories(self.instances), list(self.taught.values())
        fractions, boxes = content_fractions(frames), frames["content_box"].to_numpy()
        for span in spans(start, len(boxes), _BLOCK):
            probability = np.full((len(span), *spot_shape(self.instances)), np.nan, np.float32)
            spot = np.full((*probability.shape, len(PARTS)), np.nan, np.float32)
            squares = [square(restored(frames["rgb"][row].to_numpy()), fractions[row], SIDE) for row in span]
            for at, (maps, box) in enumerate(zip(self._prompter.maps(squares), boxes[span], strict=True)):
                found = dict(zip(self.taught, find_spots(maps, kinds, spot.shape[2]), strict=True))
                for column, (name, members) in enumerate(by_category.items()):
                    for rank, (confidence, parts) in enumerate(found.get(name, [])[: len(members)]):
                        probability[at, column, rank] = confidence
                        spot[at, column, rank] = np.tile(box[:2], 3) + parts * np.tile(box[2:] - box[:2], 3)
            yield Block({"probability": probability, "spot": spot})

    @property
    def without_examples(self) -> list[str]:
        """Return the instances that the prompter had no examples of, and so never detects."""
        by_category = categories(self.instances)
        return [instance for name in by_category if name not in self.taught for instance in by_category[name]]

    def attributes(self) -> dict[str, str]:
        return self.encoder.attributes()

    def provenance(self) -> dict[str, str]:
        return self._prompter.placement.describe()

    @property
    def _prompter(self) -> Prompter:
        return _load(self.encoder, self.precision, self.head, len(self.taught))


def spot_shape(instances: tuple[str, ...]) -> tuple[int, int]:
    """Return the sizes along `category` and `rank`: how many categories, and the most instances in one."""
    by_category = categories(instances)
    return len(by_category), max(map(len, by_category.values()))


def spot_labels(instances: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return the coordinates `category` and `part` of the prompter's detections."""
    return {"category": np.array(list(categories(instances)), TEXT), "part": np.array(PARTS, TEXT)}


@lru_cache(maxsize=1)
def _load(encoder: Weights, precision: str, head: PinnedFile, outputs: int) -> Prompter:
    from surgtwin.models.prompter.network import Prompter

    return Prompter.load(encoder.fetch(), precision, head.fetch(), outputs)
