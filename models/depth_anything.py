"""Depth Anything: disparity, and the tokens that DT Former reads beside it."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional as F
from torchvision.transforms.v2 import InterpolationMode
from transformers import DepthAnythingForDepthEstimation

from surgtwin.models import ModelError
from surgtwin.models.device import Placement, to_numpy
from surgtwin.models.pretrained import load_pretrained

# A sliver of light in a dark picture must not be blown up to thousands of pixels.
_MOST_ELONGATION = 2.5


class Estimate(NamedTuple):
    disparity: np.ndarray
    """(height, width) in the model's own scale; larger is nearer."""
    encoder_token: np.ndarray
    """(4, width): the mean patch of each encoder stage that the decoder reads, early to late."""
    decoder_token: np.ndarray
    """(4, width): the mean of each decoder map, coarse to fine."""


class DepthAnything:
    def __init__(self, model: Any, short_side: int, placement: Placement) -> None:
        """Takes over `model`, a frozen `DepthAnythingForDepthEstimation`."""
        if model.config.depth_estimation_type != "relative":
            raise ModelError("[depth] model gives metric depth, not disparity. Name a relative-depth model.")
        self.placement = placement
        self._model = model.to(placement.device, placement.dtype)
        self._short_side = short_side

    @classmethod
    def load(cls, folder: Path, short_side: int, placement: Placement) -> Self:
        return cls(load_pretrained(DepthAnythingForDepthEstimation, folder), short_side, placement)

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray, shape: tuple[int, ...]) -> Estimate:
        """`rgb` is (height, width, 3) uint8. The disparity comes back with `shape`."""
        patch = self._model.config.patch_size
        rows, columns = (
            round(self._short_side * min(side / min(rgb.shape[:2]), _MOST_ELONGATION) / patch)
            for side in rgb.shape[:2]
        )
        pixels = self.placement.pixels(rgb, (rows * patch, columns * patch), InterpolationMode.BICUBIC)
        encoded = self._model.backbone(pixels).feature_maps
        decoded = self._model.neck(encoded, rows, columns)
        disparity = self._model.head(decoded, rows, columns).float()
        return Estimate(
            to_numpy(F.interpolate(disparity[None], shape, mode="bilinear", antialias=True)[0, 0]),
            to_numpy(torch.cat([stage[:, 1:].float().mean(1) for stage in encoded])),
            to_numpy(torch.cat([stage.float().mean((2, 3)) for stage in decoded])),
        )
