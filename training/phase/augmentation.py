"""Random changes to images. All frames of a clip get the same. Pixels run from 0 to 255."""

import math
import random
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from surgtwin.methods.model_inputs.clips import PICTURE_FIELDS
from surgtwin.models.runtime.device import IMAGENET

Sample = dict[str, Tensor]

_COLOUR_CHANGES = [
    "AutoContrast", "Equalize", "Invert", "PosterizeIncreasing", "SolarizeIncreasing", "SolarizeAdd",
    "ColorIncreasing", "ContrastIncreasing", "BrightnessIncreasing", "SharpnessIncreasing",
]  # fmt: skip

shift_scale_rotate = v2.RandomApply(
    [v2.RandomAffine(15, (0.1, 0.1), (0.8, 1.5), interpolation=v2.InterpolationMode.BILINEAR)], p=0.7
)
"""TeCNO's augmentation of a frame."""


def crop(clip: Sample) -> Sample:
    """Crop all images of a clip to one random box, and resize them to the size that they had."""
    pictures = {name: clip[name] for name in PICTURE_FIELDS if name in clip}
    first = next(iter(pictures.values()))
    box, size = v2.RandomResizedCrop.get_params(first, [0.7, 1.0], [3 / 4, 4 / 3]), list(first.shape[-2:])
    return clip | {
        name: v2.functional.resized_crop(value, *box, size, v2.InterpolationMode.NEAREST_EXACT)
        if name == "label_map"
        else v2.functional.resized_crop(value.float(), *box, size)
        for name, value in pictures.items()
    }


def rand_augment(rgb: Tensor, *, colours_only: bool) -> Tensor:
    """Apply one draw of RandAugment to all frames of a (frames, 3, height, width) uint8 clip.

    Beside a twin, use `colours_only`: the pixels must stay where the masks are.
    """
    from timm.data.auto_augment import rand_augment_transform

    options = {"interpolation": Image.Resampling.BICUBIC, "translate_const": int(0.45 * rgb.shape[-1])}
    transform = rand_augment_transform(
        "rand-m7-n4-mstd0.5-inc1", options, _COLOUR_CHANGES if colours_only else None
    )
    seed, frames = int(torch.randint(2**31, ())), []
    for frame in rgb:
        random.seed(seed)  # timm draws from these two.
        np.random.seed(seed)
        frames.append(v2.functional.pil_to_tensor(transform(v2.functional.to_pil_image(frame))))
    return torch.stack(frames)


def flip(rgb: Tensor) -> Tensor:
    """Mirror a clip left to right, half of the time."""
    return rgb.flip(-1) if torch.rand(()) < 0.5 else rgb


def erase(rgb: Tensor) -> Tensor:
    """Fill a random rectangle with noise, one time in four. After normalisation it is standard normal."""
    if torch.rand(()) >= 0.25:
        return rgb
    marked = v2.RandomErasing(p=1, scale=(0.02, 1 / 3))(torch.ones(1, *rgb.shape[-2:])) == 0
    mean, std = 255 * torch.tensor(IMAGENET)[..., None, None]
    return torch.where(marked, mean + std * torch.randn(rgb.shape), rgb)


def mix(rgb: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Mix clips, and their (clips, phases) probabilities, with the reversed batch, by mixup or CutMix."""
    if torch.rand(()) < 0.5:
        own = float(torch.distributions.Beta(0.8, 0.8).sample())
        mixed = torch.lerp(rgb.flip(0), rgb, own)
    else:
        rows, columns = _cut_out(rgb.shape[-2:], math.sqrt(float(torch.rand(()))))
        mixed = rgb.clone()
        mixed[..., rows, columns] = rgb.flip(0)[..., rows, columns]
        own = 1 - mixed[..., rows, columns].numel() / mixed.numel()
    return mixed, torch.lerp(truth.flip(0), truth, own)


def _cut_out(shape: Sequence[int], share: float) -> list[slice]:
    centres = [int(torch.randint(side, ())) for side in shape]
    reaches = [int(side * share / 2) for side in shape]
    return [slice(max(0, at - reach), at + reach) for at, reach in zip(centres, reaches, strict=True)]
