"""Which concepts an explanation may cite in a frame: only those whose instruments the twin shows there."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_OTHER_WORDS = {
    "bipolar": "bipolar forcep|bipolar",
    "grasper": "grasper|forcep",
    "hook": "hook|cautery|electrocautery",
    "scissors": "scissor",
    "clipper": "clipper|clip applier|clip applicator|applier",
    "irrigator": "irrigator|suction|aspirator",
    "specimen bag": "bag",
    **{name: name for name in ("catheter", "dissector", "drain", "needle", "retractor", "stapler", "trocar")},
}
"""Words for the usual instruments. The first that fits has the word: bipolar forceps are no grasper."""


def supported_by_twin(concepts: Sequence[str], in_view: Mapping[str, np.ndarray], frames: int) -> np.ndarray:
    """Return (frames, concepts) bool: whether all that a concept names is in view in the frame.

    `in_view` has (frames,) flags for each instrument or organ, by its name as it is written in a sentence.
    An instrument that it lacks is never borne out.
    """
    holds = np.ones((frames, len(concepts)), bool)
    for column, concept in enumerate(concepts):
        for name in named_in(concept, in_view):
            holds[:, column] &= in_view.get(name, False)
    return holds


def named_in(text: str, names: Iterable[str]) -> list[str]:
    """Return the `names`, and the usual instruments, that a text speaks of. The longest name goes first."""
    own = {name: re.escape(name.removesuffix("s")) for name in sorted(names, key=len, reverse=True)}
    patterns = {name: words for name, words in own.items() if name not in _OTHER_WORDS} | _OTHER_WORDS
    found, rest = [], text.casefold().replace("_", " ")
    for name, words in patterns.items():
        rest, count = re.subn(rf"\b({words})s?\b", "", rest)
        found += [name] * bool(count)
    return found
