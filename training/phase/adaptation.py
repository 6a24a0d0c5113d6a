"""How a trained phase model learns from a few more videos without losing what it knew."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from surgtwin.inputs import InputError
from surgtwin.inputs.card_fields import INHERITED, Calibration, TrainingHistory, Transitions
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.methods.phases.familiarity import Traits, widened
from surgtwin.models.phase.network import PhaseNetwork
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import check_readable
from surgtwin.training.schedule import TrainingSchedule
from surgtwin.training.task import TrainingTask
from surgtwin.training.unadapted import AFRESH, Unadapted

_RATE, _EPOCHS = 0.5, 0.5
"""Shares of those of a training from scratch."""
_FEWEST_TO_CALIBRATE = 3


def gentler(schedule: TrainingSchedule) -> TrainingSchedule:
    """Return the schedule that adapts a model which `schedule` would train from scratch."""
    return replace(schedule, epochs=max(1, round(_EPOCHS * schedule.epochs)), rate=_RATE * schedule.rate)


@torch.no_grad()
def draw_back(network: PhaseNetwork, base: Unadapted[PhaseCard], operations: int) -> None:
    """Average a network's weights with those that it started from, which count as one more operation.

    What it has learnt of one patient alone goes first, and what it has learnt of the site stays.
    """
    known = safetensors.torch.load_file(base.weights)
    for name, parameter in network.named_parameters():
        parameter.lerp_(known[name].to(parameter), 1 / (operations + 1))


def revalidated(history: TrainingHistory, task: TrainingTask) -> TrainingHistory:
    """Return a history whose kept epoch has the validation accuracy of the task's weights as they are now."""
    if not task.validation_videos:
        return history
    curve, accuracy = (
        list(history.curve),
        np.mean(list(map(task.eval().accuracy, range(task.validation_videos)))),
    )
    curve[history.kept_epoch - 1] = replace(curve[history.kept_epoch - 1], val_accuracy=float(accuracy))
    return replace(history, curve=tuple(curve))


def check_adaptable(study: StudyFolder, base: Unadapted[PhaseCard]) -> None:
    """Raise unless a model reads this study's videos, and gives this study's phases."""
    name = base.folder.name
    try:
        check_readable(Context(study.with_experiment(Experiment.of(name)), download=True), base.card, name)
    except InputError as error:
        raise InputError(f"{error} {AFRESH}") from None
    if not base.card.knows(study.settings.procedure.phases):
        raise InputError(f"models/{name} was trained with other [procedure] phases. {AFRESH}")


def joined(known: Transitions | None, local: Transitions) -> Transitions:
    """Return the transitions of the operations behind both."""
    if not known:
        return local
    counts = np.array([known.counts, local.counts])
    frames = np.average([known.segment_frames, local.segment_frames], weights=counts.sum((1, 2)) + 1)
    return Transitions(tuple(map(tuple, counts.sum(0).tolist())), round(float(frames), 1))


def adapted_card(base: Unadapted[PhaseCard], own: PhaseCard, traits: Sequence[Traits]) -> PhaseCard:
    """Return the card of an adapted model, from the one that tells only of the adaptation."""
    old = base.card
    fields: dict[str, Any] = {
        "stand_in": own.stand_in or old.stand_in,
        "imported": old.imported,
        "fine_tuning": old.fine_tuning,
        "calibration": _calibration(old.calibration, own.calibration),
        # The few local videos alone would make most others look unusual.
        "training_range": old.training_range and widened(old.training_range, traits),
    }
    return own.model_copy(update=base.handed_down(own) | fields)


def _calibration(known: Calibration | None, local: Calibration | None) -> Calibration | None:
    """Return the local calibration if it rests on enough videos, and else the more cautious of the two."""
    if not known or (local and local.videos >= _FEWEST_TO_CALIBRATE):
        return local
    local = local or known
    temperature, margin_s = max(known.temperature, local.temperature), max(known.margin_s, local.margin_s)
    return Calibration(temperature, margin_s, INHERITED, known.videos)
