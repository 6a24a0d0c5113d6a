"""Which pixels a report or an overlay video may show: the endoscope's image, and nothing drawn on it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.imaging.content_box import window
from surgtwin.methods.time_series import spans
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, copied_coordinates
from surgtwin.stages.outside import PrivacySettings
from surgtwin.storage_schema.arrays import GRID, TIMELINE, Array, Values

_BLOCK = 128


@dataclass(frozen=True)
class Redaction(Stage):
    """Finds the border, fixed text and insets. It looks ahead, and no model reads it."""

    name = "redaction"
    is_minor = True
    looks_ahead = True
    version = 1
    reads = ("frames",)
    arrays = (
        Array("visible", ("frame", "y", "x"), "bool", "Whether it may be shown", pictures_per_file=1024),
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        return context.settings.of(PrivacySettings).blank_overlays

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.015, 300)

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["frames"], "y", "x")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        from surgtwin.methods.imaging.redaction import visible_pixels

        rgb, boxes = inputs["frames"]["rgb"], content_fractions(inputs["frames"])
        masks = visible_pixels(lambda row: rgb[row].to_numpy(), rgb["time_s"].to_numpy(), start)
        for span in spans(start, len(boxes), _BLOCK):
            visible = np.zeros((len(span), *rgb.shape[1:3]), bool)
            for frame, box, mask in zip(visible, boxes[span], masks, strict=False):
                screened = window(box, mask.shape)  # The screen for faces has seen no more than this.
                frame[screened] = mask[screened]
            yield Block({"visible": visible})
