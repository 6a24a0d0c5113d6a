"""Gives each object at most one name, and each name to at most one object."""

from collections.abc import Sequence

import numpy as np

from surgtwin.methods.tracking.objects import NO_NAME, TrackedObject
from surgtwin.methods.tracking.sides import categories, side_fit

IMPOSSIBLE = -6.0
"""The log-odds of a name that nothing speaks for. No single frame counts for more than this either way."""

_TYPE_S, _SURENESS_S = 20.0, 6.0
"""How long evidence lasts of which instrument it is, and of whether it can be named at all."""
_SURE_ENOUGH = -1.0
_CERTAIN = 3.0
_SECOND_CHOICE = 1.5
"""An object whose likeliest name is taken gets another only if that is within these log-odds."""
_NAME_HABIT = 2.0
"""In log-odds, for the name that a followed object has. Its looks change whenever another part is in view."""
_SIDE_WEIGHT, _SIDE_HABIT = 0.5, 0.15


def weigh(new: TrackedObject, earlier: TrackedObject | None, logit: np.ndarray, benefit: float = 0) -> None:
    """Give an object the evidence of its track so far, with this frame's (instances,) log-odds added.

    `benefit` is how much surer it is that the object has some name than that it has the likeliest.
    """
    logit = np.nan_to_num(logit, nan=IMPOSSIBLE).clip(IMPOSSIBLE, -IMPOSSIBLE)
    new.evidence, new.sureness, new.sides, new.frames = logit, logit.max() + benefit, new.entry, 1
    if earlier and (new.is_held or not _is_exchange(earlier.evidence, logit)):
        new.frames, new.name = earlier.frames + 1, earlier.name
        # A plain mean at first, and then one that forgets.
        of_type, of_sureness = (
            min(1 - 1 / new.frames, np.exp((earlier.seen_s - new.seen_s) / lasts_s))
            for lasts_s in (_TYPE_S, _SURENESS_S)
        )
        new.evidence = logit + of_type * (earlier.evidence - logit)
        new.sides = new.entry + of_type * (earlier.sides - new.entry)
        new.sureness += of_sureness * (earlier.sureness - new.sureness)


def _is_exchange(evidence: np.ndarray, logit: np.ndarray) -> bool:
    """Say whether a frame is so sure of another type that the instrument was exchanged since the last."""
    return bool(logit.max() > _CERTAIN and logit[evidence.argmax()] < -_CERTAIN)


def assign_names(objects: Sequence[TrackedObject], instances: Sequence[str]) -> None:
    """Set each object's name. One that is held keeps its own, and the others share out the rest."""
    from scipy.optimize import linear_sum_assignment

    taken = {each.name for each in objects if each.is_held}
    names = [n for n in range(len(instances)) if n not in taken]
    others = [each for each in objects if not each.is_held]
    gains = np.reshape([_gains(each, instances)[names] for each in others], (len(others), len(names)))
    for each in others:
        each.name = NO_NAME
    for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if gains[row, column] > 0:
            others[row].name = names[column]


def _gains(tracked: TrackedObject, instances: Sequence[str]) -> np.ndarray:
    """Return what giving it each name is worth: zero if it cannot have that name."""
    keeps_name = (np.arange(len(instances)) == tracked.name) & (not tracked.is_detected)
    evidence, preference = tracked.evidence + _NAME_HABIT * keeps_name, np.zeros(len(instances))
    for members in categories(instances).values():
        if len(members) > 1:
            sided = [instances.index(instance) for instance in members]
            fits = [side_fit(tracked.sides, side) for side in members.values()]
            fit = fits + _SIDE_HABIT * np.equal(sided, tracked.name)
            preference[sided] = _SIDE_WEIGHT * (fit - fit.max())
    is_possible = (evidence > max(IMPOSSIBLE, evidence.max() - _SECOND_CHOICE)) & (
        tracked.sureness > _SURE_ENOUGH
    )
    return is_possible * (evidence + preference + 2 - IMPOSSIBLE)
