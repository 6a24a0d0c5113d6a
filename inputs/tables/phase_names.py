"""The names of phases as people type them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from surgtwin.inputs.text import plain

_NO_PHASE = {"unlabelled", "unlabeled", "notlabelled", "notlabeled"}
_FILLERS = {"and", "of", "the", "s", "phase"}


def phase_named(name: str, phases: Sequence[str]) -> int | None:
    """Return the position of the one phase that a name spells, or None.

    Case, punctuation, a number in front, small words and the order of words do not matter, so
    `P2 Dissection of Calot's triangle` is `CalotTriangleDissection`.
    """
    return _phase_named(name, tuple(phases))


def is_unlabelled(name: str, phases: Sequence[str]) -> bool:
    """Return whether a name says that there is no label, and is not one of the study's own phases."""
    return plain(name) in _NO_PHASE and phase_named(name, phases) is None


def is_label(name: str, phases: Sequence[str]) -> bool:
    """Return whether a name is a phase's, or says that there is no label."""
    return phase_named(name, phases) is not None or plain(name) in _NO_PHASE


@lru_cache(maxsize=4096)
def _phase_named(name: str, phases: tuple[str, ...]) -> int | None:
    for form in (str, plain, _words):
        if form(name) and len(found := [n for n, each in enumerate(phases) if form(each) == form(name)]) == 1:
            return found[0]
    return None


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).casefold()
    words = re.findall(r"[^\W_]+", re.sub(r"^(phase ?|[ps])?\d+(?![^\W_])", "", spaced))
    return " ".join(sorted(word for word in words if word not in _FILLERS))
