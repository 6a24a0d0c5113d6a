"""Augmented views of the prompter's examples. Each is encoded once, and then learnt from many times."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import ColorJitter
from torchvision.transforms.v2.functional import resize

from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import content_box, square, window
from surgtwin.methods.imaging.corruptions import TRAINED_ON, Corruption
from surgtwin.training.prompter.examples import Example

_VIEWS, _FEWEST_VIEWS = 6, 120
"""Of each image of a dataset. A video's frames are views of each other, and get one unless they are few."""
_COLOURS = ColorJitter(0.3, 0.3, 0.3, 0.03)
_CLOSE_UPS = 1 / 6
"""Of the views of drawn examples. They often miss an organ that every whole example shows."""
_CORRUPTED, _SMALL = 0.3, 0.2
_SMALL_SIDE = 250
"""Datasets are often handed on at about this size."""


def choose_views(examples: Sequence[Example], most: int, seed: int) -> list[Example]:
    """Return the examples, repeated once for each view to make of them. Rare categories get more views."""
    if not examples:
        return []
    shows = [[name for name, seen in each.in_view.items() if seen] or [""] for each in examples]
    counts = Counter(name for names in shows for name in names)
    weights = np.array([min(counts[name] for name in names) ** -0.6 for names in shows])
    wanted = sum(1 if each.is_of_sequence else _VIEWS for each in examples)
    views = min(max(wanted, _FEWEST_VIEWS), _VIEWS * len(examples), most)
    # Evenly along the summed weights, so that each example gets its share to within one view.
    steps = (np.arange(views) + np.random.default_rng(seed).random()) * weights.sum() / views
    return [examples[n] for n in np.searchsorted(weights.cumsum(), steps).clip(max=len(examples) - 1)]


@dataclass(frozen=True)
class View:
    """Holds an example's content box as a square, turned, mirrored, tinted and at times smoked or smeared."""

    rgb: np.ndarray
    """(side, side, 3) uint8."""
    drawing: Mapping[str, Tensor]
    """By category, (2, side, side) from 0 to 1: what surely is of it, and what may be."""

    @classmethod
    def of(cls, example: Example, side: int) -> Self:
        """Make a view with torch's random numbers."""
        rgb, drawing = example.picture(), example.drawing() if example.drawing else {}
        box, warp = content_box(rgb), _warp(bool(drawing))
        pixels = torch.tensor(square(rgb, box, side))
        if torch.rand(()) < _SMALL:
            pixels = resize(pixels, [_SMALL_SIDE] * 2)
        seen = _warped(_COLOURS(pixels), warp, side).round().byte().permute(1, 2, 0).contiguous().numpy()
        if torch.rand(()) < _CORRUPTED:
            kind, severity, seed = (int(torch.randint(n, ())) for n in (len(TRAINED_ON), 4, 2**31))
            seen = Corruption(TRAINED_ON[kind], 1 + severity).apply(seen, 0, seed)
        inside = window(box, rgb.shape)
        return cls(
            restored(seen),
            {
                name: _warped(torch.tensor(np.stack(each)[:, *inside]), warp, side)
                for name, each in drawing.items()
            },
        )

    def shares(self, category: str, cells: int) -> Tensor:
        """Return a category's drawing as (2, cells, cells) shares of each cell; zero if it is not drawn."""
        if category not in self.drawing:
            return torch.zeros(2, cells, cells)
        return F.adaptive_avg_pool2d(self.drawing[category], cells)


def _warp(is_drawn: bool) -> Tensor:
    """Return a random (1, 2, 3) affine matrix.

    Without a drawing it stays mild, since nothing would tell if it cut an instrument off.
    """
    strength = 1.0 if is_drawn else 0.3
    zoom, turn, stretch, right, down = ((2 * torch.rand(5) - 1) * strength).tolist()
    scale, aspect, shift = math.exp(0.25 * zoom - 0.1 * strength), math.exp(0.15 * stretch), 0.12
    if is_drawn and torch.rand(()) < _CLOSE_UPS:
        scale, shift = 0.55 * scale, 0.55
    cos, sin = scale * math.cos(0.6 * turn), scale * math.sin(0.6 * turn)
    mirror = 1 - 2 * int(torch.randint(2, ()))
    return torch.tensor(
        [[[mirror * cos * aspect, -sin, right * shift], [mirror * sin, cos / aspect, down * shift]]]
    )


def _warped(layers: Tensor, warp: Tensor, side: int) -> Tensor:
    grid = F.affine_grid(warp, [1, 1, side, side], align_corners=False)
    return F.grid_sample(layers[None].float(), grid, align_corners=False)[0]
