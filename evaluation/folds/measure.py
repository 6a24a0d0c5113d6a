"""Trains each model once for each fold and seed, and tests it on the videos that were left out."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surgtwin.evaluation.comparison import ModelKind, fairness_notes, prompting_note
from surgtwin.evaluation.folds.tables import FoldTables, Trial
from surgtwin.evaluation.scoring.label_use import LabelUse
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.scores import Scores
from surgtwin.evaluation.scoring.timing import CoursePair, TimingScores
from surgtwin.flows.launch import keeping_workers
from surgtwin.inputs import SettingsError
from surgtwin.inputs.cards import PhaseCard, cards_in
from surgtwin.inputs.cases import CASES_FILE, read_cases
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import folded, plain, unknown
from surgtwin.methods.phases.calibration import HeldOut, calibrate
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import reads_masks
from surgtwin.training import registry
from surgtwin.training.leaks import part_of_training
from surgtwin.training.phase.fitting import PhaseFitting
from surgtwin.training.phase.label_files import can_teach, read_examples
from surgtwin.training.phase.recipe import TrainingRecipe
from surgtwin.training.phase.recipes import RECIPES, recipe_for
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.split import Fold, check_distinct, fold_without, folds_of, read_labels


@dataclass(frozen=True)
class CrossValidation:
    """Says how the labelled videos are divided, and how each fold's models are trained."""

    folds: int | str
    """Their number, `loo` to leave out each video in turn, or a column of `cases.csv`."""
    seeds: int = 3
    recipe: str = "light"
    examples: Sequence[Path] = ()
    numbering_fps: float | None = None


@keeping_workers()
def cross_validate(
    study: StudyFolder, models: Sequence[str], design: CrossValidation, protocol: Protocol
) -> FoldTables:
    """Score each kind of model on every labelled video. No model under `models/` is read or changed."""
    context, phases = Context(study), study.settings.procedure.phases
    recipes = {model: recipe_for(model, design.recipe, study) for model in models or _usual_models(study)}
    videos = study.labelled_videos
    check_distinct(context, videos, "labels/ has files of")
    kinds = {
        model: ModelKind(each.architecture.record(), each.architecture.input_stages, bool(each.fine_tuning))
        for model, each in recipes.items()
    }
    of_twin = [model for model, kind in kinds.items() if reads_masks(context, kind.reads)]
    proposed = filter(context.uses_prompter, videos if of_twin else ())
    seen = [video for video in proposed if part_of_training(context, context.prompter, video)]
    folds = _folds(study, design.folds, videos, seen)
    use = LabelUse(read_labels(context, sorted(video for fold in folds.values() for video in fold.test)))
    learners = [each.architecture for each in recipes.values()]
    examples = read_examples(design.examples, learners, study.settings, design.numbering_fps)

    trials, notes, scratch = dict[str, list[Trial]](), use.notes + fairness_notes(context, kinds), []
    for model, recipe in recipes.items():
        own = examples if can_teach(recipe.architecture) else []
        with registry.reserved(study, name := f"{model}-folds"):
            scratch.append((fitting := PhaseFitting(study, name, videos, own, ProcessGroup())).scratch)
            for seed in range(recipe.schedule.seed, recipe.schedule.seed + design.seeds):
                seeded = replace(recipe, schedule=replace(recipe.schedule, seed=seed))
                pairs = _predict(fitting, seeded, folds, f"{model}, seed {seed}")
                scores = Scores({video: each.frames for video, each in pairs.items()}, phases, protocol)
                trials.setdefault(model, []).append(
                    Trial(seed, scores, TimingScores(list(pairs.values()), phases))
                )
        notes += [f"{model} rests on a stand-in: {fitting.stand_in}"] if fitting.stand_in else []
        notes += [f"{model} also learnt from the label files of {len(own)} operations."] if own else []
    for folder in scratch:  # Until now, a kill would have lost no fold.
        shutil.rmtree(folder, ignore_errors=True)

    fold_of = {video: name for name, fold in folds.items() for video in fold.test}
    notes += (
        [f"These read masks: {', '.join(of_twin)}. {prompting_note(context, list(fold_of))}"]
        if of_twin
        else []
    )
    notes += [f"The prompter has learnt from {len(seen)} more videos, so those only teach."] if seen else []
    if set(fold_of) & set(study.settings.split.test):
        notes.append(
            "The test videos are among these. Choose a model by this, and its test score is a development "
            "figure."
        )
    modes = {
        model: "offline" if kind.architecture.get("offline") else "online" for model, kind in kinds.items()
    }
    return FoldTables(trials, modes, fold_of, notes, labels=use)


def _usual_models(study: StudyFolder) -> list[str]:
    trained = [folder.name for folder, kind in cards_in(study) if kind is PhaseCard]
    return [name for name in trained if name in RECIPES or name in study.settings.models] or [
        study.settings.phase.model
    ]


def _folds(
    study: StudyFolder, by: int | str, videos: Sequence[str], untested: Sequence[str]
) -> dict[str, Fold]:
    """Return the folds by name.

    The `untested` videos teach, unless they belong to the group that is left out.
    """
    tested = [video for video in videos if video not in untested]
    if isinstance(by, int) or by == "loo":
        if isinstance(by, int) and not 2 <= by <= max(2, len(tested)):
            raise SettingsError(
                f"--folds must be from 2 to the number of labelled videos, which is {len(tested)}."
            )
        dealt = folds_of(tested, by, study.settings.training.seed) if isinstance(by, int) else []
        groups = {str(n): each.test for n, each in enumerate(dealt, 1)} or {
            video: [video] for video in tested
        }
    else:
        groups = _groups(study, by, videos)
    folds = {
        name: fold_without(videos, group)._replace(test=[v for v in group if v in tested])
        for name, group in groups.items()
    }
    if len(folds := {name: fold for name, fold in folds.items() if fold.test}) < 2:
        why = " The prompter has learnt from the others; train it without them." * bool(untested)
        raise SettingsError(
            f"Cross-validation needs labelled videos for two folds, and has them for {len(folds)}.{why}"
        )
    return folds


def _groups(study: StudyFolder, column: str, videos: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return the videos of each value in a column of `cases.csv`. Case and spacing make no other value."""
    columns = read_cases(study.root / CASES_FILE, study.videos)
    if not (name := next((name for name in columns if plain(name) == plain(column)), None)):
        raise SettingsError(
            f"--folds takes a number, loo, or a column. {unknown(f'column of {CASES_FILE}', column, columns)}"
        )
    if lacking := [video for video in videos if video not in columns[name]]:
        raise SettingsError(f"{CASES_FILE} gives no {name} for {', '.join(lacking[:20])}.")
    spellings, groups = dict[str, str](), dict[str, list[str]]()
    for video in videos:
        value = str(columns[name][video])
        groups.setdefault(spellings.setdefault("".join(folded(value).split()), value), []).append(video)
    return {**groups}


def _predict(
    fitting: PhaseFitting, recipe: TrainingRecipe, folds: Mapping[str, Fold], title: str
) -> dict[str, CoursePair]:
    """Return the course of each video by the model that left it out.

    The other folds' results calibrate it.
    """
    held_out, transitions, pairs = dict[str, HeldOut](), {}, {}
    for number, (name, fold) in enumerate(folds.items(), 1):
        model = fitting.fit(recipe, fold, f"{title}, fold {number} of {len(folds)}")
        held_out |= fitting.held_out(model, fold.test)
        transitions[name] = model.transitions
    offline = recipe.architecture.looks_ahead
    for name, fold in folds.items():
        others = [each for video, each in held_out.items() if video not in fold.test]
        calibration = calibrate(others, transitions[name], "cross-validation")
        for video in fold.test:
            time_s, logit, truth = held_out[video]
            course = PredictedCourse.of_logits(time_s, logit, transitions[name], calibration, offline=offline)
            pairs[video] = CoursePair(course, np.ones(len(truth), bool), truth)
    return dict(sorted(pairs.items()))
