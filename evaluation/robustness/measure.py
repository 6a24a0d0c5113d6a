"""Scores every model under every condition: clean, corrupted, and on each group of videos."""

from collections.abc import Sequence
from functools import partial

from surgtwin.evaluation import comparison
from surgtwin.evaluation.comparison import Part
from surgtwin.evaluation.robustness import drift
from surgtwin.evaluation.robustness.conditions import Condition, groups
from surgtwin.evaluation.robustness.tables import RobustnessTables
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.flows import launch
from surgtwin.flows.plan import Plan, make_plan
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import trained_models
from surgtwin.inputs.study import UNDER, StudyFolder
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.imaging.corruptions import KINDS, Corruption
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.storage_schema.reader import open_result
from surgtwin.training.split import read_labels

_VIDEOS_AT_ONCE = 8
"""Enough for as many GPUs. Their corrupted frames are on the disk together."""


def measure(
    study: StudyFolder,
    models: Sequence[str],
    part: Part,
    protocol: Protocol,
    corruptions: Sequence[Corruption],
    first: int | None = None,
) -> RobustnessTables:
    """Score the models on clean videos, on each group and under each corruption, first computing predictions.

    With `first`, only so many of the videos are corrupted, and the clean figures are of those too.
    """
    context = Context(study)
    clean = Condition(comparison.videos_of(context, part)[:first])
    conditions = [clean, *groups(study), *(clean._replace(corruption=each) for each in corruptions)]
    read_labels(context, sorted({video for condition in conditions for video in condition.videos}))
    found = RobustnessTables()
    with launch.keeping_workers():
        models = _score(found, study, trained_models(study, models), clean, part, protocol)
        for number, condition in enumerate(conditions[1:], 2):
            console.print(f"{condition} ({number} of {len(conditions)})", style="bold")
            if condition.group:
                _score(found, study, models, condition, "test", protocol)
                continue
            _predict(study, models, condition)
            stuck = {model: why for model in models if (why := _obstacle(study, model, condition))}
            found.problems += [f"{condition}: {model} is not scored. {why}" for model, why in stuck.items()]
            ready = [model for model in models if model not in stuck]
            if scored := _score(found, study, ready, condition, part, protocol):
                found.moved[condition] = drift.drift(_inputs(study, scored, condition))
    return found


def tables_from_store(study: StudyFolder) -> RobustnessTables | None:
    """Return the tables of `measure`, without drift, from the predictions that are current.

    It computes nothing, and returns None if there is nothing to show.
    """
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
    found, models = RobustnessTables(), trained_models(study)
    for condition in (Condition(shown), *groups(study), *(Condition(shown, each) for each in in_order)):
        if ready := [model for model in models if not _obstacle(study, model, condition)]:
            _score(found, study, ready, condition, "test", Protocol())
        elif not found.conditions:
            return None
        else:
            found.problems.append(f"{condition} is left out: it lacks current predictions for these videos.")
    return found


def _predict(study: StudyFolder, models: Sequence[str], condition: Condition) -> None:
    """Compute the models' predictions under a corruption, a few videos at a time.

    Corrupted frames are many times the size of their twin, and quick to make again, so they go.
    """
    store, waits = study.store, partial(console.print, f"Another command is working on {condition}. Waiting.")
    for start in range(0, len(condition.videos), _VIDEOS_AT_ONCE):
        few = condition._replace(videos=condition.videos[start : start + _VIDEOS_AT_ONCE])
        plans = {model: _plan(study, model, few) for model in models}
        steps = [step for plan in plans.values() for step in plan.steps.values()]
        frames = {step.address for step in steps if step.id.stage == "frames" and step.job}
        due = [m for m, plan in plans.items() if plan.pending and all(s.job for s in plan.steps.values())]
        if due or any(map(store.has, frames)):
            with store.in_use(), store.waiting_for(f"corruption-{condition}", waits):
                for model in due:
                    launch.run(study.with_experiment(few.experiment(model)), ["phase"], few.videos)
                store.evict(set(filter(store.has, frames)))


def _obstacle(study: StudyFolder, model: str, condition: Condition) -> str | None:
    """Return why a model's predictions are not all there, or None if they are."""
    plan = _plan(study, model, condition)
    stuck = [step for step in plan.steps.values() if not step.job] or plan.pending
    return next((f"{step} is {step.state}. {step.reason}" for step in stuck if not step.is_evicted), None)


def _score(
    found: RobustnessTables,
    study: StudyFolder,
    models: Sequence[str],
    condition: Condition,
    part: Part,
    protocol: Protocol,
) -> list[str]:
    """Add the models' scores under one condition to `found`, and return the models that were scored.

    Without clean figures, there is nothing to go on with.
    """
    if not models:
        return []
    try:
        score_tables = comparison.evaluate(
            study, models, part, protocol, condition.videos, condition.experiment
        )
    except InputError as error:
        if isinstance(error, SettingsError) or not found.conditions:
            raise
        found.problems.append(f"{condition}: {error}")
        return []
    found.conditions[condition] = score_tables
    found.problems += [f"{condition}: {problem}" for problem in score_tables.problems]
    return list(score_tables.models)


def _plan(study: StudyFolder, model: str, condition: Condition) -> Plan:
    return make_plan(study.with_experiment(condition.experiment(model)), ["phase"], condition.videos)


def _inputs(study: StudyFolder, models: Sequence[str], condition: Condition) -> list[tuple[Inputs, Inputs]]:
    """Return what the models read of each video, clean and corrupted. The features are the first model's."""

    def opened(under: Condition) -> list[Inputs]:
        plans = (_plan(study, model, under) for model in reversed(models))
        steps = {need: step for plan in plans for need, step in plan.steps.items()}
        return [
            {
                stage: open_result(study.store.path(steps[StepId(stage, video)].address))
                for stage in drift.STAGES
                if StepId(stage, video) in steps
            }
            for video in under.videos
        ]

    return list(zip(opened(Condition(condition.videos)), opened(condition), strict=True))
