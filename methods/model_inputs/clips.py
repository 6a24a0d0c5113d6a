"""A video as short clips, each of which ends at the frame that it is to classify."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from PIL import Image

from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import square, window
from surgtwin.methods.model_inputs.base import Fields, ModelInput, Prediction, Predictor
from surgtwin.methods.time_series import look_back, spans, stack

CLIP_STAGES = ("frames", "masks", "depth")
PICTURE_FIELDS = ("rgb", "label_map", "disparity")

_TOKENS = {
    "mask_token": ("masks", "token"),
    "present": ("masks", "present"),
    "encoder_token": ("depth", "encoder_token"),
    "decoder_token": ("depth", "decoder_token"),
}
_WIDTHS = {
    "instances": ("masks", "instance"),
    "mask_token": ("masks", "feature"),
    "encoder_token": ("depth", "encoder_feature"),
    "decoder_token": ("depth", "decoder_feature"),
}
_TOKEN_ROWS = 256  # Tokens are compressed many frames at a time, so they are read that way too.


@dataclass(frozen=True)
class ClipFormat:
    """Says what a clip holds: which of `CLIP_STAGES`, how many frames, how far apart, and how large."""

    reads: Sequence[str]
    frames: int
    step_s: float
    side: int
    restores_colours: bool = False

    def clip(self, frame: Callable[[int], Fields], time_s: np.ndarray, target: int) -> Fields:
        """Return the images of the clip that ends at row `target`, and that frame's tokens."""
        (rows,), _ = look_back(time_s, np.array([target]), self.frames, self.step_s)
        frames = [frame(row) for row in rows.tolist()]
        return {
            name: np.stack([each[name] for each in frames]) if name in PICTURE_FIELDS else value
            for name, value in frames[-1].items()
        }


class ClipInput(ModelInput):
    """Gives a video to a model clip by clip. `block` is the number of predictions in one block."""

    def __init__(self, inputs: Inputs, form: ClipFormat, block: int = 1) -> None:
        super().__init__(inputs)
        self._form, self._block = form, block
        self._tokens = lru_cache(maxsize=1)(self._read_tokens)

    def widths(self) -> dict[str, int]:
        reads = self._form.reads
        return {name: self.inputs[of].sizes[dim] for name, (of, dim) in _WIDTHS.items() if of in reads}

    def frame(self, row: int) -> Fields:
        """Return a frame's content box, squashed to a square, and its tokens."""
        frame = {name: values[row % _TOKEN_ROWS] for name, values in self._tokens(row // _TOKEN_ROWS).items()}
        reads, side, box = self._form.reads, self._form.side, self._boxes[row]
        if "frames" in reads:
            rgb = self.inputs["frames"]["rgb"][row].to_numpy()
            frame["rgb"] = square(restored(rgb) if self._form.restores_colours else rgb, box, side)
        if "masks" in reads:
            mask = self.inputs["masks"]["mask"][row].to_numpy()
            rows, columns = (
                span.start + ((np.arange(side) + 0.5) * (span.stop - span.start) / side).astype(int)
                for span in window(box, mask.shape[1:])
            )
            nearest = mask[:, rows[:, None], columns]
            frame["label_map"] = (nearest.any(0) * (nearest.argmax(0) + 1)).astype(np.uint8)
        if "depth" in reads:
            disparity = self.inputs["depth"]["disparity"][row].to_numpy()
            content = Image.fromarray(disparity[window(box, disparity.shape)])
            frame["disparity"] = np.asarray(
                content.resize((side, side), Image.Resampling.BILINEAR), np.float16
            )
        return frame

    def clip(self, row: int) -> Fields:
        """Return the clip that ends at a row. Clips that follow each other share the reading of frames."""
        return self._form.clip(self._recent_frame, self.time_s, row)

    def predict(self, network: Predictor, start: int) -> Iterator[Prediction]:
        for span in spans(start, len(self.time_s), self._block):
            # One clip at a time: in a batch, a frame's last bits would depend on the frames after it.
            each = [network(stack([self.clip(row)])) for row in span]
            yield Prediction(*(np.concatenate(part) for part in zip(*each, strict=True)))

    def predict_without(self, network: Any, shape: InputShape, start: int) -> Iterator[np.ndarray]:
        for span in spans(start, len(self.time_s), self._block):
            logits = np.full((len(span), shape.instances, shape.phases), np.nan, np.float32)
            for logit, clip in zip(logits, map(self.clip, span), strict=True):
                seen = np.bincount(clip["label_map"].ravel(), minlength=1 + shape.instances)[1:] > 0
                for instance in np.flatnonzero(seen | clip["present"]).tolist():
                    logit[instance] = network.predict(stack([without(clip, instance)])).logit[0]
            yield logits

    @cached_property
    def _recent_frame(self) -> Callable[[int], Fields]:
        time_s, reach_s = self.time_s, self._form.frames * self._form.step_s
        rows_in_reach = np.searchsorted(time_s, time_s + reach_s) - np.arange(len(time_s))
        return lru_cache(maxsize=2 * int(rows_in_reach.max()))(self.frame)

    @cached_property
    def _boxes(self) -> np.ndarray:
        return content_fractions(self.inputs["depth" if "depth" in self._form.reads else "frames"])

    def _read_tokens(self, page: int) -> dict[str, np.ndarray]:
        rows = slice(page * _TOKEN_ROWS, (page + 1) * _TOKEN_ROWS)
        return {
            field: self.inputs[stage][name][rows].to_numpy()
            for field, (stage, name) in _TOKENS.items()
            if stage in self._form.reads
        }


def without(clip: Fields, instance: int) -> Fields:
    """Return a clip as if an instance had never been prompted. Depth and pixels still show it."""
    kept = np.arange(len(clip["present"])) != instance
    return {
        **clip,
        "label_map": clip["label_map"] * (clip["label_map"] != 1 + instance),
        "present": clip["present"] & kept,
        "mask_token": clip["mask_token"] * kept[:, None],
    }
