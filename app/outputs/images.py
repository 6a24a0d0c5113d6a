"""The only way that a video's pictures leave the store. What could identify a patient comes out blank."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from surgtwin.drawing import heat, overlaid
from surgtwin.flows.plan import Plan, State, make_plan
from surgtwin.flows.results import ResultSet
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.video.source import Size, Source
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.imaging.outside import is_outside, redness
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.outside import Outside, blanked
from surgtwin.stages.redaction import Redaction
from surgtwin.storage_schema.keys import fingerprint

_SHOWN = ("frames", "prompts", "masks", "depth")


class RedactedVideo:
    """Draws one video's images, blanked by the stages `outside` and `redaction` if `inputs` has them."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.time_s = inputs, inputs["frames"]["time_s"].to_numpy()
        self.blank = blanked(inputs) if Outside.name in inputs else np.zeros(len(self.time_s), bool)
        self.key = fingerprint({stage: result.attrs["key"] for stage, result in inputs.items()})
        """Changes whenever a picture would."""

    def frame(self, row: int, width: int) -> Image.Image:
        """Return the redacted frame `row`, scaled to `width`."""
        return self._shown(self._rgb(row), row, width)

    def with_masks(self, row: int, width: int) -> Image.Image:
        """Return the redacted frame `row` with its masks drawn on it, if the video has any."""
        if self.blank[row] or "masks" not in self.inputs:
            return self.frame(row, width)
        masks = self.inputs["masks"]["mask"][row].to_numpy() & self._visible(row)
        return overlaid(self.frame(row, width), masks)

    def depth(self, row: int, width: int) -> Image.Image:
        """Return a frame's disparity as a colour image, redacted like the frame.

        A face or a name can be recognised by its depth too.
        """
        return self._shown(heat(self.inputs["depth"]["disparity"][row].to_numpy()), row, width)

    def footage(self, source: Source, positions: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the recording's own pictures at rising `positions`, redacted and of the frames' size.

        The screens have seen only the frames. A picture between two of them shows what both may show, and
        is blank if its own colours speak of the world outside.
        """
        sizes = self.inputs["frames"].sizes
        size, times_s = Size(sizes["x"], sizes["y"]), source.timeline.time_s[positions]
        before, after = (
            np.searchsorted(self.time_s, times_s, "right") - 1,
            np.searchsorted(self.time_s, times_s),
        )
        blank = np.asarray(self._blank(size.width).resize(size))

        @lru_cache(maxsize=1)
        def visible(*rows: int) -> np.ndarray:
            return np.logical_and.reduce(list(map(self._visible, rows)))[..., None].repeat(3, 2)

        neighbours = np.c_[before, after].clip(0, len(self.time_s) - 1).tolist()
        for picture, rows in zip(source.pictures(positions, size), neighbours, strict=True):
            looks_outside = Outside.name in self.inputs and is_outside(0, redness(picture))
            yield blank if looks_outside or self.blank[rows].any() else picture * visible(*rows)

    def size(self, width: int) -> tuple[int, int]:
        """Return an image's (width, height) at this width. The height is even, as video encoders need."""
        sizes = self.inputs["frames"].sizes
        return width, 2 * max(1, round(width * sizes["y"] / sizes["x"] / 2))

    def _rgb(self, row: int) -> Image.Image:
        return Image.fromarray(self.inputs["frames"]["rgb"][row].to_numpy())

    def _visible(self, row: int) -> np.ndarray:
        if Redaction.name not in self.inputs:
            return np.ones(self.inputs["frames"]["rgb"].shape[1:3], bool)
        return self.inputs[Redaction.name]["visible"][row].to_numpy()

    def _shown(self, picture: Image.Image, row: int, width: int) -> Image.Image:
        """It is blacked out before it is scaled, so that nothing bleeds into what stays."""
        if self.blank[row]:
            return self._blank(width)
        hidden = Image.fromarray(~self._visible(row))
        (picture := picture.resize(hidden.size)).paste(0, mask=hidden)
        return picture.resize(self.size(width), Image.Resampling.BICUBIC)

    def _blank(self, width: int) -> Image.Image:
        picture, font = Image.new("RGB", self.size(width), "#39404d"), ImageFont.load_default(width / 20)
        middle = (width / 2, picture.height / 2)
        ImageDraw.Draw(picture).text(middle, "Hidden: perhaps outside the body", "white", font, "mm")
        return picture


class ScreenedVideos:
    """Gives the images of the videos that may be shown. One that could not be screened is left out."""

    def __init__(self, study: StudyFolder, screened: ResultSet, plan: Plan) -> None:
        self._study, self.screened, self._plan = study, screened, plan

    @classmethod
    def screen(cls, study: StudyFolder, videos: Sequence[str]) -> Self:
        """Compute the frames and the privacy stages that apply, and return the videos that have them."""
        context = Context(study)
        stages = ["frames", *(stage.name for stage in (Outside, Redaction) if stage.applies(context))]
        return cls(study, ResultSet.compute(study, stages, videos), make_plan(study, _SHOWN, videos))

    def __contains__(self, video: str) -> bool:
        return video in self.screened.addresses

    def images(self, video: str) -> RedactedVideo:
        """Return a video's redacted images, with its masks and depth if those are current."""
        inputs = self.screened.open(video)
        for step in (self._plan.steps[StepId(stage, video)] for stage in _SHOWN):
            if step.id.stage not in inputs and step.state == State.CURRENT:
                inputs[step.id.stage] = step.open(self._study.store)
        return RedactedVideo(inputs)
