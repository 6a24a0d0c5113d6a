"""Trains one phase model, calibrates it, and writes it."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.card_fields import Calibration
from surgtwin.inputs.cards import OFFLINE, PhaseCard, trained_models
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.user_code import code_digest
from surgtwin.methods.coordinates import timeline_of
from surgtwin.methods.phases.calibration import HeldOut, calibrate
from surgtwin.methods.phases.familiarity import range_of, traits_of
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import training_record
from surgtwin.training import registry
from surgtwin.training.leaks import part_of_training
from surgtwin.training.phase.fitting import FittedModel, PhaseFitting
from surgtwin.training.phase.label_files import LabelExample
from surgtwin.training.phase.neurons import study_neurons
from surgtwin.training.phase.recipe import TrainingRecipe
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.split import Fold, check_split, folds_of, read_labels

_ALONE = ProcessGroup()


def train(
    study: StudyFolder,
    name: str,
    recipe: TrainingRecipe,
    processes: ProcessGroup = _ALONE,
    examples: Sequence[LabelExample] = (),
) -> PhaseCard:
    """Train a phase model by its recipe, write it to `models/NAME`, and return its card.

    Run again after a kill, it carries on. The scratch folder stays until the model is written.
    """
    folder, split = registry.folder_for(study, name), study.settings.split
    if recipe.architecture.record().get("offline") and not name.endswith(OFFLINE):
        raise SettingsError(f"This model looks ahead, so its name must say so: --name {name}{OFFLINE}.")
    if not (split.train or examples):
        raise SettingsError("surgtwin.toml: list the videos to learn from in [split] train.")
    with ExitStack() as held:
        if processes.leads:
            held.enter_context(registry.reserved(study, name))
        processes.on_leader(lambda: check_split(Context(study), split.train + split.val))
        fitting = PhaseFitting(study, name, split.train + split.val, examples, processes)
        held_out: dict[str, HeldOut] = {}
        folds = folds_of(split.train, 0 if split.val else recipe.calibration_folds)
        briefly = replace(recipe, schedule=replace(recipe.schedule, epochs=-(-recipe.schedule.epochs // 2)))
        for number, fold in enumerate((each for each in folds if each.train or examples), 1):
            rival = fitting.fit(briefly, fold, f"{name} for calibration, {number} of {len(folds)}")
            held_out |= fitting.held_out(rival, fold.test)
        model = fitting.fit(recipe, Fold(split.train, split.val), name, folder)
        held_out |= fitting.held_out(model, split.val)
        weights, method = serialised(model.network.state_dict()), "val" if split.val else "cross-validation"
        calibration = calibrate(list(held_out.values()), model.transitions, method) if held_out else None
        card = processes.on_leader(lambda: _card(model, weights, calibration, examples))
        processes.on_leader(partial(registry.put_model, folder, card, weights, study.store.digests))
        if processes.leads and (known := study_neurons(model, examples, card.weights)):
            known.write(folder)
        processes.on_leader(partial(shutil.rmtree, fitting.scratch))
    return card


def calibrate_on_val(study: StudyFolder, name: str) -> PhaseCard:
    """Calibrate a model that is already trained on `[split] val`, and return its new card."""
    folder, videos, context = (
        study.model_folder(*trained_models(study, [name])),
        study.settings.split.val,
        Context(study),
    )
    if not videos:
        raise SettingsError(
            "surgtwin.toml: list labelled videos that the model has not learnt from in [split] val."
        )
    with registry.reserved(study, name):
        check_split(context, videos)
        card, labels = PhaseCard.read_whole(folder, study.store.digests), read_labels(context, videos)
        if not card.knows(study.settings.procedure.phases):
            raise InputError(f"models/{name} was trained with other [procedure] phases.")
        if learnt := [video for video in videos if part_of_training(context, card, video) == "train"]:
            raise InputError(
                f"models/{name} has learnt from {', '.join(learnt)}, so they cannot calibrate it."
            )
        results = ResultSet.compute(study.with_experiment(Experiment.of(name)), ["phase"], videos)
        results.require_complete("Calibration needs the model's predictions for every validation video.")
        phases = {video: results.open(video)["phase"] for video in videos}
        held_out = [
            HeldOut.of(timeline_of(each), each["logit"].to_numpy(), labels[video])
            for video, each in phases.items()
        ]
        card = card.model_copy(
            update={
                "format_version": 2,
                "calibration": calibrate(held_out, card.transitions, "val"),
                "val": card.val | {video: context.content(video) for video in videos},
                "lengths_s": card.lengths_s | {video: context.length_s(video) for video in videos},
            }
        )
        registry.put_model(folder, card, (folder / card.weights).read_bytes(), study.store.digests)
    return card


def _card(
    model: FittedModel, weights: bytes, calibration: Calibration | None, examples: Sequence[LabelExample]
) -> PhaseCard:
    context, architecture = Context(model.study, download=True), model.architecture
    split, module = context.settings.split, architecture.record().get("name")
    traits = [traits_of(model.results.open(video)) for video in split.train + split.val]
    return PhaseCard(
        weights=registry.weights_name(weights),
        backbone=model.backbone,
        architecture=architecture.record(),
        reads=architecture.input_stages,
        shape=model.shape,
        phases=context.settings.procedure.phases,
        stand_in=model.results.stand_in,
        train={name: context.content(name) for name in split.train},
        val={name: context.content(name) for name in split.val},
        example_operations=tuple(each.operation for each in examples),
        code=code_digest(*model.study.user_module(module)) if module else None,
        training=model.training,
        fine_tuning=model.fine_tuning,
        transitions=model.transitions,
        calibration=calibration,
        training_range=range_of(traits + [each.traits for each in examples]),
        **training_record(context, split.train + split.val, architecture.input_stages),
    )
