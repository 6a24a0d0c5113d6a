"""Depth Anything: disparity, and the tokens that DT Former reads beside it."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional as F
from transformers import DepthAnythingForDepthEstimation

from surgtwin.models import ModelError
from surgtwin.models.encoders.dinov2 import Dinov2
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.pretrained import load_pretrained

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

    def __init__(self, model: Any, short_side: int, placement: Placement, stride: int = 1) -> None:
        """Takes over `model`, a frozen `DepthAnythingForDepthEstimation`.

        Its head computes the disparity only of every `stride`-th row and column.
        """
        if model.config.depth_estimation_type != "relative":
            raise ModelError("[depth] model gives metric depth, not disparity. Name a relative-depth model.")
        self.placement = placement
        self.batches = AdaptiveBatcher(placement.device)
        self._short_side, self._patch = short_side, model.config.patch_size
        self._encoder = Dinov2(model.backbone, model.backbone.out_indices, placement)
        self._norm, self._neck, self._head = (
            part.to(placement.device, placement.dtype, memory_format=torch.channels_last)
            for part in (model.backbone.layernorm, model.neck, model.head)
        )
        self._head.conv2.stride = (stride, stride)

    @classmethod
    def load(cls, folder: Path, short_side: int, placement: Placement, stride: int = 1) -> Self:
        """Load a Depth Anything from a folder in transformers' format."""
        return cls(load_pretrained(DepthAnythingForDepthEstimation, folder), short_side, placement, stride)

    @torch.inference_mode()
    def __call__(self, requests: Sequence[DepthRequest]) -> list[DepthEstimate]:
        return [
            estimate
            for grid, group in groupby(requests, self._grid)
            for estimate in self.batches.all(partial(self._estimate, grid), list(group))
        ]

    def _grid(self, request: DepthRequest) -> tuple[int, ...]:
        """Return how many rows and columns of patches the image is resized to."""
        sides = request.rgb.shape[:2]
        patches = self._short_side / self._patch
        return tuple(round(patches * min(side / min(sides), _MOST_ELONGATION)) for side in sides)

    def _estimate(self, grid: tuple[int, ...], requests: list[DepthRequest]) -> list[DepthEstimate]:
        size = grid[0] * self._patch, grid[1] * self._patch
        pixels = self.placement.pixels([each.rgb for each in requests], size, "bicubic")
        encoded = [self._norm(tokens) for tokens in self._encoder(pixels)]
        decoded = self._neck(encoded, *grid)
        encoder_tokens = torch.stack([stage[:, 1:].mean(1, dtype=torch.float32) for stage in encoded], dim=1)
        decoder_tokens = torch.stack([stage.mean((2, 3), dtype=torch.float32) for stage in decoded], dim=1)
        maps = [
            F.interpolate(disparity[None, None], each.shape, mode="bilinear", antialias=True)[0, 0].numpy()
            for disparity, each in zip(self._head(decoded, *grid).float().cpu(), requests, strict=True)
        ]
        return list(map(DepthEstimate, maps, to_numpy(encoder_tokens), to_numpy(decoder_tokens)))
