"""Renders a phantom operation as an endoscope would see it, with the true masks and disparity."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgtwin.demo.operation import INSTANCES, Capsule, Operation

_FIELD_OF_VIEW = 1.42
_TEXTURE_SIDE = 640
_TEXTURE_REACH = 1.8

# Colour, how much the noise shows in it, gloss, and how much the noise bends the surface.
_MATERIALS = {
    "gallbladder": ((0.62, 0.68, 0.58), 0.1, 0.8, 0.14),
    "bag": ((0.88, 0.9, 0.95), 0.04, 0.7, 0.3),
    "steel": ((0.52, 0.53, 0.57), 0.02, 0.9, 0.0),
    "black": ((0.1, 0.1, 0.12), 0.03, 0.55, 0.0),
    "blue": ((0.14, 0.26, 0.6), 0.03, 0.55, 0.0),
    "ceramic": ((0.93, 0.9, 0.84), 0.02, 0.4, 0.0),
}


class RenderedFrame(NamedTuple):
    """Holds one rendered frame, with its true masks and disparity."""

    rgb: np.ndarray
    """(height, width, 3) uint8."""
    label_map: np.ndarray
    """(height, width) uint8: 0 for background, else 1 + the instance's number."""
    disparity: np.ndarray
    """(height, width) float32 in 0–1."""


class _Surface(NamedTuple):
    colour: Tensor
    tilt: Tensor
    """The x and y of the normal, as a complex number."""
    gloss: Tensor
    nearness: Tensor


class Phantom:
    """Renders the frames of a phantom operation."""

    def __init__(self, operation: Operation, width: int = 640, height: int = 360) -> None:
        self.operation, self.width, self.height = operation, width, height
        x, y = ((torch.arange(side) + 0.5 - side / 2) / (height / 2) for side in (width, height))
        self._pixels = x + 1j * y[:, None]
        radius = self._pixels.abs()
        self._lit = ((_FIELD_OF_VIEW - radius) / 0.02).clamp(0, 1) * (1 - 0.24 * radius**2)
        self._random = torch.Generator().manual_seed(operation.seed)
        self._abdomen = self._paint_abdomen()
        self._skin = torch.stack([self._noise(24), self._noise(22), self._noise(22), _veins(self._noise(9))])

    def view(self, time_s: float) -> RenderedFrame:
        """Render the frame at a time, with its true masks and disparity."""
        at = self._pixels - self.operation.camera(time_s)
        breathing = 0.015j * math.sin(1.4 * time_s) * (1 + at.imag)
        texture = _look_up(self._abdomen, at + breathing)
        surface = _Surface(texture[:3], torch.complex(texture[3], texture[4]), texture[5], texture[6])
        label_map = torch.zeros(at.shape, dtype=torch.uint8)
        for limb in self.operation.limbs(time_s):
            label_map[self._draw(limb, at, surface)] = 1 + INSTANCES.index(limb.instance)

        # The lamp is beside the lens: what faces it is bright and glints, and what is far is dim.
        facing = (-((surface.tilt + 0.16 * self._pixels + 0.12j).abs() ** 2)).exp()
        light = self._lit * (0.72 + 0.75 * surface.nearness)
        rgb = light * (surface.colour * (0.2 + 0.8 * facing) + surface.gloss * 0.75 * facing**140)
        inside = self._lit > 0
        pixels = (rgb.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous()
        return RenderedFrame(
            pixels.numpy(), (label_map * inside).numpy(), (surface.nearness.clamp(0, 1) * inside).numpy()
        )

    def _draw(self, limb: Capsule, at: Tensor, surface: _Surface) -> Tensor:
        """Paint a limb and its shadow on `surface`. Returns the pixels where it is seen."""
        axis = limb.end - limb.start
        local = (at - limb.start) / axis
        along = local.real.clamp(0, 1)
        radius = limb.radii[0] + (limb.radii[1] - limb.radii[0]) * along
        colour, mottling, gloss, roughness = _MATERIALS[limb.material]
        if roughness:  # Soft things swell and narrow along their length.
            radius = radius * (1 + 0.12 * torch.sin(6.5 * along + 0.4))
        offset = (local - along) * axis / radius
        distance = offset.abs()
        bulge = (1 - distance**2).clamp(min=0).sqrt()
        nearness = limb.nearness[0] + (limb.nearness[1] - limb.nearness[0]) * along + 0.3 * radius * bulge
        in_front = nearness > surface.nearness
        seen = in_front & (distance < 1)
        surface.colour.mul_(1 - 0.45 * in_front * (1 - (distance - 1) * radius / 0.1).clamp(0, 1) ** 2)

        mottle, bend_x, bend_y, veins = _look_up(self._skin, (local[seen] * abs(axis))[None])[:, 0]
        painted = torch.tensor(colour)[:, None] * (1 + mottling * mottle)
        if limb.material == "gallbladder":
            painted = painted.lerp(torch.tensor([0.6, 0.2, 0.2])[:, None], 0.6 * veins)
        surface.colour[:, seen] = painted
        surface.tilt[seen] = 0.92 * offset[seen] + 0.5 * roughness * torch.complex(bend_x, bend_y)
        surface.gloss[seen] = gloss
        surface.nearness[seen] = nearness[seen]
        return seen

    def _paint_abdomen(self) -> Tensor:
        """Liver above and fat below, as a texture with the channels of a `_Surface`."""
        x = torch.linspace(-_TEXTURE_REACH, _TEXTURE_REACH, _TEXTURE_SIDE)
        y = x[:, None]
        below_edge = y - 0.32 - 0.1 * x + 0.13 * self._noise(5, octaves=2)
        fat = (below_edge / 0.02).sigmoid()
        lobules = self._noise(17, octaves=2).abs().sqrt()
        bed = (
            (1 - ((x + 0.1) / 0.5) ** 2 - ((y + 0.05 - 0.5 * x) / 0.27) ** 2 + 0.2 * self._noise(20)) * 4
        ).sigmoid()

        def tint(red: float, green: float, blue: float) -> Tensor:
            return torch.tensor([red, green, blue])[:, None, None]

        liver = tint(0.52, 0.2, 0.2) * (1 + 0.07 * self._noise(12) + 0.04 * self._noise(130, octaves=1))
        liver = liver.lerp(tint(0.5, 0.27, 0.16) * (1 + 0.25 * self._noise(50)), 0.8 * bed)
        omentum = tint(0.82, 0.44, 0.25).lerp(tint(0.95, 0.74, 0.36), lobules.clamp(0, 1))
        omentum = omentum.lerp(tint(0.66, 0.14, 0.12), 0.7 * _veins(self._noise(8)))
        crease = 1 - 0.6 * (-((below_edge / 0.07) ** 2)).exp()

        nearness = 0.16 + 0.05 * y + 0.025 * self._noise(4, octaves=2) + 0.07 * crease + fat * 0.012 * lobules
        down, across = torch.gradient(
            nearness + 0.0005 * self._noise(60, octaves=2), spacing=float(x[1] - x[0])
        )
        tilt_and_gloss = torch.stack([-1.3 * across, -1.3 * down, 0.3 + 0.3 * fat, nearness])
        return torch.cat([liver.lerp(omentum, fat) * crease, tilt_and_gloss])

    def _noise(self, cells: int, octaves: int = 3) -> Tensor:
        """A smooth random texture of unit spread, whose coarsest features are 1/cells of its side."""
        layers = (
            torch.randn(1, 1, cells * 2**n, cells * 2**n, generator=self._random) / 2**n
            for n in range(octaves)
        )
        texture = torch.cat([F.interpolate(layer, _TEXTURE_SIDE, mode="bicubic")[0] for layer in layers]).sum(
            0
        )
        return (texture - texture.mean()) / texture.std()


def _veins(noise: Tensor) -> Tensor:
    return (-((noise / 0.09) ** 2)).exp()


def _look_up(texture: Tensor, at: Tensor) -> Tensor:
    grid = torch.view_as_real(at / _TEXTURE_REACH)[None]
    return F.grid_sample(texture[None], grid, padding_mode="reflection", align_corners=False)[0]
