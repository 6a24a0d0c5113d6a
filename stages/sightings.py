"""What the prompter detects in each frame. It reads the images alone: no label and no prompt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.card_fields import Supervision
from surgtwin.inputs.cards import PROMPTER
from surgtwin.inputs.settings import ModelSettings, Name, Precision
from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.detection.spots import PARTS
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import window
from surgtwin.methods.time_series import stacked_blocks
from surgtwin.methods.tracking.sides import categories
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, copied_coordinates
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.base.weights import Weights
from surgtwin.stages.masks import MaskSettings
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.prompter.prompter import FoundObjects, Prompter

_BLOCK = 128
_SPARE_OBJECTS = 2
"""A frame has room for one object for each instance, and for this many more."""

CATEGORY = labels("category", "An instance, or instances that differ only in their side")
PART = labels("part", "A point on the object, and a box around it")


class PrompterSettings(ModelSettings):
    """Names the encoder that the prompter builds on."""

    section = "prompter"
    template = """
    # model = "facebook/dinov2-small"   # the DINOv2 whose patches the prompter learns on; or its .pth file
    # precision = "auto"
    """
    may_be_file = True

    model: Name = "facebook/dinov2-small"
    precision: Precision = "auto"


@dataclass(frozen=True)
class Sightings(Stage):
    """Finds the objects in each frame with the trained prompter, and says what each may be."""

    encoder: Weights
    segmenter: Weights
    precision: str
    weights: PinnedFile
    taught: tuple[tuple[str, Supervision], ...]
    outlined: tuple[tuple[str, tuple[str, ...]], ...]
    """Both as in the prompter's card."""
    instances: tuple[str, ...]

    name = "sightings"
    is_minor = True
    uses_gpu = True
    version = 3
    reads = ("frames",)
    settings = PrompterSettings
    arrays = (
        Array("outline", ("frame", "y", "x"), "uint8", "0, or 1 + the pixel's object", pictures_per_file=256),
        Array("logit", ("frame", "object", "category"), "float32", "Its log-odds; NaN without examples"),
        Array(
            "token", ("frame", "object", "feature"), "float32", "SAM 2's mask token; zero if there is none"
        ),
        Array("sureness", ("frame", "object"), "float32", "The log-odds that it can be named at all; or NaN"),
        Array("point", ("frame", "object", "axis"), "float32", "A point on it; NaN if there is none", "px"),
        Array("probability", ("frame", "category", "rank"), "float32", "Surest first; NaN without examples"),
        Array("spot", ("frame", "category", "rank", "part"), "float32", "Where; NaN if not known", "px"),
        labels("axis", "x or y"),
        CATEGORY,
        PART,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        return context.has_prompter

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        card, settings = context.prompter, context.settings.of(PrompterSettings)
        encoder, segmenter = context.weights(settings), context.weights(context.settings.of(MaskSettings))
        for section, then, now in (("prompter", card.encoder, encoder), ("masks", card.segmenter, segmenter)):
            if then not in (None, now.digest):
                raise InputError(
                    f"models/{PROMPTER} was trained with another [{section}] model. "
                    "Restore the setting, or train the prompter again."
                )
        return cls(
            encoder,
            segmenter,
            settings.precision,
            context.pinned(context.study.model_folder(PROMPTER) / card.weights),
            tuple(card.taught.items()),
            tuple(card.outlined.items()),
            context.settings.procedure.instances,
        )

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.2, 6e3)

    def recipe(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.digest,
            "segmenter": self.segmenter.digest,
            "precision": self.precision,
            "prompter": self.weights.digest,
            "categories": [list(each) for each in self.taught],
            "outlined": [[output, *covered] for output, covered in self.outlined],
            "instances": list(self.instances),
        }

    def header(self, inputs: Inputs) -> Values:
        axis = {"axis": np.array(PARTS[:2], TEXT)}
        return copied_coordinates(inputs["frames"], "y", "x") | spot_labels(self.instances) | axis

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        frames, most_alike = inputs["frames"], spot_shape(self.instances)[1]
        shape, boxes = frames["rgb"].shape[1:3], frames["content_box"].to_numpy()
        windows = [window(box, shape) for box in content_fractions(frames)]
        rgb, prompter = frames["rgb"].variable, _load(self)

        def find(rows: list[int]) -> Iterator[Values]:
            pictures = zip(rows, rgb[rows[0] : rows[-1] + 1].to_numpy(), strict=True)
            found = prompter.find(
                [restored(each)[windows[row]] for row, each in pictures], most_alike, self._most_objects
            )
            return (
                self._row(each, shape, windows[row], boxes[row])
                for row, each in zip(rows, found, strict=True)
            )

        return map(Block, stacked_blocks(prompter.batches.ahead(find, range(start, len(boxes))), _BLOCK))

    @property
    def _most_objects(self) -> int:
        return min(255, len(self.instances) + _SPARE_OBJECTS)

    def _row(
        self, found: FoundObjects, shape: tuple[int, ...], inside: tuple[slice, slice], box: np.ndarray
    ) -> Values:
        """Return one frame's arrays, from what was found inside its content box."""
        from scipy.special import expit

        by_category, count = categories(self.instances), len(found.token)
        outline = np.zeros(shape, np.uint8)
        outline[inside] = found.label_map
        parts = np.tile(box[:2], 3) + found.parts * np.tile(box[2:] - box[:2], 3)
        logit = np.full((count, len(by_category)), np.nan)
        probability = np.full(spot_shape(self.instances), np.nan, np.float32)
        spot = np.full((*probability.shape, len(PARTS)), np.nan, np.float32)
        for output, (name, _) in enumerate(self.taught):
            if name in by_category:
                column, ranks = list(by_category).index(name), len(by_category[name])
                logit[:, column], probability[column, :ranks] = found.logit[:, output], 0
                alike = [n for n in np.argsort(-logit[:, column]) if found.logit[n].argmax() == output][
                    :ranks
                ]
                probability[column, : len(alike)] = expit(logit[alike, column])
                spot[column, : len(alike)] = parts[alike]

        def padded(values: np.ndarray, fill: float) -> np.ndarray:
            return np.pad(
                values.astype(np.float32), [(0, self._most_objects - count), (0, 0)], constant_values=fill
            )

        return {
            "outline": outline,
            "logit": padded(logit, np.nan),
            "sureness": padded(found.sureness[:, None], np.nan)[:, 0],
            "token": padded(found.token, 0),
            "point": padded(parts[:, :2], np.nan),
            "probability": probability,
            "spot": spot,
        }

    @property
    def without_examples(self) -> list[str]:
        """Return the instances that the prompter had no examples of, and so never detects."""
        by_category = categories(self.instances)
        return [
            instance
            for name in by_category
            if name not in dict(self.taught)
            for instance in by_category[name]
        ]

    def attributes(self) -> dict[str, str]:
        return self.encoder.attributes()

    def provenance(self) -> dict[str, str]:
        return _load(self).placement.describe()


def spot_shape(instances: tuple[str, ...]) -> tuple[int, int]:
    """Return the sizes along `category` and `rank`: how many categories, and the most instances in one."""
    by_category = categories(instances)
    return len(by_category), max(map(len, by_category.values()))


def spot_labels(instances: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return the coordinates `category` and `part` of the prompter's detections."""
    return {"category": np.array(list(categories(instances)), TEXT), "part": np.array(PARTS, TEXT)}


@lru_cache(maxsize=1)
def _load(stage: Sightings) -> Prompter:
    from surgtwin.models.prompter.prompter import Prompter
    from surgtwin.models.runtime.device import Placement

    dinov2, sam, weights = stage.encoder.fetch(), stage.segmenter.fetch(), stage.weights.fetch()
    return Prompter(
        dinov2,
        sam,
        Placement.choose(stage.precision, allow_int8=True),
        weights,
        dict(stage.taught),
        dict(stage.outlined),
    )
