"""Changes of appearance that leave the operation as it was: Cholec80-C, and what operating rooms produce.

Pictures here are (height, width, 3) float32, from 0 to 1. Lengths are shares of the picture's height, so that
a severity looks the same at any size.
"""

import io
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageFilter

SEVERITIES = (1, 2, 3, 4, 5)
CHOLEC80_C = "cholec80-c"

_BORDER = 15 / 255
_PUFF_S = 8
_SMOKE = np.array([0.78, 0.78, 0.8], np.float32)
_GREASE = np.array([0.7, 0.55, 0.4], np.float32)
_PHOTONS = 2000
"""That a white pixel gathers at full light."""


class CorruptionParameters(NamedTuple):
    """Holds what a corruption depends on: its severity from 1 to 5, a seed, and the frame's time."""

    severity: int
    seed: int
    time_s: float

    def of(self, *amounts: float) -> float:
        """Return the one of five amounts that belongs to this severity."""
        return amounts[self.severity - 1]


def hue(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Shift the hue: H ← (H + h) mod 1."""
    value, chroma = x.max(2, keepdims=True), np.ptp(x, axis=2, keepdims=True)
    sixths = np.array([0, 2, 4], np.float32) + (np.roll(x, -1, 2) - np.roll(x, 1, 2)) / chroma.clip(1e-9)
    shift = dose.of(0.05, 0.1, 0.15, 0.2, 0.25)
    turned = np.take_along_axis(sixths, x.argmax(2, keepdims=True), 2) + 6 * shift
    k = (np.array([5, 3, 1], np.float32) + turned) % 6
    return value - chroma * np.minimum(k, 4 - k).clip(0, 1)


def brightness(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Raise the brightness: V ← clip(V + c), as in ImageNet-C."""
    value = x.max(2, keepdims=True)
    colour = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return colour * (value + dose.of(0.1, 0.2, 0.3, 0.4, 0.5)).clip(max=1)


def contrast(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Lower the contrast: x ← μ + c(x − μ), as in ImageNet-C."""
    mean = x.mean((0, 1), dtype=float).astype(np.float32)
    return mean + dose.of(0.4, 0.3, 0.2, 0.1, 0.05) * (x - mean)


def cholec80_c(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Change the hue, then the brightness, then the contrast, all at one severity."""
    return contrast(brightness(hue(x, dose), dose), dose)


def smoke(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Add a haze of uneven thickness, in which each puff fades into the next."""
    puff, age = divmod(dose.time_s / _PUFF_S, 1)
    old, new = (_clouds(x, dose.seed, int(puff) + n) for n in (0, 1))
    thickness = dose.of(0.25, 0.5, 0.8, 1.2, 1.8) * 2 * (old + age * (new - old))
    return x + (1 - np.exp(-thickness)) * _lit(x) * (_SMOKE - x)


def blur(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Blur the picture, as if the lens were out of focus."""
    return _blurred(x, dose.of(0.003, 0.006, 0.01, 0.016, 0.024))


def smear(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Cover a share of the lens with grease, which stays where it is from frame to frame."""
    clouds = _clouds(x, dose.seed, 0)
    edge = float(np.quantile(clouds, 1 - dose.of(0.15, 0.3, 0.45, 0.6, 0.8)))
    covered = (0.5 + 8 * (clouds - edge)).clip(0, 1) * _lit(x)
    return x + covered * (0.7 * _blurred(x, 0.03) + 0.3 * _GREASE - x)


def low_light(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Dim the light, which adds shot noise. The light is linear, under a gamma of 2."""
    random = np.random.default_rng([dose.seed, round(1000 * dose.time_s)])
    return np.sqrt(random.poisson(x**2 * dose.of(0.4, 0.2, 0.1, 0.05, 0.02) * _PHOTONS) / _PHOTONS)


def compression(x: np.ndarray, dose: CorruptionParameters) -> np.ndarray:
    """Compress as JPEG at ImageNet-C's qualities. Its blocks are 8 pixels wide at any size."""
    Image.fromarray(_bytes(x)).save(file := io.BytesIO(), "JPEG", quality=dose.of(25, 18, 15, 10, 7))
    return np.asarray(Image.open(file), np.float32) / 255


KINDS: dict[str, Callable[[np.ndarray, CorruptionParameters], np.ndarray]] = {
    change.__name__.replace("_", "-"): change
    for change in (cholec80_c, hue, brightness, contrast, smoke, blur, smear, low_light, compression)
}
VERSION = 1
"""Raised whenever a kind or a severity would give other pictures."""
TRAINED_ON = ("smoke", "smear")
"""The prompter sees these in its training."""
HELD_OUT = ("blur", "low-light", "compression")
"""Nothing is trained on these, and no choice was made by their scores. Keep it so."""


class Corruption(NamedTuple):
    """Names one of the `KINDS` at one of the `SEVERITIES`."""

    kind: str
    severity: int

    def __str__(self) -> str:
        return f"{self.kind}-{self.severity}"

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the corruption that a name such as `smoke-3` stands for."""
        kind, _, severity = name.rpartition("-")
        return cls(kind, int(severity))

    def apply(self, rgb: np.ndarray, time_s: float, seed: int = 0) -> np.ndarray:
        """Return a corrupted copy of a (height, width, 3) uint8 picture, which is rounded once.

        It depends on no other picture.
        """
        dose = CorruptionParameters(self.severity, seed, float(time_s))
        return _bytes(KINDS[self.kind](rgb / np.float32(255), dose))


def _bytes(x: np.ndarray) -> np.ndarray:
    return (255 * x.clip(0, 1)).round().astype(np.uint8)


def _lit(x: np.ndarray) -> np.ndarray:
    """Return weights that are 0 on the black border, which nothing in front of the lens can brighten."""
    return (x.max(2, keepdims=True) / _BORDER).clip(max=1) ** 2


def _blurred(x: np.ndarray, deviation: float) -> np.ndarray:
    picture = Image.fromarray(_bytes(x)).filter(ImageFilter.GaussianBlur(deviation * len(x)))
    return np.asarray(picture, np.float32) / 255


def _clouds(like: np.ndarray, *seed: int) -> np.ndarray:
    """Return (height, width, 1) smooth noise around 0.5."""
    random, (height, width, _) = np.random.default_rng(seed), like.shape
    grids = (Image.fromarray(random.random((cells, cells), np.float32)) for cells in (4, 8, 16))
    layers = [np.asarray(grid.resize((width, height), Image.Resampling.BICUBIC)) for grid in grids]
    return np.average(layers, axis=0, weights=np.array([4, 2, 1], np.float32))[..., None]
