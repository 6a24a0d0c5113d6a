"""Scores every model in every trial, first computing the predictions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from surgtwin.experiments import evaluation
from surgtwin.experiments.evaluation import Part
from surgtwin.experiments.robustness import drift
from surgtwin.experiments.robustness.tables import Robustness
from surgtwin.experiments.robustness.trials import Trial, groups
from surgtwin.experiments.scoring.protocol import Protocol
from surgtwin.experiments.split import read_labels
from surgtwin.flows.launch import keeping_workers
from surgtwin.flows.plan import Plan, make_plan
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import UNDER, Study
from surgtwin.models.corruptions import KINDS, Corruption
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs, Need
from surgtwin.stages.model_card import trained_models
from surgtwin.storage_schema.reader import open_result


def measure(
    study: Study,
    models: Sequence[str],
    part: Part,
    protocol: Protocol,
    corruptions: Sequence[Corruption],
    first: int | None = None,
) -> Robustness:
    """With `first`, only so many of the videos are corrupted, and the clean figures are of those too."""
    context = Context(study)
    clean = Trial(evaluation.videos_of(context, part)[:first])
    trials = [clean, *groups(study), *(clean._replace(corruption=each) for each in corruptions)]
    read_labels(context, sorted({video for trial in trials for video in trial.videos}))
    found = Robustness()
    with keeping_workers():
        models = list(_score(found, study, trained_models(study, models), clean, part, protocol))
        for number, trial in enumerate(trials[1:], 2):
            console.print(f"{trial} ({number} of {len(trials)})", style="bold")
            with _borrowed_frames(study, trial):
                scored = _score(found, study, models, trial, part, protocol)
            if trial.corruption and scored:
                found.moved[trial] = drift.drift(_inputs(study, scored, trial))
    return found


def recall(study: Study) -> Robustness | None:
    """The same tables, without drift, from the predictions on the test videos that are already current."""
    tried = [each for each in study.store.with_experiments() if UNDER in (each.experiment or "")]
    listed = [set(each.videos()) for each in tried if each.videos()]
    if not listed or not (videos := tuple(sorted(set(study.settings.split.test).intersection(*listed)))):
        return None
    corruptions = {Corruption.named((each.experiment or "").rpartition(UNDER)[2]) for each in tried}
    in_order = sorted(corruptions, key=lambda each: (list(KINDS).index(each.kind), each.severity))
    found, models = Robustness(), trained_models(study)
    for trial in (Trial(videos), *groups(study), *(Trial(videos, each) for each in in_order)):
        if ready := [model for model in models if _is_computed(study, model, trial)]:
            _score(found, study, ready, trial, "test", Protocol())
        elif not found.trials:
            return None
    return found


def _score(
    found: Robustness, study: Study, models: Sequence[str], trial: Trial, part: Part, protocol: Protocol
) -> Sequence[str]:
    """Returns the models that were scored. Without clean figures, there is nothing to go on with."""
    try:
        sheets, problems = evaluation.evaluate(
            study, models, "test" if trial.group else part, protocol, trial.videos, trial.experiment
        )
    except InputError as error:
        if isinstance(error, SettingsError) or not found.trials:
            raise
        found.problems.append(f"{trial}: {error}")
        return []
    found.trials[trial] = sheets
    found.problems += [f"{trial}: {problem}" for problem in problems]
    return list(sheets.models)


@contextmanager
def _borrowed_frames(study: Study, trial: Trial) -> Iterator[None]:
    """Corrupted frames are five times the size of their twin, and quick to make again."""
    if not trial.corruption:
        yield
        return
    store, waits = study.store, partial(console.print, f"Another command is working on {trial}. Waiting.")
    with store.in_use(), store.waiting_for(f"corruption-{trial}", waits):
        yield
        steps = make_plan(study.trying(trial.experiment("any")), ["frames"], trial.videos).steps.values()
        store.evict({step.address for step in steps if step.computed})


def _plan(study: Study, model: str, trial: Trial) -> Plan:
    return make_plan(study.trying(trial.experiment(model)), ["phase"], trial.videos)


def _is_computed(study: Study, model: str, trial: Trial) -> bool:
    steps = _plan(study, model, trial).steps
    return all(steps[Need("phase", video)].computed for video in trial.videos)


def _inputs(study: Study, models: Sequence[str], trial: Trial) -> list[tuple[Inputs, Inputs]]:
    """For each video, what the models read of it: clean, and corrupted."""

    def opened(under: Trial) -> list[Inputs]:
        steps = {need: step for model in models for need, step in _plan(study, model, under).steps.items()}
        return [
            {
                stage: open_result(study.store.path(step.address))
                for stage in drift.STAGES
                if (step := steps.get(Need(stage, video))) and step.computed
            }
            for video in under.videos
        ]

    return list(zip(opened(Trial(trial.videos)), opened(trial), strict=True))
