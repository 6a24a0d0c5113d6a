"""What is known to be in the probe videos' frames, in words. Phase labels are never among it."""

import re

import numpy as np

from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.text import plain
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.tracking.sides import categories

NEUTRAL = ("a photo", "a video frame", "surgery", "an operation", "I work.", "it is in view")
"""Texts that fit every frame."""

CaptionLabels = dict[str, np.ndarray]
"""By caption, for each frame: 1 if it holds, 0 if not, NaN if that is unknown."""


def from_twin(inputs: Inputs) -> CaptionLabels:
    """Return, for each category that is tracked in a video, the frames in which it is in view.

    A category that is never tracked is left out, since it may just not have been prompted.
    """
    if "scene" not in inputs:
        return {}
    area = inputs["scene"]["area"].load()
    families = categories(area["instance"].to_numpy().tolist())
    in_view = {name: (area.sel(instance=list(each)) > 0).any("instance") for name, each in families.items()}
    return {spoken(name): flags.to_numpy().astype(float) for name, flags in in_view.items() if flags.any()}


def phrasings(caption: str) -> tuple[str, ...]:
    """Return three wordings of a word or a sentence, starting with the caption itself."""
    if caption.endswith("."):
        return caption, caption.removeprefix("I "), caption.replace(" the ", " a ", 1)
    return caption, f"the {caption}", f"I see a {caption}."


def normalised_caption(text: str) -> str:
    """Return a text without articles, final s, case or punctuation.

    A caption then equals a concept that says no more than it does.
    """
    return plain(re.sub(r"\b(a|an|the)\b|s\b", "", text.casefold()))
