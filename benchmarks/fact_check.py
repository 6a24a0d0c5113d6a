"""Checks a reason's words against a twin, with none of the code that wrote them."""

import re

import numpy as np


def false_facts(reason: str, row: int, scene) -> list[str]:
    """Return the clauses that do not hold at a row of a loaded `scene`, and those that are not understood."""
    clauses = re.split(r", (?:and )?", reason.partition(": ")[2].removesuffix(".")) if reason else []
    return [clause for clause in clauses if not _holds(clause, row, scene)]


def _holds(clause: str, row: int, scene) -> bool:
    time_s, names = scene["time_s"].to_numpy(), scene["instance"].to_numpy().tolist()
    present, distance = scene["area"].to_numpy() > 0, scene["distance"].to_numpy()

    def own(name):
        return [n for n, each in enumerate(names) if each.replace("_", " ").endswith(name)]

    def at(clock):
        seconds = sum(int(part) * 60**n for n, part in enumerate(reversed(clock.split(":"))))
        return np.flatnonzero(np.floor(time_s + 0.01) == seconds)

    if clause == "no named instrument is in view":
        return not present[
            row, [n for n, name in enumerate(names) if name not in ("gallbladder", "specimen_bag")]
        ].any()
    name, words = re.fullmatch(r"the (.+?) ((?:is|are|has|have|was|were|left|comes?) .*)", clause).groups()
    seen = present[:, own(name)].any(1)
    match re.sub(r"^(are|have|were|come) ", lambda verb: _SINGULAR[verb[1]], words).split():
        case ["is", "in", "view"]:
            return seen[row]
        case ["has", "just", "come", "into", "view"]:
            return seen[row] and not seen[max(0, row - 1) : row].any()
        case ["has", "been", "in", "view", "for", *most, number, unit]:
            since = (time_s >= time_s[row] - float(number) * {"s": 1, "min": 60}[unit]) & (
                time_s <= time_s[row]
            )
            return seen[row] and (seen[since].mean() > 0.5 if most else seen[since].all())
        case ["left", "at", clock]:
            return any(n <= row and seen[n - 1] and not seen[n : row + 1].any() for n in at(clock))
        case ["was", "in", "view", "at", clock]:
            return any(n < row and seen[n] for n in at(clock))
        case ["has", "not", "been", "seen", "yet"]:
            return not seen[: row + 1].any()
        case ["has", "only", "been", "glimpsed", "so", "far"]:
            return _is_glimpsed(seen[: row + 1], time_s)
        case ["comes", "into", "view", "at", clock]:
            return any(n > row and seen[n] and not seen[n - 1] for n in at(clock))
        case ["is", "not", "seen", "again"]:
            return seen[:row].any() and not seen[row:].any()
        case ["is", "only", "glimpsed", "from", "here", "on"]:
            return _is_glimpsed(seen[row:], time_s)
        case ["is", "at", "the", "gallbladder"]:
            return (distance[row, own(name)] < 0.03).any()
        case ["is", "in", "view", "with", "the", *other]:
            return seen[row] and present[row, own(" ".join(other))].any()
    return False


def _is_glimpsed(seen: np.ndarray, time_s: np.ndarray) -> bool:
    """It is seen, but never in frames that follow each other for two seconds."""
    frames = int(np.ceil(2 / np.median(np.diff(time_s)))) + 1
    return seen.any() and np.convolve(seen, np.ones(frames)).max() < frames


_SINGULAR = {"are": "is ", "have": "has ", "were": "was ", "come": "comes "}
