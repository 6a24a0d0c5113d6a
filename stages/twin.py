"""A video's twin as DT Former reads it. Training and the phase stage share this, so they cannot disagree."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np
from PIL import Image

from surgtwin.models.architecture import Architecture, TwinShape
from surgtwin.models.content_box import window
from surgtwin.models.windows import look_back
from surgtwin.stages.contract import Inputs
from surgtwin.stages.frames import content_fractions

Frame = Mapping[str, np.ndarray]
"""One frame, with the fields of `dt_former.Twin`."""

PICTURE_FIELDS = ("owner", "disparity")
_TOKEN_ROWS = 256  # Tokens are compressed many frames at a time, so they are read that way too.


class TwinReader:
    def __init__(self, inputs: Inputs, side: int) -> None:
        self._masks, self._depth, self._side = inputs["masks"], inputs["depth"], side
        self._boxes = content_fractions(self._depth)
        self.time_s: np.ndarray = self._masks["time_s"].to_numpy()
        self.shape = TwinShape(
            instances=self._masks.sizes["instance"],
            mask_token=self._masks.sizes["feature"],
            encoder_token=self._depth.sizes["encoder_feature"],
            decoder_token=self._depth.sizes["decoder_feature"],
        )
        self._tokens = lru_cache(maxsize=1)(self._read_tokens)

    def frame(self, row: int) -> Frame:
        """The content box, squashed to a square, and the frame's tokens."""
        box, side = self._boxes[row], self._side
        mask, disparity = self._masks["mask"][row].to_numpy(), self._depth["disparity"][row].to_numpy()
        rows, columns = (
            span.start + ((np.arange(side) + 0.5) * (span.stop - span.start) / side).astype(int)
            for span in window(box, mask.shape[1:])
        )
        nearest = mask[:, rows[:, None], columns]
        content = Image.fromarray(disparity[window(box, disparity.shape)])
        return {
            "owner": (nearest.any(0) * (nearest.argmax(0) + 1)).astype(np.uint8),
            "disparity": np.asarray(content.resize((side, side), Image.Resampling.BILINEAR), np.float16),
            **{name: values[row % _TOKEN_ROWS] for name, values in self._tokens(row // _TOKEN_ROWS).items()},
        }

    def _read_tokens(self, page: int) -> dict[str, np.ndarray]:
        rows = slice(page * _TOKEN_ROWS, (page + 1) * _TOKEN_ROWS)
        return {
            "mask_token": self._masks["token"][rows].to_numpy(),
            "present": self._masks["present"][rows].to_numpy(),
            "encoder_token": self._depth["encoder_token"][rows].to_numpy(),
            "decoder_token": self._depth["decoder_token"][rows].to_numpy(),
        }


def clip(frame: Callable[[int], Frame], time_s: np.ndarray, target: int, architecture: Architecture) -> Frame:
    """The pictures of the clip that ends at `target`, and that frame's tokens."""
    (rows,), _ = look_back(time_s, np.array([target]), architecture.clip_frames, architecture.clip_step_s)
    frames = [frame(row) for row in rows.tolist()]
    return {**frames[-1], **{name: np.stack([each[name] for each in frames]) for name in PICTURE_FIELDS}}
