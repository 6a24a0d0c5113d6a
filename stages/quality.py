"""Signs that a track has gone wrong, and the frames that are most worth a look."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from surgtwin.methods.coordinates import Inputs, content_fractions, rows_of, source_size
from surgtwin.methods.imaging.content_box import window
from surgtwin.methods.time_series import runs, spans
from surgtwin.methods.tracking.sides import categories
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId, copied_coordinates
from surgtwin.storage_schema.arrays import INSTANCE, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    import xarray as xr

CHECKS = {
    "jump": "jumps to another place or size",
    "whole": "covers most of the picture",
    "duplicate": "shares its object with another track",
    "unseen": "is tracked, but the prompter does not see it",
    "missed": "is seen by the prompter, but not tracked there",
}

UNNAMED = "unnamed"
"""The check that is of no instance."""

_BLOCK = 1024
_NEAR = 0.03


@dataclass(frozen=True)
class Quality(Stage):
    """Rates how suspect each track is in each frame."""

    name = "quality"
    is_minor = True
    version = 2
    reads = ("frames", "masks", "scene")
    arrays = (
        Array("suspicion", ("frame", "instance", "check"), "float32", "From 0, for none, to 1"),
        Array(UNNAMED, ("frame",), "float32", "The same for an instrument that matches no instance"),
        labels("check", "What seems wrong"),
        INSTANCE,
        *TIMELINE,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        return {stage: StepId(stage, video) for stage in (*cls.reads, *["sightings"] * context.has_prompter)}

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["masks"], "instance") | {"check": np.array(list(CHECKS), TEXT)}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        masks, boxes = inputs["masks"], content_fractions(inputs["frames"])
        area, centre = (inputs["scene"][name].to_numpy() for name in ("area", "centre"))
        of_masks = (
            np.where(masks["prompted_by"].to_numpy() == "user", 0, _jump(area, centre)),
            _ramp(area / np.prod(boxes[:, 2:] - boxes[:, :2], 1, keepdims=True), 0.6, 0.9),
            _ramp(masks["overlap"].to_numpy(), 0.4, 0.8),
        )
        disagreement, unnamed_masks = _Disagreement(inputs, start), rows_of(masks["unnamed"], start)
        for span in spans(start, len(boxes), _BLOCK):
            of_prompter = np.stack([disagreement.at(row) for row in span], axis=1)
            checks = (*(check[span] for check in of_masks), *of_prompter)
            unnamed = _ramp(
                np.array([np.count_nonzero(each) / each.size for each in islice(unnamed_masks, len(span))]),
                0.005,
                0.03,
            )
            yield Block(
                {"suspicion": np.stack(checks, axis=2, dtype=np.float32), UNNAMED: unnamed.astype(np.float32)}
            )


class _Disagreement:
    """Rates how far the tracks and the prompter disagree. In a study without one, they never do."""

    def __init__(self, inputs: Inputs, start: int) -> None:
        names = inputs["masks"]["instance"].to_numpy().tolist()
        self._masks, self._instances = rows_of(inputs["masks"]["mask"], start), len(names)
        self._categories: list[list[int]] = []
        if (sightings := inputs.get("sightings")) is not None:
            self._categories = [[names.index(name) for name in each] for each in categories(names).values()]
            self._probability = sightings["probability"].to_numpy()
            self._point = sightings["spot"].to_numpy()[..., :2] / source_size(inputs["masks"])

    def at(self, row: int) -> np.ndarray:
        """Return both checks of each instance. It is asked for each row in turn."""
        unseen, missed = checks = np.zeros((2, self._instances))
        mask = next(self._masks) if self._categories else np.empty(0)
        for column, members in enumerate(self._categories):
            tracked = [n for n in members if mask[n].any()]
            unseen[tracked] = _ramp(-self._probability[row, column, 0], -0.2, 0)
            for probability, point in zip(
                self._probability[row, column], self._point[row, column], strict=True
            ):
                if (suspicion := _ramp(probability, 0.7, 1)) and not any(
                    _touches(mask[n], point) for n in tracked
                ):
                    blamed = next((n for n in members if n not in tracked), members[0])
                    missed[blamed] = max(missed[blamed], suspicion)
        return checks


def _touches(mask: np.ndarray, point: np.ndarray) -> bool:
    """Say whether a (height, width) mask lies at or just beside a point, in fractions of the picture."""
    return bool(mask[window(np.r_[point - _NEAR, point + _NEAR].clip(0, 1), mask.shape)].any())


def _jump(area: np.ndarray, centre: np.ndarray) -> np.ndarray:
    distance = np.linalg.norm(np.diff(centre, axis=0, prepend=np.nan), axis=2)
    growth = np.abs(np.diff(np.log2(np.where(area > 0, area + 0.01, np.nan)), axis=0, prepend=np.nan))
    return np.maximum(_ramp(distance, 0.3, 0.7), _ramp(growth, 2, 4))


def _ramp(value: Any, harmless: float, worst: float) -> Any:
    return np.nan_to_num((value - harmless) / (worst - harmless)).clip(0, 1)


class SuspectInterval(NamedTuple):
    """Describes a run of frames in which one check finds fault with one instance's track."""

    weight: float
    row: int
    """Where it begins, which is where a prompt would mend it."""
    frames: int
    instance: str
    """Empty for an unnamed instrument."""
    check: str

    @property
    def says(self) -> str:
        """Return what is wrong, as the words that follow the instance's name."""
        return CHECKS.get(self.check, "An instrument matches no track. Mark it to name it")


def suspects(quality: xr.Dataset) -> list[SuspectInterval]:
    """Return each unbroken run of suspicion, the gravest first.

    A long run outweighs a short one, but only by the logarithm of its length.
    """
    suspicion, found = quality["suspicion"].to_numpy(), []
    instances, checks = (quality[name].to_numpy().tolist() for name in ("instance", "check"))
    series = [(instances[n], checks[k], suspicion[:, n, k]) for n, k in np.argwhere(suspicion.any(0))]
    if UNNAMED in quality:  # A result of 0.1.0 lacks it.
        series.append(("", UNNAMED, quality[UNNAMED].to_numpy()))
    for instance, check, values in series:
        for first, stop in runs(values > 0):
            weight = float(values[first:stop].mean() * (1 + np.log(stop - first)))
            found.append(SuspectInterval(weight, first, stop - first, instance, check))
    return sorted(found, reverse=True)
