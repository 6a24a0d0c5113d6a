"""Depth Anything: disparity, and the tokens that DT Former reads beside it."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import InterpolationMode
from transformers import DepthAnythingForDepthEstimation

from surgtwin.models import ModelError
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.pretrained import load_pretrained

SHORT_SIDE = {"fast": 224, "reference": 518}

# A sliver of light in a dark picture must not be blown up to thousands of pixels.
_MOST_ELONGATION = 2.5


class DepthEstimate(NamedTuple):
    """Holds the disparity of one image, and the tokens that DT Former reads beside it."""

    disparity: np.ndarray
    """(height, width) in the model's own scale; larger is nearer."""
    encoder_token: np.ndarray
    """(4, width): the mean patch of each encoder stage that the decoder reads, early to late."""
    decoder_token: np.ndarray
    """(4, width): the mean of each decoder map, coarse to fine."""


class DepthRequest(NamedTuple):
    """Holds an image and the shape at which its disparity is wanted."""

    rgb: np.ndarray
    """(height, width, 3) uint8."""
    shape: tuple[int, ...]
    """The (height, width) of the disparity that is wanted."""


class DepthAnything:
    """Estimates the disparity and the depth tokens of images, in batches."""

    def __init__(self, model: Any, short_side: int, placement: Placement) -> None:
        """Takes over `model`, a frozen `DepthAnythingForDepthEstimation`."""
        if model.config.depth_estimation_type != "relative":
            raise ModelError("[depth] model gives metric depth, not disparity. Name a relative-depth model.")
        self.placement = placement
        self.batches = AdaptiveBatcher(placement.device)
        self._model = model.to(placement.device, placement.dtype, memory_format=torch.channels_last)
        self._short_side = short_side

    @classmethod
    def load(cls, folder: Path, short_side: int, placement: Placement) -> Self:
        """Load a Depth Anything from a folder in transformers' format."""
        return cls(load_pretrained(DepthAnythingForDepthEstimation, folder), short_side, placement)

    @torch.inference_mode()
    def __call__(self, requests: Sequence[DepthRequest]) -> list[DepthEstimate]:
        return [
            DepthEstimate(*map(to_numpy, tensors))
            for grid, group in groupby(requests, self._grid)
            for tensors in self.batches.all(partial(self._estimate, grid), list(group))
        ]

    def _grid(self, request: DepthRequest) -> tuple[int, ...]:
        """Return how many rows and columns of patches the image is resized to."""
        sides = request.rgb.shape[:2]
        patches = self._short_side / self._model.config.patch_size
        return tuple(round(patches * min(side / min(sides), _MOST_ELONGATION)) for side in sides)

    def _estimate(self, grid: tuple[int, ...], requests: list[DepthRequest]) -> list[tuple[Tensor, ...]]:
        height, width = (count * self._model.config.patch_size for count in grid)
        pixels = self.placement.pixels(
            [each.rgb for each in requests], (height, width), InterpolationMode.BICUBIC
        )
        encoded = self._model.backbone(pixels).feature_maps
        decoded = self._model.neck(encoded, *grid)
        maps = [
            F.interpolate(disparity[None, None], each.shape, mode="bilinear", antialias=True)[0, 0]
            for disparity, each in zip(self._model.head(decoded, *grid).float(), requests, strict=True)
        ]
        encoder_tokens = torch.stack([stage[:, 1:].float().mean(1) for stage in encoded], dim=1)
        decoder_tokens = torch.stack([stage.float().mean((2, 3)) for stage in decoded], dim=1)
        return list(zip(maps, encoder_tokens, decoder_tokens, strict=True))
