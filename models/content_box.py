"""The part of a picture that the endoscope sees, found as in Surgformer's margin crop."""

import numpy as np
from PIL import Image, ImageFilter

WHOLE = np.array([0, 0, 1, 1])

_HEIGHT = 300
_BLACK = 15
_MEDIAN_RADIUS = 9


def content_box(rgb: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom edges as fractions of a (height, width, 3) uint8 picture.

    A picture that is black all over gets the whole frame.
    """
    height, width, _ = rgb.shape
    size = (max(1, round(width * _HEIGHT / height)), _HEIGHT)
    grey = Image.fromarray(rgb).convert("L").resize(size, Image.Resampling.BILINEAR)
    # The median of a two-level picture is a majority vote, which a box blur counts quickly.
    votes = grey.point(lambda value: 255 * (value > _BLACK)).filter(ImageFilter.BoxBlur(_MEDIAN_RADIUS))
    box = votes.point(lambda value: value > 127).getbbox() or (0, 0, *size)
    return np.array(box) / (*size, *size)


def window(box: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns that a box in fractions covers in an array of `shape`; never empty."""

    def span(start: float, stop: float, size: int) -> slice:
        first = min(round(start * size), size - 1)
        return slice(first, max(first + 1, round(stop * size)))

    left, top, right, bottom = box.tolist()
    return span(top, bottom, shape[0]), span(left, right, shape[1])


def square(rgb: np.ndarray, box: np.ndarray, side: int) -> np.ndarray:
    """What a box covers of a (height, width, 3) uint8 picture, squashed to (3, side, side)."""
    content = Image.fromarray(rgb[window(box, rgb.shape)])
    return np.asarray(content.resize((side, side), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
