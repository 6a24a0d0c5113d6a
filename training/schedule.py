"""How a network is optimised: the optimiser, its learning rate at each step, and when to stop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from surgtwin.inputs.card_fields import Epoch

if TYPE_CHECKING:
    from surgtwin.inputs.settings import ModelRecipeSettings

_PATIENCE = 3


@dataclass(frozen=True)
class TrainingSchedule:
    """Holds the hyperparameters of a training: optimiser, learning rate, batch size and epochs."""

    optimiser: Literal["adamw", "adam", "sgd"]
    epochs: int
    rate: float
    batch: int = 1
    """Examples in one step, however many processes share them."""
    chunk: int = 1
    """The most examples that go through the network at once."""
    final_rate: float | None = None
    """Where a cosine ends. Without it, the learning rate stays."""
    warm_up: float = 0.0
    """The share of all steps over which the learning rate rises from zero."""
    halves_on_plateau: bool = False
    fewest_epochs: int | None = None
    """From here on, three epochs with no better validation accuracy end the training."""
    weight_decay: float = 0.0
    layer_decay: float = 1.0
    most_gradient_norm: float | None = None
    most_per_epoch: int | None = None
    shuffled: bool = True
    mixed_precision: bool = False
    seed: int = 0

    def learning_rate_at(self, progress: float, curve: Sequence[Epoch]) -> float:
        """Return the learning rate at `progress`, from 0 to 1. `curve` has the epochs so far."""
        if progress < self.warm_up:
            return self.rate * progress / self.warm_up
        if self.final_rate is None:
            return self.rate / 2 ** (_plateaus(curve) if self.halves_on_plateau else 0)
        cosine = (1 + math.cos(math.pi * (progress - self.warm_up) / (1 - self.warm_up))) / 2
        return self.final_rate + (self.rate - self.final_rate) * cosine

    def is_over(self, curve: Sequence[Epoch]) -> bool:
        """Say whether training ends after the epochs in `curve`: all are done, or it stops early."""
        if self.fewest_epochs and len(curve) >= self.fewest_epochs and curve[0].val_accuracy is not None:
            scores = [epoch.val_accuracy or 0.0 for epoch in curve]
            if scores.index(max(scores)) < len(scores) - _PATIENCE:
                return True
        return len(curve) >= self.epochs


def with_settings(schedule: TrainingSchedule, given: ModelRecipeSettings) -> TrainingSchedule:
    """Return a schedule with what a study's settings change of it."""
    learning_rate = given.learning_rate or schedule.rate
    return replace(
        schedule,
        epochs=given.epochs or schedule.epochs,
        rate=learning_rate,
        final_rate=schedule.final_rate and schedule.final_rate * (learning_rate / schedule.rate),
        batch=given.batch_size or schedule.batch,
        chunk=given.chunk or schedule.chunk,
        seed=given.seed,
    )


def best_epoch(curve: Sequence[Epoch]) -> int:
    """Return the epoch with the best validation accuracy, counted from 1.

    Of equals it is the latest, and so it is the last epoch if there are no validation videos.
    """
    return max(range(len(curve)), key=lambda n: (curve[n].val_accuracy or 0.0, n)) + 1


def _plateaus(curve: Sequence[Epoch]) -> int:
    """Return how often the training loss has gone more than three epochs without a new low."""
    lowest, waited, plateaus = math.inf, 0, 0
    for epoch in curve:
        lowest, waited = (epoch.loss, 0) if epoch.loss < lowest else (lowest, waited + 1)
        if waited > _PATIENCE:
            waited, plateaus = 0, plateaus + 1
    return plateaus
