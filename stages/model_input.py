"""A video's results as a phase model reads them. Training and the phase stage share this, so they agree."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial

import numpy as np
from PIL import Image

from surgtwin.inputs.recording import GAP
from surgtwin.models.architecture import ClipArchitecture, Shape
from surgtwin.models.content_box import square, window
from surgtwin.models.twin_description import describe
from surgtwin.models.windows import look_back
from surgtwin.stages.contract import Inputs
from surgtwin.stages.frames import content_fractions

Frame = Mapping[str, np.ndarray]
"""One frame, with the fields that `dt_former` describes."""

PICTURE_FIELDS = ("rgb", "owner", "disparity")
_TOKENS = {
    "mask_token": ("masks", "token"),
    "present": ("masks", "present"),
    "encoder_token": ("depth", "encoder_token"),
    "decoder_token": ("depth", "decoder_token"),
}
_SIZES = {
    "feature": ("features", "feature"),
    "instances": ("masks", "instance"),
    "mask_token": ("masks", "feature"),
    "encoder_token": ("depth", "encoder_feature"),
    "decoder_token": ("depth", "decoder_feature"),
}
_TOKEN_ROWS = 256  # Tokens are compressed many frames at a time, so they are read that way too.


def needed(reads: tuple[str, ...]) -> tuple[str, ...]:
    """The stages to open for a model. Masks alone do not say where the content box is."""
    return ("frames", "masks") if reads == ("masks",) else reads


class ModelInput:
    def __init__(self, inputs: Inputs, reads: tuple[str, ...]) -> None:
        self._inputs, self._reads = inputs, reads
        self.time_s: np.ndarray = inputs[reads[0]]["time_s"].to_numpy()
        self._tokens = lru_cache(maxsize=1)(self._read_tokens)

    @property
    def step_s(self) -> float | None:
        """The real time between frames: longer than 1/fps for a sparse source, and None for one frame."""
        steps = np.diff(self.time_s)
        return float(f"{steps[steps < GAP * np.median(steps)].mean():.2g}") if len(steps) else None

    def shape(self, phases: int) -> Shape:
        sizes = {name: self._inputs[of].sizes[dim] for name, (of, dim) in _SIZES.items() if of in self._reads}
        return Shape(phases, self.step_s or 1.0, **sizes)

    def mismatch(self, shape: Shape) -> str | None:
        """How this video differs from those of `shape`, in a way that a model would misread."""
        if self.step_s and not 0.8 < self.step_s / shape.step_s < 1.25:
            return f"a frame every {self.step_s:g} s, not every {shape.step_s:g} s"
        if (width := self.shape(shape.phases).feature) != shape.feature:
            return f"{width} features, not {shape.feature}"
        return None

    def sequence(self) -> Frame:
        """A vector for each frame: the twin's description, the picture's features, or both in that order."""
        parts = [self._twin()] if "relief" in self._reads else []
        parts += [self._inputs["features"]["vector"].to_numpy()] if "features" in self._reads else []
        return {"feature": np.hstack(parts)}

    def frames(self, side: int | None) -> Callable[[int], Frame]:
        """By row. Without a side, they are those of the sequence."""
        if side:
            return partial(self.frame, side=side)
        vectors = self.sequence()["feature"]
        return lambda row: {"feature": vectors[row]}

    def frame(self, row: int, side: int) -> Frame:
        """The content box, squashed to a square, and the frame's tokens."""
        frame = {name: values[row % _TOKEN_ROWS] for name, values in self._tokens(row // _TOKEN_ROWS).items()}
        if "frames" in self._reads:
            frame["rgb"] = square(self._inputs["frames"]["rgb"][row].to_numpy(), self._boxes[row], side)
        if "masks" in self._reads:
            mask = self._inputs["masks"]["mask"][row].to_numpy()
            rows, columns = (
                span.start + ((np.arange(side) + 0.5) * (span.stop - span.start) / side).astype(int)
                for span in window(self._boxes[row], mask.shape[1:])
            )
            nearest = mask[:, rows[:, None], columns]
            frame["owner"] = (nearest.any(0) * (nearest.argmax(0) + 1)).astype(np.uint8)
        if "depth" in self._reads:
            disparity = self._inputs["depth"]["disparity"][row].to_numpy()
            content = Image.fromarray(disparity[window(self._boxes[row], disparity.shape)])
            frame["disparity"] = np.asarray(
                content.resize((side, side), Image.Resampling.BILINEAR), np.float16
            )
        return frame

    def _twin(self) -> np.ndarray:
        masks, scene, relief = (self._inputs[stage] for stage in ("masks", "scene", "relief"))
        arrays = (masks["token"], scene["area"], scene["centre"], scene["distance"], relief["disparity"])
        token, area, centre, distance, disparity = (each.to_numpy() for each in arrays)
        return describe(self.time_s, token, area, centre, distance, disparity, self._boxes)

    @cached_property
    def _boxes(self) -> np.ndarray:
        return content_fractions(self._inputs["depth" if "depth" in self._reads else "frames"])

    def _read_tokens(self, page: int) -> dict[str, np.ndarray]:
        rows = slice(page * _TOKEN_ROWS, (page + 1) * _TOKEN_ROWS)
        return {
            field: self._inputs[stage][name][rows].to_numpy()
            for field, (stage, name) in _TOKENS.items()
            if stage in self._reads
        }


def clip(frame: Callable[[int], Frame], time_s: np.ndarray, target: int, sizes: ClipArchitecture) -> Frame:
    """The pictures of the clip that ends at `target`, and that frame's tokens."""
    (rows,), _ = look_back(time_s, np.array([target]), sizes.clip_frames, sizes.clip_step_s)
    frames = [frame(row) for row in rows.tolist()]
    return {
        name: np.stack([each[name] for each in frames]) if name in PICTURE_FIELDS else value
        for name, value in frames[-1].items()
    }
