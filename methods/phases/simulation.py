"""Makes up what a twin would have in view, from an operation's tool labels.

A twin errs in bursts: it loses an instrument for some seconds, gives it another's name, or invents one. How
often differs much from one operation and one instrument to the next.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from surgtwin.methods.tracking.sides import categories

# The worst rates. Each operation draws a share of them, and each of its categories a share of that.
_MISSED, _MISNAMED, _INVENTED = 0.35, 0.7, 0.03
_MISSED_S, _INVENTED_S, _SIDE_S, _UNLABELLED_S = 12, 5, 20, 60


def simulated_presence(
    in_view: Mapping[str, np.ndarray],
    instances: Sequence[str],
    step_s: float,
    random: np.random.Generator,
    noise: float = 1.0,
) -> np.ndarray:
    """Return (frames, instances) bool, from the (frames,) flags of the categories that have labels.

    Any other category comes and goes at random, so that a model learns nothing from it. `noise` scales the
    rates of error, and at 0 the labelled categories are as labelled.
    """
    names, truth = list(in_view), np.array(list(in_view.values()))
    seen, severity, frames = truth.copy(), noise * random.random(), truth.shape[1]

    def spells(seconds: float) -> np.ndarray:
        """Return random numbers from 0 to 1, each of which holds for about so long."""
        spell = np.cumsum(random.random(frames) < step_s / seconds)
        return random.random(spell[-1] + 1)[spell]

    for own, true in zip(seen, truth, strict=True):
        missed = true & (spells(random.uniform(1, _MISSED_S)) < severity * _MISSED * random.random())
        own &= ~missed
        seen[random.integers(len(seen))] |= missed & (spells(_MISSED_S) < _MISNAMED * random.random())
        own |= spells(random.uniform(1, _INVENTED_S)) < severity * _INVENTED * random.random() ** 2

    present: dict[str, np.ndarray] = {}
    for category, members in categories(instances).items():
        flags = seen[names.index(category)] if category in names else spells(_UNLABELLED_S) < random.random()
        # The labels do not say which of the graspers is in view, nor how many.
        rank = np.array([spells(_SIDE_S) * random.random() for _ in members])
        present |= dict(zip(members, flags & (rank >= random.uniform(0.3, 1) * rank.max(0)), strict=True))
    return np.column_stack([present[name] for name in instances])
