"""Trains one phase model, calibrates it, and writes it."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from surgtwin.flows.progress import console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError, neurons
from surgtwin.inputs.cards import OFFLINE, PhaseCard, trained_models
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.training_videos import training_videos
from surgtwin.methods.coordinates import timeline_of
from surgtwin.methods.phases.calibration import HeldOut, calibrate
from surgtwin.methods.phases.familiarity import range_of, traits_of
from surgtwin.models.phase.network import Architecture
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import input_signature, training_record
from surgtwin.training import registry
from surgtwin.training.chosen_videos import announce
from surgtwin.training.leaks import part_of_training
from surgtwin.training.phase.adaptation import adapted_card, check_adaptable
from surgtwin.training.phase.fitting import FittedModel, PhaseFitting, trained_form
from surgtwin.training.phase.label_files import LabelExample
from surgtwin.training.phase.neurons import inherited_neurons, study_neurons
from surgtwin.training.phase.recipe import TrainingRecipe
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.split import Fold, check_split, fold_without, folds_of, read_labels
from surgtwin.training.unadapted import Unadapted

_ALONE = ProcessGroup()


def train(
    study: StudyFolder,
    name: str,
    recipe: TrainingRecipe,
    processes: ProcessGroup = _ALONE,
    examples: Sequence[LabelExample] = (),
    base: Unadapted[PhaseCard] | None = None,
) -> PhaseCard:
    """Train a phase model by its recipe, or adapt `base` by it. Write it to `models/NAME`; return its card.

    Run again after a kill, it carries on. The scratch folder stays until the model is written.
    """
    folder, split = registry.folder_for(study, name), study.settings.split
    if recipe.architecture.looks_ahead and not name.endswith(OFFLINE):
        raise SettingsError(f"This model looks ahead, so its name must say so: --name {name}{OFFLINE}.")
    whole = Fold(split.train if examples else processes.on_leader(lambda: training_videos(study)), split.val)
    if not (whole.train or examples):
        raise SettingsError(
            "There is no video to learn from. Label one that is in neither [split] val nor test: in "
            "`surgtwin review`, or with a file in labels/."
        )
    with ExitStack() as held:
        if processes.leads:
            held.enter_context(registry.reserved(study, name))
        processes.on_leader(lambda: _check(study, name, whole, base))
        architecture = trained_form(recipe, whole, examples, base)
        record = processes.on_leader(lambda: _record(study, whole, architecture))
        fitting = PhaseFitting(study, name, [*whole.train, *whole.val], examples, processes, base)
        unseen = processes.on_leader(lambda: _unseen(study, base, whole.val or whole.train))
        folds = folds_of(unseen, 0 if whole.val else recipe.calibration_folds)
        folds = [fold_without(whole.train, each.test) for each in folds]
        held_out = _cross_validated(fitting, recipe, [each for each in folds if each.train or examples], name)
        model = fitting.fit(recipe, whole, name, folder)
        held_out |= fitting.held_out(model, unseen if whole.val else ())
        method = "val" if whole.val else "cross-validation"
        calibration = calibrate(list(held_out.values()), model.transitions, method) if held_out else None
        record |= {"calibration": calibration, "takes_new_labels": not (split.train or examples)}
        card = processes.on_leader(lambda: _write(folder, model, record, examples, base))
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


def _check(study: StudyFolder, name: str, videos: Fold, base: Unadapted[PhaseCard] | None) -> None:
    """Raise if the videos cannot teach the model. Say what it learns from, unless the settings do."""
    said = f"[split] train is empty, so {name} learns from the labels of {{}}."
    announce(Context(study), [*videos.train, *videos.val], said)
    if base:
        check_adaptable(study, base)
        console.print(f"{name} is adapted from the weights in models/{base.folder.name}.")


def _record(study: StudyFolder, videos: Fold, architecture: Architecture) -> dict[str, Any]:
    """Return the fields of the card that say what the training is about to read."""
    context, reads = Context(study), architecture.input_stages
    parts = {"train": videos.train, "val": videos.val}
    contents = {part: {video: context.content(video) for video in each} for part, each in parts.items()}
    return contents | {"reads": reads} | training_record(context, [*videos.train, *videos.val], reads)


def _unseen(study: StudyFolder, base: Unadapted[PhaseCard] | None, videos: Sequence[str]) -> list[str]:
    """Return those of the videos that can calibrate a model: all that its `base` has not learnt from."""
    context = Context(study)
    return [video for video in videos if not base or part_of_training(context, base.card, video) != "train"]


def _cross_validated(
    fitting: PhaseFitting, recipe: TrainingRecipe, folds: Sequence[Fold], name: str
) -> dict[str, HeldOut]:
    """Return the logits of each fold's test videos, by a model that trains for half the epochs."""
    briefly = replace(recipe, schedule=replace(recipe.schedule, epochs=-(-recipe.schedule.epochs // 2)))
    held_out: dict[str, HeldOut] = {}
    for number, fold in enumerate(folds, 1):
        rival = fitting.fit(briefly, fold, f"{name} for calibration, {number} of {len(folds)}")
        held_out |= fitting.held_out(rival, fold.test)
    return held_out


def _write(
    folder: Path,
    model: FittedModel,
    record: dict[str, Any],
    examples: Sequence[LabelExample],
    base: Unadapted[PhaseCard] | None,
) -> PhaseCard:
    """Write a fitted model with its card and its neurons' concepts, and return the card."""
    weights, context = serialised(model.network.state_dict()), Context(model.study, download=True)
    traits = [traits_of(model.results.open(video)) for video in model.results.addresses]
    traits += [each.traits for each in examples]
    card = PhaseCard(
        weights=registry.weights_name(weights),
        backbone=model.backbone,
        architecture=model.architecture.record(),
        shape=model.shape,
        phases=context.settings.procedure.phases,
        inputs=input_signature(context, record["reads"]),
        stand_in=model.results.stand_in,
        example_operations=tuple(each.operation for each in examples),
        code=model.code,
        training=model.training,
        fine_tuning=model.fine_tuning,
        transitions=model.transitions,
        training_range=range_of(traits),
        **record,
    )
    known, inherited = study_neurons(model, examples, card.weights), None
    if base:
        card, inherited = adapted_card(base, card, traits), inherited_neurons(model, base, card.weights)
        base.keep_beside(folder)
    registry.put_model(folder, card, weights, context.store.digests)
    if inherited:
        inherited.write(folder, neurons.INHERITED)
        known = known.with_more(inherited) if known else inherited
    if known:
        known.write(folder)
    return card
