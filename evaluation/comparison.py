"""`surgtwin evaluate`: a study's models side by side, on videos that none of them has learnt from."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from surgtwin.evaluation.explanations.audit import ExplanationAudit, ExplanationAudits
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.scoring.label_use import LabelUse
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.scores import Scores
from surgtwin.evaluation.scoring.tables import ScoreTables
from surgtwin.evaluation.scoring.timing import CoursePair, TimingScores
from surgtwin.flows.launch import keeping_workers
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import PhaseCard, trained_models
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import reads_masks, why_out_of_date
from surgtwin.stages.features import FeatureSettings
from surgtwin.training.leaks import part_of_training
from surgtwin.training.split import check_split, read_labels

if TYPE_CHECKING:
    import xarray as xr

Part = Literal["test", "val"]

_REMEDY = "Train it again on this split. If a file has only the name of a training video, rename it."


@keeping_workers()
def evaluate(
    study: StudyFolder,
    models: Sequence[str],
    part: Part,
    protocol: Protocol,
    videos: Sequence[str] = (),
    experiment_of: Callable[[str], Experiment] = Experiment.of,
) -> ScoreTables:
    """Score the models, first computing their predictions. Each is scored on all the videos or on none."""
    context = Context(study)
    videos = videos or videos_of(context, part)
    use = LabelUse(labels := read_labels(context, videos))
    scores, timing, cards, notes, problems = {}, {}, {}, use.notes, []
    phases = study.settings.procedure.phases
    for model in trained_models(study, models):
        try:
            card = PhaseCard.read(study.model_folder(model))
            _check_fair(context, card, videos, part)
            experiment = study.with_experiment(experiment_of(model))
            results = ResultSet.compute(experiment, ["phase"], videos).require_complete(
                "It lacks predictions."
            )
            pairs = {video: _pair(results.open(video)["phase"], labels[video]) for video in videos}
            scores[model] = Scores({video: each.frames for video, each in pairs.items()}, phases, protocol)
            timing[model], cards[model] = TimingScores(list(pairs.values()), phases), card
        except SettingsError:
            raise
        except (InputError, Waiting) as error:
            problems.append(f"{model} is not scored. {error}")
            notes.append(f"{model} is not scored.")  # Notes reach the report, and the reason may name videos.
            continue
        if stand_in := results.stand_in or card.stand_in:
            notes.append(f"{model} rests on a stand-in: {stand_in}")
        if reads_masks(context, card.reads):
            notes.append(f"{model} reads masks. {prompting_note(context, videos)}")
        if why_out_of_date(context, card):
            notes.append(f"{model} is out of date. `surgtwin status` says why.")
        if not card.calibration:
            notes.append(f"{model} is not calibrated, so it gives no probabilities and no intervals.")
        if card.imported:
            notes.append(f"{model} was imported, so it may have been trained on these videos.")
    if not scores:
        raise InputError("\n".join(problems))
    if part == "val":
        notes.append(
            "These videos chose the models' epochs and calibrated them, so the figures are development "
            "figures."
        )
    notes += fairness_notes(
        context,
        {
            model: ModelKind(card.architecture, card.reads, bool(card.backbone))
            for model, card in cards.items()
        },
    )
    modes = {model: card.mode for model, card in cards.items()}
    return ScoreTables(scores, notes, problems, timing, modes, use)


class ModelKind(NamedTuple):
    """Says what of a model matters for a fair comparison."""

    architecture: Mapping[str, Any]
    reads: Sequence[str]
    has_backbone: bool


def fairness_notes(context: Context, models: Mapping[str, ModelKind]) -> list[str]:
    """Return a note for each advantage that some of the models have over the others."""
    settings, notes = context.settings.of(FeatureSettings), []
    offline = [model for model, kind in models.items() if kind.architecture.get("offline")]
    if online := offline and [model for model in models if model not in offline]:
        notes.append(
            f"Offline, with later frames known: {', '.join(offline)}. Online, without them: "
            f"{', '.join(online)}."
        )
    as_shot = [
        model
        for model, (architecture, reads, has_backbone) in models.items()
        if ("frames" in reads and not architecture.get("restores_colours"))
        or ("features" in reads and not settings.folder and (has_backbone or not settings.restore_colours))
    ]
    if as_shot and any(
        reads_masks(context, kind.reads) for model, kind in models.items() if model not in as_shot
    ):
        notes.append(
            f"The twin's colours are restored, and those of {', '.join(as_shot)} are not. For a fair "
            "control, "
            "train a light recipe with [features] restore_colours = true."
        )
    return notes


def audit(study: StudyFolder, models: Sequence[str], part: Part) -> ExplanationAudits:
    """Test the explanations of each model."""
    context, audits = Context(study), []
    videos = videos_of(context, part)
    read_labels(context, videos)
    for model in trained_models(study, models):
        _check_fair(context, PhaseCard.read(study.model_folder(model)), videos, part)
        explained = ExplainedModel.compute(study, model, videos)
        explained.results.require_complete(f"{model} lacks explanations.")
        audits.append(ExplanationAudit.of(explained))
    return ExplanationAudits(audits)


def videos_of(context: Context, part: Part) -> tuple[str, ...]:
    """Return the videos of `[split] test` or `val`. Raise if there are none, or the split is invalid."""
    if not (videos := getattr(context.settings.split, part)):
        raise SettingsError(f"surgtwin.toml: list the videos to score in [split] {part}.")
    check_split(context, videos)
    return videos


def _check_fair(context: Context, card: PhaseCard, videos: Sequence[str], part: Part) -> None:
    if not card.knows(context.settings.procedure.phases):
        raise InputError("It was trained with other [procedure] phases.")
    unfair = ("train", "val") if part == "test" else ("train",)
    if leaked := [video for video in videos if part_of_training(context, card, video) in unfair]:
        raise InputError(f"Its training used {', '.join(leaked)}. {_REMEDY}")
    if reads_masks(context, card.reads):
        check_prompter_fair(context, videos)


def check_prompter_fair(context: Context, videos: Sequence[str]) -> None:
    """Raise if the prompter has a say in a video that it has learnt from."""
    proposed = filter(context.uses_prompter, videos)
    if leaked := [video for video in proposed if part_of_training(context, context.prompter, video)]:
        raise InputError(f"The prompter has learnt from {', '.join(leaked)}. {_REMEDY}")


def prompting_note(context: Context, videos: Sequence[str]) -> str:
    """Return a note on how many of the videos had users' prompts.

    A user's prompt tells the twin when an instrument appears, which a model of pixels has to find out.
    """
    if clicked := sum(context.prompts(video).by_user for video in videos):
        return f"Users' prompts were given on {clicked} of these videos."
    return "None of these videos had users' prompts: all were proposed."


def _pair(result: "xr.Dataset", labels: PhaseLabels) -> CoursePair:
    labelled = labels.covers(frames := result["source_frame"].to_numpy())
    return CoursePair(PredictedCourse.stored(result), labelled, labels.phase_at(frames[labelled]))
