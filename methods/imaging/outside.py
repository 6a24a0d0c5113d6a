"""Tells the inside of the body from the world outside it, by a general encoder and by colour."""

from typing import Any

import numpy as np

_INSIDE = (
    "a laparoscopic view inside the abdomen",
    "an endoscopic image of internal organs",
    "laparoscopic surgery on the liver and gallbladder",
    "a surgical instrument dissecting tissue inside the body",
    "a blurry endoscopic image of tissue, blood and smoke",
    "an endoscopic view through a trocar",
    "a computer simulation of laparoscopic surgery",
)
_OUTSIDE = (
    "a photo of a person's face",
    "a close-up of an eye, a nose or a mouth",
    "a photo of people",
    "a nurse or a surgeon wearing a mask and a cap",
    "an operating room with lamps and monitors",
    "a wide-angle view of an operating room",
    "blue surgical drapes and cables",
    "a patient lying under surgical drapes",
    "gloved hands and gauze",
    "skin with a tattoo",
    "a room, a floor or a ceiling",
    "a label or a document with text",
    "a photo of an everyday object",
    "a photo of an animal",
    "a photo of a building or a landscape",
    "a photo of food or plants",
)
SCENES = _INSIDE + _OUTSIDE

_SHARPNESS = 100
_DARK = 25


def probability(embedding: np.ndarray, scenes: np.ndarray) -> float:
    """Return the zero-shot probability that a frame shows the world outside the body.

    `embedding` is the frame's, (width,), and `scenes` are those of `SCENES`, (scenes, width).
    """
    odds = np.exp(_SHARPNESS * (scenes @ embedding).astype(float))
    return float(odds[len(_INSIDE) :].sum() / odds.sum())


def redness(rgb: np.ndarray) -> float:
    """Return the share of a (height, width, 3) uint8 picture's lit pixels that are reddish, like tissue.

    It is 1 if no pixel is lit.
    """
    pixels = rgb[::8, ::8].reshape(-1, 3).astype(int)
    lit = pixels[pixels.max(1) > _DARK]
    return float(np.mean(lit[:, 0] > 1.1 * lit[:, 1:].max(1))) if len(lit) else 1.0


def is_outside(probability: Any, redness: Any) -> Any:
    """Return whether frames count as outside the body, given their `probability` and `redness`.

    Either sign is enough: a face that is shown does more harm than an organ that is hidden. The encoder takes
    a theatre seen through a scope for surgery, and colour takes skin for tissue.
    """
    return (probability > 0.05) | (redness < 0.4)
