"""Concepts that are measured in the twin, so that each can be checked, and worded, in every frame."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.settings import Procedure
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx.cues import NEAR
from surgtwin.methods.time_series import Spells, clock
from surgtwin.methods.tracking.sides import categories

_JUST_S, _LONG_S, _LATELY_S = 20, 60, 90
_GONE_S = 5
"""A shorter absence is more likely a miss of the twin's."""

_ONLINE = ("in view", "just arrived", "long in view", "just left", "used earlier", "not used yet")
_OFFLINE = ("about to come", "still to come", "finished with")
VISIBLE = ("in view", "just arrived", "long in view", "working on", "together")
ABSENCES = ("not used yet", "finished with", "none")
"""The kinds whose evidence is that something is not there."""


class TwinConcept(NamedTuple):
    """Names one thing that may hold in a frame of the twin."""

    kind: str
    subjects: tuple[str, ...]
    """The categories that it is about."""

    def __str__(self) -> str:
        first, *others = map(spoken, self.subjects)
        match self.kind:
            case "working on":
                return f"{first} working on the {others[0]}"
            case "together":
                return f"{first} and {others[0]} together"
            case "none":
                return "no instrument in view"
        return f"{first} {self.kind}"


@cache
def twin_concepts(procedure: Procedure, *, offline: bool) -> Sequence[TwinConcept]:
    """Return a procedure's concepts. Only an offline model's may speak of later frames."""
    families = categories(procedure.instances)
    tools = [name for name, members in families.items() if any(map(procedure.is_instrument, members))]
    found = [TwinConcept(kind, (name,)) for name in families for kind in (*_ONLINE, *_OFFLINE * offline)]
    if (organ := next(iter(families))) not in tools:  # The scene has the distances to the first instance.
        found += [TwinConcept("working on", (tool, organ)) for tool in tools]
    found += [TwinConcept("together", pair) for pair in combinations(tools[::-1], 2)]
    return found + [TwinConcept("none", tuple(tools))] * bool(tools)


class TwinFacts:
    """Says where in one video each concept holds, and puts it into words that are true of that frame."""

    def __init__(
        self, time_s: np.ndarray, instances: Sequence[str], present: np.ndarray, distance: np.ndarray
    ) -> None:
        """`present` and `distance` are (frames, instances)."""
        self._time_s, self._near = time_s, dict[str, np.ndarray]()
        self.columns = {name: np.isin(instances, list(each)) for name, each in categories(instances).items()}
        """Each category's instances, as flags."""
        self._past, self._future = dict[str, Spells](), dict[str, Spells]()
        for name, own in self.columns.items():
            seen, self._near[name] = np.max(present[:, own], 1), np.max(distance[:, own] < NEAR, 1)
            self._past[name], self._future[name] = Spells(seen, time_s), Spells(seen[::-1], -time_s[::-1])

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        """Return the facts in a video's `scene`."""
        time_s, instances, area, distance = (
            inputs["scene"][name].to_numpy() for name in ("time_s", "instance", "area", "distance")
        )
        return cls(time_s, instances.tolist(), area > 0, distance)

    def holds(self, concepts: Sequence[TwinConcept]) -> np.ndarray:
        """Return (frames, concepts) bool."""
        return np.column_stack([self._holds(each) for each in concepts])

    def _holds(self, concept: TwinConcept) -> np.ndarray:
        past, future = self._past[name := concept.subjects[0]], self._future[name]
        seen, was_used, will_be_used = past.flags, past.counted >= 0, future.counted[::-1] >= 0
        match concept.kind:
            case "in view":
                return seen
            case "just arrived":
                return seen & (past.age_s <= _JUST_S)
            case "long in view":
                return seen & (past.age_s >= _LONG_S)
            case "just left":
                return _has_just_left(past)
            case "used earlier":
                return was_used & (past.away_s > _GONE_S)
            case "not used yet":
                return ~was_used & ~seen
            case "about to come":
                return _has_just_left(future)[::-1]
            case "still to come":
                return will_be_used & (future.away_s[::-1] > _GONE_S)
            case "finished with":
                return was_used & ~will_be_used & ~seen
            case "working on":
                return seen & self._near[name]
            case "together":
                return seen & self._past[concept.subjects[1]].flags
        return ~np.any([self._past[each].flags for each in concept.subjects], 0)

    def sentence(self, concept: TwinConcept, row: int) -> str:
        """Return a clause for a concept that holds at a row."""
        name, time_s = concept.subjects[0], self._time_s
        past, future, back = self._past[name], self._future[name], len(time_s) - 1 - row
        it, is_, has, s = _grammar(name)
        match concept.kind:
            case "in view" | "just arrived" | "long in view":
                if past.began[row] == row:
                    return f"{it} {has} just come into view"
                seconds, span = _rounded_down(past.age_s[row])
                since = past.flags[np.searchsorted(time_s, time_s[row] - seconds - 1e-6) : row + 1]
                if 2 * (seen := np.count_nonzero(since)) <= len(since) or not seconds:
                    return f"{it} {is_} in view"
                return f"{it} {has} been in view for {'most of the last ' if seen < len(since) else ''}{span}"
            case "just left" | "used earlier":
                if (last := past.counted[row]) == past.last[row]:
                    return f"{it} left at {clock(time_s[last + 1])}"
                return f"{it} {'were' if is_ == 'are' else 'was'} in view at {clock(time_s[last])}"
            case "not used yet":
                return (
                    f"{it} {has} not been seen yet"
                    if past.last[row] < 0
                    else f"{it} {has} only been glimpsed so far"
                )
            case "about to come" | "still to come":
                return f"{it} come{s} into view at {clock(-future.time_s[future.counted[back]])}"
            case "finished with":
                return (
                    f"{it} {is_} not seen again"
                    if future.last[back] < 0
                    else f"{it} {is_} only glimpsed from here on"
                )
            case "working on":
                return f"{it} {is_} at the {spoken(concept.subjects[1])}"
            case "together":
                return f"{it} {is_} in view with the {spoken(concept.subjects[1])}"
        return "no named instrument is in view"

    def evidence(self, concept: TwinConcept, row: int) -> slice:
        """Return the rows in which a concept's first subject must go, or come, for it not to hold."""
        past, time_s = self._past[concept.subjects[0]], self._time_s
        match concept.kind:
            case "just left" | "used earlier":
                return slice(0, row)
            case "about to come" | "still to come":
                return slice(row, len(time_s))
            case "not used yet" | "none":
                return slice(int(np.searchsorted(time_s, time_s[row] - _LONG_S)), row + 1)
            case "finished with":
                return slice(row, int(np.searchsorted(time_s, time_s[row] + _LONG_S)))
        later = past.began[row:] != past.began[row]
        return slice(past.began[row], row + int(later.argmax()) if later.any() else len(time_s))


def _has_just_left(spells: Spells) -> np.ndarray:
    return (spells.counted == spells.last) & (spells.away_s > _GONE_S) & (spells.away_s <= _LATELY_S)


@cache
def _grammar(category: str) -> tuple[str, str, str, str]:
    """Return a category as the subject of a clause, and the forms of its verbs. Scissors are plural."""
    is_plural = re.search(r"(ors|ceps|ears|ers)$", category)
    return f"the {spoken(category)}", *(("are", "have", "") if is_plural else ("is", "has", "s"))


def _rounded_down(seconds: float) -> tuple[int, str]:
    """Return a length of time in whole seconds, or from two minutes on in whole minutes; and its words."""
    whole = int(seconds + 0.01)
    return (whole, f"{whole} s") if whole < 120 else (whole // 60 * 60, f"{whole // 60} min")
