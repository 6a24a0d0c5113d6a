"""The only way that a video's pictures leave the store. Frames shot outside the body come out blank."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from surgtwin.experiments.results_of import Results
from surgtwin.flows.plan import Plan, State, make_plan
from surgtwin.inputs.study import Study
from surgtwin.painting import heat, overlaid
from surgtwin.stages.contract import Inputs, Need
from surgtwin.stages.outside import Outside, blanked
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.reader import open_result

_SHOWN = ("frames", "prompts", "masks", "depth")


class Footage:
    def __init__(self, inputs: Inputs, blanks: bool) -> None:
        self.inputs, self.time_s = inputs, inputs["frames"]["time_s"].to_numpy()
        self.blank = blanked(inputs) if blanks else np.zeros(len(self.time_s), bool)
        self.key = fingerprint({stage: result.attrs["key"] for stage, result in inputs.items()})
        """Changes whenever a picture would."""

    def frame(self, row: int, width: int) -> Image.Image:
        if self.blank[row]:
            return self._blank(width)
        picture = Image.fromarray(self.inputs["frames"]["rgb"][row].to_numpy())
        return picture.resize(self.size(width), Image.Resampling.BICUBIC)

    def with_masks(self, row: int, width: int) -> Image.Image:
        picture = self.frame(row, width)
        if self.blank[row] or "masks" not in self.inputs:
            return picture
        return overlaid(picture, self.inputs["masks"]["mask"][row].to_numpy())

    def depth(self, row: int, width: int) -> Image.Image:
        """A face can be recognised by its depth too."""
        if self.blank[row]:
            return self._blank(width)
        return heat(self.inputs["depth"]["disparity"][row].to_numpy()).resize(self.size(width))

    def size(self, width: int) -> tuple[int, int]:
        """The height is even, as video encoders need."""
        sizes = self.inputs["frames"].sizes
        return width, 2 * max(1, round(width * sizes["y"] / sizes["x"] / 2))

    def _blank(self, width: int) -> Image.Image:
        picture, font = Image.new("RGB", self.size(width), "#39404d"), ImageFont.load_default(width / 20)
        middle = (width / 2, picture.height / 2)
        ImageDraw.Draw(picture).text(middle, "Hidden: perhaps outside the body", "white", font, "mm")
        return picture


class Archive:
    """The footage of those videos that may be shown. One that could not be screened is not among them."""

    def __init__(self, study: Study, screened: Results, plan: Plan) -> None:
        self._study, self.screened, self._plan = study, screened, plan

    @classmethod
    def screen(cls, study: Study, videos: Sequence[str]) -> Self:
        stages = ["frames", *[Outside.name] * study.settings.privacy.blank_outside]
        return cls(study, Results.compute(study, stages, videos), make_plan(study, _SHOWN, videos))

    def __contains__(self, video: str) -> bool:
        return video in self.screened.addresses

    def footage(self, video: str) -> Footage:
        """With its masks and depth, if those are current."""
        inputs = self.screened.open(video)
        for step in (self._plan.steps[Need(stage, video)] for stage in _SHOWN):
            if step.job and step.state == State.CURRENT:
                inputs[step.need.stage] = open_result(self._study.store.path(step.job.recipe.address))
        return Footage(inputs, self._study.settings.privacy.blank_outside)
