"""Brings a washed-out, dim or tinted picture back to the colours that networks know.

Each picture is judged alone, and an ordinary one is left exactly as it is. The bounds of "ordinary"
hold 96% of the 353 frames of CholecT50 that they were chosen on.
"""

import numpy as np
from PIL import Image

_DARKEST, _BRIGHTEST = 30, 130
"""An ordinary picture spans at least these levels."""
_MOST_BRIGHTENING = 4
_NARROWEST = 4
"""A picture with fewer levels than this shows nothing, and stretching it would only show noise."""
_TISSUE_DEGREES = 5
"""The hue of the abdomen: red, with a little yellow."""
_DOUBT_DEGREES = 20, 35
"""Nearer to tissue than the first, a hue stays. Beyond the second, it is turned all the way back."""
_DOUBT_SATURATION = 0.1, 0.2
"""A picture that is nearly grey has no hue to go by."""
_AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


def restored(rgb: np.ndarray) -> np.ndarray:
    """Return a (height, width, 3) uint8 picture with ordinary colours, by one affine map of them."""
    step = max(1, len(rgb) // 60)
    colours = rgb[::step, ::step].reshape(-1, 3)
    mean, (low, high) = colours.mean(0), np.percentile(colours.mean(1), [1, 99])
    if high - low < _NARROWEST:
        return rgb
    white = np.clip(_BRIGHTEST, high, _MOST_BRIGHTENING * high)
    veil = low * np.clip(low * white / high / _DARKEST - 1, 0, 1)
    matrix = white / (high - veil) * _turn_to_tissue(mean)
    if np.array_equal(matrix, np.eye(3)):
        return rgb
    offset = -matrix @ mean * veil / mean.mean()  # The veil has the picture's mean colour.
    return np.asarray(Image.fromarray(rgb).convert("RGB", tuple(np.c_[matrix, offset].flat)))


def _turn_to_tissue(colour: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation about the axis of greys that brings a colour towards tissue's hue."""
    red, green, blue = colour
    hue = np.degrees(np.arctan2(np.sqrt(3) * (green - blue), 2 * red - green - blue))
    off = (hue - _TISSUE_DEGREES + 180) % 360 - 180
    confidence = np.interp(abs(off), _DOUBT_DEGREES, [0, 1])
    confidence *= np.interp(np.ptp(colour) / colour.max(), _DOUBT_SATURATION, [0, 1])
    angle = np.radians(-off * confidence)
    return np.eye(3) + np.sin(angle) * _AROUND_GREY + (1 - np.cos(angle)) * _AROUND_GREY @ _AROUND_GREY
