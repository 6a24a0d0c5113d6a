"""A tracker's state as a flat mapping of arrays, which is how a checkpoint keeps it."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

State = Mapping[str, np.ndarray]


def nested(kind: str, members: Mapping[int, State]) -> dict[str, np.ndarray]:
    """Return the arrays of numbered members under names such as `track.3.times`."""
    return {f"{kind}.{n}.{name}": value for n, parts in members.items() for name, value in parts.items()}


def grouped(state: State, kind: str) -> dict[int, dict[str, np.ndarray]]:
    """Return the members that `nested` was given, in the order of their numbers."""
    members: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for key, value in state.items():
        if key.startswith(f"{kind}."):
            _, number, name = key.split(".")
            members[int(number)][name] = value
    return dict(sorted(members.items()))
