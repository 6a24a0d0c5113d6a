"""The part of the prompter that outlines whole objects.

DINOv2's patches know what a thing is, and SAM 2's feature maps know where it ends. A small convolutional
decoder joins them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.methods.detection.spots import GRID
from surgtwin.models.sam2.encoder import ImageFeatures
from surgtwin.models.sam2.profile import Profile

SAM_SIDE = 448
"""At this side, SAM 2's windows need no padding."""
PROFILE = Profile((SAM_SIDE, SAM_SIDE))

_SAM_WIDTHS = 256, 64, 32
_WIDTHS = 96, 32, 16
"""At strides 16, 8 and 4."""
_DROPOUT = 0.3


class Outliner(nn.Module):
    """Segments instruments, whatever their type, and each kind of anatomy that it has had masks of."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        coarse, medium, fine = _WIDTHS
        self.project, self.norm = nn.Linear(width, coarse), nn.BatchNorm2d(coarse)
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, each, 1), nn.BatchNorm2d(each))
            for inputs, each in zip(_SAM_WIDTHS, _WIDTHS, strict=True)
        )
        self.context = nn.Sequential(_convolution(coarse), _convolution(coarse))
        self.narrow = nn.ModuleList([nn.Conv2d(coarse, medium, 1), nn.Conv2d(medium, fine, 1)])
        self.sharpen = nn.ModuleList([_convolution(medium), _convolution(fine)])
        self.from_patches, self.from_coarse = nn.Conv2d(coarse, outputs, 1), nn.Conv2d(coarse, outputs, 1)
        self.from_fine = nn.Conv2d(fine, outputs, 1)
        self.handicap = nn.Buffer(torch.zeros(outputs))
        """Taken off a region's mean logit, to give the log-odds that the organ is in view at all."""
        self.to(memory_format=torch.channels_last)

    def forward(self, patches: Tensor, features: ImageFeatures) -> tuple[Tensor, Tensor]:
        """Map (images, GRID², width) patches and SAM 2's features to logits.

        They are (images, outputs, side / 4, side / 4). The second result is that of `roughly`.
        """
        embedded = self._embed(patches)
        coarse, *finer = (
            layer(maps.to(patches.dtype)) for layer, maps in zip(self.lateral, features[::-1], strict=True)
        )
        x = F.relu(_resized(embedded, coarse) + coarse)
        x = x + self.context(x)
        logit = self.from_coarse(x)
        for narrow, sharpen, maps in zip(self.narrow, self.sharpen, finer, strict=True):
            x = sharpen(F.relu(_resized(narrow(x), maps) + maps))
        return (_resized(logit, x) + self.from_fine(x)).float(), self.from_patches(embedded.relu()).float()

    def roughly(self, patches: Tensor) -> Tensor:
        """Map (images, GRID², width) patches alone to (images, outputs, GRID, GRID) logits."""
        return self.from_patches(self._embed(patches).relu())

    def _embed(self, patches: Tensor) -> Tensor:
        kept = F.dropout(self.project.weight.new_ones(patches.shape[2]), _DROPOUT, self.training)
        projected = F.linear(patches, self.project.weight * kept, self.project.bias)
        return self.norm(projected.mT.unflatten(2, (GRID, GRID)))


def _convolution(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")
