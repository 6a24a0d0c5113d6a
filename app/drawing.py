"""How masks, disparity, phases and times look, in every picture and page."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont

_COLOURS = (
    "3ddc84",
    "4aa8ff",
    "b18cff",
    "00d8d8",
    "ff8fc7",
    "ffd23f",
    "ff6b6b",
    "ff9a3c",
    "c6f24e",
    "f45bff",
)
_PHASES = ("4477aa", "66ccee", "228833", "ccbb44", "ee6677", "aa3377", "8d8d8d", "ee7733", "332288", "44aa99")
"""Paul Tol's, which most colour-blind readers can tell apart."""
_FAR_TO_NEAR = np.array([(8, 6, 28), (70, 20, 110), (180, 55, 110), (250, 140, 70), (252, 245, 180)])


def colours(count: int) -> list[str]:
    """Return a `#rrggbb` colour for each of `count` instances."""
    return [f"#{_COLOURS[number % len(_COLOURS)]}" for number in range(count)]


def phase_colours(count: int) -> list[str]:
    """Return a `#rrggbb` colour for each of `count` phases."""
    return [f"#{_PHASES[number % len(_PHASES)]}" for number in range(count)]


def overlaid(picture: Image.Image, masks: Sequence[np.ndarray] | np.ndarray) -> Image.Image:
    """Return a copy of an image with each instance's (height, width) mask tinted and outlined."""
    painted = picture.copy()
    for mask, colour in zip(masks, colours(len(masks)), strict=True):
        if mask.any():
            shape = Image.fromarray(mask).convert("L").resize(picture.size, Image.Resampling.NEAREST)
            core = np.asarray(shape.filter(ImageFilter.BoxBlur(1 + picture.width // 640))) == 255
            opacity = np.where(core, 100, np.asarray(shape)).astype(np.uint8)
            painted.paste(ImageColor.getrgb(colour), mask=Image.fromarray(opacity))
    return painted


def labelled(image: Image.Image, masks: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Return an image with each instance's name written in the middle of its (height, width) mask."""
    pen, font = ImageDraw.Draw(image := image.copy()), ImageFont.load_default(max(10, image.width / 45))
    for mask, name in zip(masks, names, strict=True):
        if len(pixels := np.argwhere(mask)):
            y, x = pixels[np.square(pixels - pixels.mean(0)).sum(1).argmin()] / mask.shape
            at = (x * image.width, y * image.height)
            pen.text(at, name, "white", font, "mm", stroke_width=2, stroke_fill="black")
    return image


def heat(disparity: np.ndarray) -> Image.Image:
    """Return a (height, width) disparity from 0 to 1 as a colour image, in which near is bright."""
    stops = np.linspace(0, 1, len(_FAR_TO_NEAR))
    return Image.fromarray(
        np.dstack([np.interp(disparity, stops, tone) for tone in _FAR_TO_NEAR.T]).astype(np.uint8)
    )
