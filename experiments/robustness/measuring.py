"""Scores every model in every trial."""

from collections.abc import Sequence
from functools import partial

from surgtwin.experiments import evaluation
from surgtwin.experiments.evaluation import Part
from surgtwin.experiments.robustness import drift
from surgtwin.experiments.robustness.tables import Robustness
from surgtwin.experiments.robustness.trials import Trial, groups
from surgtwin.experiments.scoring.protocol import Protocol
from surgtwin.experiments.split import read_labels
from surgtwin.flows import launch
from surgtwin.flows.plan import Plan, make_plan
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import UNDER, Study
from surgtwin.models.corruptions import KINDS, Corruption
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs, Need
from surgtwin.stages.model_card import trained_models
from surgtwin.storage_schema.reader import open_result

_VIDEOS_AT_ONCE = 8
"""Enough for as many GPUs. Their corrupted frames are on the disk together."""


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
    with launch.keeping_workers():
        models = _score(found, study, trained_models(study, models), clean, part, protocol)
        for number, trial in enumerate(trials[1:], 2):
            console.print(f"{trial} ({number} of {len(trials)})", style="bold")
            if trial.group:
                _score(found, study, models, trial, "test", protocol)
                continue
            _predict(study, models, trial)
            stuck = {model: why for model in models if (why := _obstacle(study, model, trial))}
            found.problems += [f"{trial}: {model} is not scored. {why}" for model, why in stuck.items()]
            ready = [model for model in models if model not in stuck]
            if scored := _score(found, study, ready, trial, part, protocol):
                found.moved[trial] = drift.drift(_inputs(study, scored, trial))
    return found


def recall(study: Study) -> Robustness | None:
    """The same tables, without drift, from the predictions that are current. It computes nothing."""
    test, tried = set(study.settings.split.test), dict[Corruption, set[str]]()
    for each in study.store.with_experiments():
        if (name := (each.experiment or "").partition(UNDER)[2]) and (videos := test & set(each.videos())):
            tried.setdefault(Corruption.named(name), set()).update(videos)
    if not (test and (tried or study.settings.groups)):
        return None
    # Trials may have had different videos. One table needs one set: that which keeps most of the work.
    sets = list(tried.values()) or [test]
    shown = tuple(sorted(max(sets, key=lambda one: len(one) * sum(one <= other for other in sets))))
    in_order = sorted(tried, key=lambda each: (list(KINDS).index(each.kind), each.severity))
    found, models = Robustness(), trained_models(study)
    for trial in (Trial(shown), *groups(study), *(Trial(shown, each) for each in in_order)):
        if ready := [model for model in models if not _obstacle(study, model, trial)]:
            _score(found, study, ready, trial, "test", Protocol())
        elif not found.trials:
            return None
        else:
            found.problems.append(f"{trial} is left out: it lacks current predictions for these videos.")
    return found


def _predict(study: Study, models: Sequence[str], trial: Trial) -> None:
    """Corrupted frames are many times the size of their twin, and quick to make again, so they go."""
    store, waits = study.store, partial(console.print, f"Another command is working on {trial}. Waiting.")
    for start in range(0, len(trial.videos), _VIDEOS_AT_ONCE):
        few = trial._replace(videos=trial.videos[start : start + _VIDEOS_AT_ONCE])
        plans = {model: _plan(study, model, few) for model in models}
        steps = [step for plan in plans.values() for step in plan.steps.values()]
        frames = {step.address for step in steps if step.need.stage == "frames" and step.job}
        due = [m for m, plan in plans.items() if plan.pending and all(s.job for s in plan.steps.values())]
        if due or any(map(store.has, frames)):
            with store.in_use(), store.waiting_for(f"corruption-{trial}", waits):
                for model in due:
                    launch.run(study.trying(few.experiment(model)), ["phase"], few.videos)
                store.evict(set(filter(store.has, frames)))


def _obstacle(study: Study, model: str, trial: Trial) -> str | None:
    """Why a model's predictions are not all there, if they are not."""
    plan = _plan(study, model, trial)
    stuck = [step for step in plan.steps.values() if not step.job] or plan.pending
    return next((f"{step} is {step.state}. {step.reason}" for step in stuck if not step.is_evicted), None)


def _score(
    found: Robustness, study: Study, models: Sequence[str], trial: Trial, part: Part, protocol: Protocol
) -> list[str]:
    """Returns the models that were scored. Without clean figures, there is nothing to go on with."""
    if not models:
        return []
    try:
        sheets, problems = evaluation.evaluate(study, models, part, protocol, trial.videos, trial.experiment)
    except InputError as error:
        if isinstance(error, SettingsError) or not found.trials:
            raise
        found.problems.append(f"{trial}: {error}")
        return []
    found.trials[trial] = sheets
    found.problems += [f"{trial}: {problem}" for problem in problems]
    return list(sheets.models)


def _plan(study: Study, model: str, trial: Trial) -> Plan:
    return make_plan(study.trying(trial.experiment(model)), ["phase"], trial.videos)


def _inputs(study: Study, models: Sequence[str], trial: Trial) -> list[tuple[Inputs, Inputs]]:
    """For each video, what the models read of it: clean, and corrupted. The features are the first one's."""

    def opened(under: Trial) -> list[Inputs]:
        plans = (_plan(study, model, under) for model in reversed(models))
        steps = {need: step for plan in plans for need, step in plan.steps.items()}
        return [
            {
                stage: open_result(study.store.path(steps[Need(stage, video)].address))
                for stage in drift.STAGES
                if Need(stage, video) in steps
            }
            for video in under.videos
        ]

    return list(zip(opened(Trial(trial.videos)), opened(trial), strict=True))
