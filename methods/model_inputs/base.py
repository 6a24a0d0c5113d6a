"""A video's results as a phase model reads them. Training and the phase stage share this, so they agree."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.coordinates import Inputs, step_of

Fields = Mapping[str, np.ndarray]
"""The arrays of one frame, clip or batch, by the names that a network knows them under."""


class Prediction(NamedTuple):
    """Holds a network's answer for some frames."""

    logit: np.ndarray
    """(frames, phases)."""
    activation: np.ndarray
    """(frames, neurons), never negative."""


Predictor = Callable[[Fields], Prediction]
Continuation = Callable[[int, np.ndarray], np.ndarray]
"""Gives the (frames, phases) logits of (frames, width) vectors that take over a video at that row."""


def stages_to_open(reads: Sequence[str]) -> tuple[str, ...]:
    """Return the stages to open for a model. Masks alone do not say where the content box is."""
    return ("frames", "masks") if tuple(reads) == ("masks",) else tuple(reads)


class ModelInput(ABC):
    """Gives one video to a phase model, in the form that the model reads."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.timeline = inputs, next(iter(inputs.values()))
        self.time_s: np.ndarray = self.timeline["time_s"].to_numpy()

    @abstractmethod
    def widths(self) -> dict[str, int]:
        """Return the fields of `InputShape` that this video decides."""

    @abstractmethod
    def frame(self, row: int) -> Fields:
        """Return what the model reads of one frame."""

    @abstractmethod
    def predict(self, network: Predictor, start: int) -> Iterator[Prediction]:
        """Yield the predictions from row `start` on, a block of frames at a time."""

    @abstractmethod
    def predict_without(self, network: Any, shape: InputShape, start: int) -> Iterator[np.ndarray]:
        """Yield (frames, instances, phases) logits with each instance taken out; NaN if not seen lately."""

    def shape(self, phases: int) -> InputShape:
        """Return the shape of a network for this video."""
        return InputShape(phases, step_of(self.timeline) or 1.0, **self.widths())

    def mismatch(self, shape: InputShape) -> str | None:
        """Say how this video differs from those of `shape`, if a model would misread it."""
        if (step_s := step_of(self.timeline)) and not 0.8 < step_s / shape.step_s < 1.25:
            return f"a frame every {step_s:g} s, not every {shape.step_s:g} s"
        if (width := self.widths().get("feature", 0)) != shape.feature:
            return f"{width} features, not {shape.feature}"
        return None
