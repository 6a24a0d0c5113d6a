"""Whether an operation is like those that a model has learnt from. Its calibration holds only for such."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgtwin.inputs.card_fields import TrainingRange
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.time_series import clock
from surgtwin.methods.tracking.sides import categories

_APPEARANCE = {"features": "vector", "depth": "encoder_token", "frames": "rgb"}
_FRAMES, _NUMBERS = 64, 512
"""The most of each that an appearance is taken from."""

# How far beyond the training operations another may lie.
_LENGTH_FACTOR, _SHARE_MARGIN, _APPEARANCE_FACTOR = 2.5, 0.2, 1.5
_FEWEST_APPEARANCES = 3


class Traits(NamedTuple):
    """Describes one operation by what a model reads of it."""

    length_s: float
    in_view: dict[str, float]
    """The share of the frames that show each category."""
    appearance: Any = None
    """The mean of its images' vectors, or None."""


def traits_of(inputs: Inputs) -> Traits:
    """Return the traits of a video, from the results that its model reads."""
    time_s, in_view, appearance = next(iter(inputs.values()))["time_s"].to_numpy(), {}, None
    if "masks" in inputs:
        names, present = (inputs["masks"][name].to_numpy() for name in ("instance", "present"))
        for category, members in categories(names.tolist()).items():
            in_view[category] = float(present[:, np.isin(names, list(members))].any(1).mean())
    if stage := next((stage for stage in _APPEARANCE if stage in inputs), None):
        sample = inputs[stage][_APPEARANCE[stage]][:: -(-len(time_s) // _FRAMES)]
        mean = sample.mean([dim for dim in ("frame", "y", "x") if dim in sample.dims]).to_numpy().ravel()
        appearance = mean[:: -(-len(mean) // _NUMBERS)]
    return Traits(float(np.ptp(time_s)), in_view, appearance)


def range_of(operations: Sequence[Traits]) -> TrainingRange:
    """Return the range of the training operations' traits.

    It holds nothing of a single patient's pictures.
    """

    def extremes(values: Sequence[float]) -> tuple[float, float]:
        return round(min(values), 3), round(max(values), 3)

    names = dict.fromkeys(name for each in operations for name in each.in_view)
    shares = {
        name: extremes([each.in_view[name] for each in operations if name in each.in_view]) for name in names
    }
    lengths_s = extremes([each.length_s for each in operations])
    seen = np.array([each.appearance for each in operations if each.appearance is not None], float)
    if len(seen) < _FEWEST_APPEARANCES:
        return TrainingRange(lengths_s, shares)
    # Each is measured from the mean of the others, as a new operation would be.
    radius = np.linalg.norm(seen - seen.mean(0), axis=1).max() * len(seen) / (len(seen) - 1)
    return TrainingRange(
        lengths_s, shares, tuple(float(f"{n:.4g}") for n in seen.mean(0)), float(f"{radius:.4g}")
    )


def widened(known: TrainingRange, operations: Sequence[Traits]) -> TrainingRange:
    """Return a model's range after it has also learnt from these operations."""

    def both(old: tuple[float, float], new: tuple[float, float]) -> tuple[float, float]:
        return min(old[0], new[0]), max(old[1], new[1])

    own = range_of(operations)
    shares = {name: both(old, own.in_view.get(name, old)) for name, old in known.in_view.items()}
    distances = [_distance(each, known) for each in operations]
    radius = float(f"{max([known.radius, *distances]):.4g}")
    return TrainingRange(both(known.length_s, own.length_s), shares, known.appearance, radius)


def differences(operation: Traits, known: TrainingRange) -> list[str]:
    """Return a sentence for each way in which an operation is unlike those of the training."""
    return [sentence for _, sentence in respects(operation, known)]


def respects(operation: Traits, known: TrainingRange) -> Iterator[tuple[str, str]]:
    """Yield each of those sentences after the respect that it is about, such as `its length`."""
    shortest, longest = known.length_s
    if not shortest / _LENGTH_FACTOR <= operation.length_s <= longest * _LENGTH_FACTOR:
        own, low, high = map(clock, (operation.length_s, shortest, longest))
        yield "its length", f"It lasts {own}, and they last from {low} to {high}."
    for name, (least, most) in known.in_view.items():
        if not least - _SHARE_MARGIN <= (share := operation.in_view.get(name, least)) <= most + _SHARE_MARGIN:
            shares = f"in {share:.0%} of it, and in {least:.0%} to {most:.0%} of them"
            yield "what is in view", f"The {spoken(name)} is in view {shares}."
    if _distance(operation, known) > _APPEARANCE_FACTOR * known.radius:
        yield "its looks", "Its pictures look different."


def _distance(operation: Traits, known: TrainingRange) -> float:
    """Return how far an operation's appearance lies from the usual one; 0 if either is not known."""
    if not known.appearance or operation.appearance is None:
        return 0.0
    return float(np.linalg.norm(np.subtract(known.appearance, operation.appearance)))
