"""A stand-in for Depth Anything, for where its weights cannot be had.

It has the real architecture, with DINOv2 as the encoder and a decoder fitted on phantoms. It exercises the
real loader and stages. It knows nothing about the depth of real tissue.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Model

from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.methods.imaging.content_box import content_box, window
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.runtime.pretrained import load_pretrained

NOTICE = "DINOv2 with a depth decoder fitted on phantoms, not Depth Anything."

_ENCODER = "facebook/dinov2-small"
_SEEDS = range(100, 106)  # None of the demo's operations.
_GRID = (16, 23)
_CROP = 8
_BATCH = 4


def fit_stand_in(
    folder: Path, steps: int = 240, report: Callable[[int, int], None] = lambda *_: None
) -> None:
    """Fit a depth decoder on phantoms over a frozen DINOv2, and save the whole model to `folder`."""
    torch.manual_seed(0)
    placement = Placement.choose("float32", allow_apple=False)
    model = DepthAnythingForDepthEstimation(DepthAnythingConfig(stand_in=NOTICE))
    encoder = load_pretrained(Dinov2Model, hub.cached(_ENCODER) or hub.download(_ENCODER))
    model.backbone.load_state_dict(encoder.state_dict())
    decoder = torch.nn.ModuleList([model.neck, model.head])
    for layer in decoder.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            layer.reset_parameters()
    # While fitting only: one step below zero, and the final ReLU would never pass a gradient again.
    model.head.activation2 = torch.nn.Identity()
    model.to(placement.device).eval()

    patch = model.config.patch_size
    size = (_GRID[0] * patch, _GRID[1] * patch)
    examples = []
    for seed in _SEEDS:
        phantom = Phantom(Operation(seed))
        for time_s in range(seed % 7, phantom.operation.duration_s, 8):
            view = phantom.view(time_s)
            content = window(content_box(view.rgb), view.rgb.shape)
            with torch.no_grad():
                stages = model.backbone(placement.pixels([view.rgb[content]], size, "bicubic"))
            truth = F.interpolate(torch.tensor(view.disparity[content])[None, None], size, mode="bilinear")
            maps = torch.cat(stages.feature_maps)[:, 1:].unflatten(1, _GRID)
            examples.append((maps, truth[0, 0].to(placement.device)))

    optimiser = torch.optim.AdamW(decoder.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-4, total_steps=steps)
    random = np.random.default_rng(0)
    for step in range(steps):
        report(step, steps)
        features, truths = [], []
        for number in random.integers(len(examples), size=_BATCH):
            maps, truth = examples[number]
            top, left = (int(random.integers(side - _CROP + 1)) for side in _GRID)
            features.append(maps[:, top : top + _CROP, left : left + _CROP].flatten(1, 2))
            truths.append(truth[top * patch : (top + _CROP) * patch, left * patch : (left + _CROP) * patch])
        with_class_token = F.pad(torch.stack(features, dim=1), (0, 0, 1, 0))
        predicted = model.head(model.neck(list(with_class_token), _CROP, _CROP), _CROP, _CROP)
        optimiser.zero_grad()
        F.l1_loss(predicted, torch.stack(truths)).backward()
        optimiser.step()
        schedule.step()
    model.save_pretrained(folder)
