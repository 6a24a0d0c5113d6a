"""The frozen DINOv2 whose patches the prompter reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.methods.detection.spots import GRID
from surgtwin.models.encoders.dinov2 import Dinov2
from surgtwin.models.prompter.checkpoint import load_dinov2
from surgtwin.models.runtime.device import Placement, normalised

TAPS = (8 / 12, 10 / 12, 1)
"""How deep the layers that are read lie."""


class PatchEncoder(nn.Module):
    """Encodes the patches of an image with three late layers of a frozen DINOv2."""

    def __init__(self, path: Path, placement: Placement) -> None:
        super().__init__()
        model = load_dinov2(path)
        self.placement = placement
        self.width: int = len(TAPS) * model.config.hidden_size
        self.dinov2 = Dinov2(
            model, [round(depth * len(model.encoder.layer)) for depth in TAPS], self.placement
        )

    @torch.inference_mode()
    def forward(self, squares: Sequence[np.ndarray]) -> Tensor:
        """Map (3, SIDE, SIDE) uint8 images to (images, GRID², width) patch features."""
        pixels = normalised(self.placement.send(torch.tensor(np.stack(squares)))).to(self.placement.dtype)
        patches = (tokens[:, -(GRID**2) :].float() for tokens in self.dinov2(pixels))
        return torch.cat([F.layer_norm(each, each.shape[2:]) for each in patches], dim=2)
