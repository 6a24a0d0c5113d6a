"""Which categories a set of examples can teach, and how."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from surgtwin.inputs.card_fields import TOOL, Supervision
from surgtwin.inputs.cards import PrompterCard
from surgtwin.inputs.settings import Procedure
from surgtwin.methods.tracking.sides import categories
from surgtwin.training.prompter.examples import Example


@dataclass(frozen=True)
class LearntCategories:
    """Holds the outputs of the prompter's two parts, as its card records them."""

    examples: dict[str, int]
    """How many images show each category. These are the classifier's outputs."""
    taught: dict[str, Supervision]
    outlined: dict[str, tuple[str, ...]]
    """The outliner's outputs, each with its categories. All instruments share one, which comes first."""

    @classmethod
    def of(cls, examples: Sequence[Example], procedure: Procedure) -> Self:
        """Work out what the examples teach. Untyped masks teach the outline of every instrument."""
        members = categories(procedure.instances)
        seen = Counter(name for example in examples for name, in_view in example.in_view.items() if in_view)
        counts = {name: seen[name] for name in members if seen[name]}
        masked = {name for example in examples for name in example.outlined}
        instruments = [name for name in counts if any(map(procedure.is_instrument, members[name]))]
        outlined = {}
        if (covered := tuple(name for name in instruments if masked & {name, TOOL})) or TOOL in masked:
            outlined[TOOL] = covered
        outlined |= {name: (name,) for name in counts if name in masked and name not in instruments}
        return cls(counts, {name: _supervision(name, examples) for name in counts}, outlined)

    def after(self, known: PrompterCard, procedure: Procedure) -> Self:
        """Return the outputs of a prompter that is adapted by these examples. Its own come first.

        Its outliner stays as it is, and outlines a new type of instrument like any other.
        """
        members, outlined = categories(procedure.instances), dict(known.outlined)
        new = {name: how for name, how in self.taught.items() if name not in known.taught}
        if TOOL in outlined:
            outlined[TOOL] += tuple(name for name in new if any(map(procedure.is_instrument, members[name])))
        taught, counts = known.taught | new, Counter(known.examples) + Counter(self.examples)
        return type(self)({name: counts[name] for name in taught}, taught, outlined)

    @property
    def instruments(self) -> tuple[str, ...]:
        """Return the types of instrument that the outliner finds, and the classifier only names."""
        return self.outlined.get(TOOL, ())


def _supervision(category: str, examples: Sequence[Example]) -> Supervision:
    is_mask = [category in each.outlined for each in examples if category in each.drawn]
    return "labels" if not is_mask else "masks" if np.mean(is_mask) > 0.5 else "boxes"
