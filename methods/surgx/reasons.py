"""Explains a prediction by concepts: Eq. 2, summed over the neurons of each concept that holds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.methods.surgx.twin_concepts import VISIBLE, TwinConcept, TwinFacts

MOST_FACTS = 3
NO_REASON = "Nothing that can be checked in the twin accounts for it."
"""What a page says of a frame whose reason is empty."""
_NOTABLE = 0.4
"""A further fact is given if it weighs this share of the first."""
_VISIBLE = 0.1
"""What is in view is given from this share on, since a reader can see that for herself."""
_SHARPNESS = 2
"""A neuron follows many concepts that go together.

This power favours those that it follows best.
"""


class Citations(NamedTuple):
    """Holds the concepts that are cited in each frame."""

    cited: np.ndarray
    """(frames, MOST_FACTS): positions among the concepts, or −1. What is in view comes first."""
    carried: np.ndarray
    """(frames,): their share of all that the neurons contribute in favour of the phase."""


class Reasoner:
    """Finds and words the reasons for the phases of one video."""

    def __init__(self, facts: TwinFacts, concepts: Sequence[TwinConcept], strength: np.ndarray) -> None:
        """`strength` is the (neurons, concepts) effect of each kept association, and otherwise 0."""
        self._facts, self._concepts = facts, concepts
        self._holds, self._strength = facts.holds(concepts), strength.astype(float) ** _SHARPNESS
        topics = np.array(["" if each.kind == "none" else each.subjects[0] for each in concepts])
        self._is_visible = np.array([each.kind in VISIBLE for each in concepts])
        self._topics = [np.flatnonzero(topics == each) for each in dict.fromkeys(topics)]

    def cite(self, contribution: np.ndarray, rows: np.ndarray) -> Citations:
        """Return the concepts behind the (rows, neurons) contributions to a phase.

        A neuron shares its contribution among its concepts that hold, and keeps it if none does. Concepts
        about one instrument count together, and the weightiest speaks for them.
        """
        in_favour, holds = contribution.clip(0), self._holds[rows]
        weights = holds * ((in_favour / (holds @ self._strength.T).clip(1e-12)) @ self._strength)
        by_topic = np.column_stack([weights[:, own].sum(1) for own in self._topics] + [0 * rows] * MOST_FACTS)
        best = np.column_stack(
            [own[weights[:, own].argmax(1)] for own in self._topics] + [0 * rows] * MOST_FACTS
        )
        top, visible = by_topic.max(1, keepdims=True), by_topic * self._is_visible[best]
        is_best_visible = (visible == visible.max(1, keepdims=True)) & (visible >= _VISIBLE * top)
        rank = by_topic * (is_best_visible | (by_topic >= _NOTABLE * top)) + is_best_visible * top
        order = np.argsort(-rank, 1, kind="stable")[:, :MOST_FACTS]
        weight, cited, is_given = (np.take_along_axis(each, order, 1) for each in (by_topic, best, rank > 0))
        return Citations(
            np.where(is_given, cited, -1), (weight * is_given).sum(1) / in_favour.sum(1).clip(1e-12)
        )

    def sentence(self, phase: str, cited: Sequence[int], row: int) -> str:
        """Return the reason that these concepts give for a phase at a row; or nothing, if there are none."""
        if not (clauses := [self._facts.sentence(self._concepts[n], row) for n in cited if n >= 0]):
            return ""
        *first, last = clauses
        return f"{phase_title(phase)}: {''.join(f'{each}, ' for each in first)}{'and ' * bool(first)}{last}."
