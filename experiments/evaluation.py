"""`surgtwin evaluate`: a study's models side by side, on videos that none of them has learnt from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from surgtwin.experiments.explaining.audit import Audit
from surgtwin.experiments.explaining.subject import Subject
from surgtwin.experiments.leaks import part_of_training
from surgtwin.experiments.results_of import Results
from surgtwin.experiments.scoring.protocol import Protocol
from surgtwin.experiments.scoring.scores import Pair, Scores
from surgtwin.experiments.scoring.sheets import Sheets
from surgtwin.experiments.split import check_split, read_labels
from surgtwin.flows.launch import keeping_workers
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.study import Experiment, Study
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Waiting
from surgtwin.stages.model_card import Card, trained_models
from surgtwin.stages.model_checks import why_out_of_date
from surgtwin.stages.model_input import ModelInput

Part = Literal["test", "val"]

_REMEDY = "Train it again on this split. If a file has only the name of a training video, rename it."


@keeping_workers()
def evaluate(
    study: Study,
    models: Sequence[str],
    part: Part,
    protocol: Protocol,
    videos: Sequence[str] = (),
    experiment_of: Callable[[str], Experiment] = Experiment.of,
) -> tuple[Sheets, list[str]]:
    """Also returns why some models could not be scored. A model is scored on all the videos or on none."""
    context = Context(study)
    videos = videos or videos_of(context, part)
    labels = read_labels(context, videos)
    scores, notes, problems = {}, [], []
    for model in trained_models(study, models):
        try:
            card = Card.read(study.model_folder(model))
            _check_fair(context, card, videos, part)
            experiment = study.trying(experiment_of(model))
            results = Results.compute(experiment, ["phase"], videos).whole("It lacks predictions.")
            scores[model] = Scores(_pairs(results, labels), study.settings.procedure.phases, protocol)
        except SettingsError:
            raise
        except (InputError, Waiting) as error:
            problems.append(f"{model} is not scored. {error}")
            notes.append(f"{model} is not scored.")  # Notes reach the report, and the reason may name videos.
            continue
        if stand_in := results.stand_in or card.stand_in:
            notes.append(f"{model} rests on a stand-in: {stand_in}")
        if "masks" in card.architecture.reads:
            notes.append(f"{model} reads masks. {_prompting(context, videos)}")
        if why_out_of_date(context, card):
            notes.append(f"{model} is out of date. `surgtwin status` says why.")
        if card.imported:
            notes.append(f"{model} was imported, so it may have been trained on these videos.")
    if not scores:
        raise InputError("\n".join(problems))
    if part == "val":
        notes.append("These videos chose the models' epochs, so the figures are development figures.")
    return Sheets(scores, notes), problems


def audit(study: Study, models: Sequence[str], part: Part) -> list[Audit]:
    context, audits = Context(study), []
    videos = videos_of(context, part)
    read_labels(context, videos)
    for model in trained_models(study, models):
        _check_fair(context, Card.read(study.model_folder(model)), videos, part)
        subject = Subject.compute(study, model, videos)
        subject.results.whole(f"{model} lacks explanations.")
        audits.append(Audit.of(subject))
    return audits


def videos_of(context: Context, part: Part) -> tuple[str, ...]:
    if not (videos := getattr(context.settings.split, part)):
        raise SettingsError(f"surgtwin.toml: list the videos to score in [split] {part}.")
    check_split(context, videos)
    return videos


def _check_fair(context: Context, card: Card, videos: Sequence[str], part: Part) -> None:
    if not card.knows(context.settings.procedure.phases):
        raise InputError("It was trained with other [procedure] phases.")
    unfair = ("train", "val") if part == "test" else ("train",)
    if leaked := [video for video in videos if part_of_training(context, card, video) in unfair]:
        raise InputError(f"Its training used {', '.join(leaked)}. {_REMEDY}")
    proposed = [
        video for video in videos if "masks" in card.architecture.reads and context.is_proposed(video)
    ]
    if leaked := [video for video in proposed if part_of_training(context, context.prompter, video)]:
        raise InputError(f"The prompter has learnt from {', '.join(leaked)}. {_REMEDY}")


def _prompting(context: Context, videos: Sequence[str]) -> str:
    """A user's prompt tells the twin when an instrument appears, which a model of pixels has to find out."""
    if clicked := sum(context.prompts(video).by_user for video in videos):
        return f"Users' prompts were given on {clicked} of these videos."
    return "None of these videos had users' prompts: all were proposed."


def _pairs(results: Results, labels: Mapping[str, PhaseLabels]) -> dict[str, Pair]:
    pairs = {}
    for video, truth in labels.items():
        inputs = results.open(video)
        frames, predicted = (inputs["phase"][name].to_numpy() for name in ("source_frame", "predicted"))
        labelled = truth.covers(frames)
        step_s = ModelInput(inputs, ("phase",)).step_s or 1.0
        pairs[video] = Pair(truth.phase_at(frames[labelled]), predicted[labelled], step_s)
    return pairs
