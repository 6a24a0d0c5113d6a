"""Whether a trained model still fits its study.

A model is refused where it would misread its inputs. Where it would only be trained differently today, it is
out of date, and goes on working.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import KEPT, LONGEST_SIDE, ModelCard, PhaseCard, cards_in
from surgtwin.inputs.prompts.file import prompts_digest
from surgtwin.inputs.study import Experiment
from surgtwin.inputs.training_videos import free_videos, training_videos
from surgtwin.inputs.user_code import code_digest
from surgtwin.models import ModelError
from surgtwin.stages.base import KeyUnknown
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Stage
from surgtwin.stages.base.registry import STAGES, stage_named, with_sources
from surgtwin.storage_schema.keys import fingerprint

_MOST_NAMES = 5


def training_record(context: Context, videos: Sequence[str], reads: Sequence[str]) -> dict[str, Any]:
    """Return the fields of a phase model's card that say what it is trained on.

    Take it before reading those files. An edit during the training then leaves the model stale.
    """
    has_masks = reads_masks(context, reads)
    return {
        "stage_versions": stage_versions(context, reads),
        "prompter": context.prompter.weights if has_masks and context.has_prompter else None,
        "lengths_s": {video: context.length_s(video) for video in videos},
        "labels": {video: _phase_labels(context, video) for video in videos},
        "prompts": {video: _prompts(context, video) for video in videos if has_masks},
    }


def prompter_record(context: Context, videos: Sequence[str]) -> dict[str, Any]:
    """Return the fields of the prompter's card that say what it is trained on. Take it as early."""
    return {
        "train": {video: context.content(video) for video in videos},
        "lengths_s": {video: context.length_s(video) for video in videos},
        "labels": {video: _tool_labels(context, video) for video in videos},
        "prompts": {video: _prompts(context, video) for video in videos},
    }


def corrected_videos(context: Context) -> list[str]:
    """Return the videos outside `val` and `test` in which the user has corrected the prompter."""
    found = []
    for video in free_videos(context.study):
        with suppress(InputError):  # The prompts stage reports it.
            if (file := context.prompts(video)).by_user and file.hands_over:
                found.append(video)
    return found


def stage_versions(context: Context, reads: Sequence[str]) -> dict[str, int]:
    """Return the versions of the stages that a model reads, and of the frames behind them."""
    return {name: stage_named(context, name).version for name in ("frames", *reads)}


def input_signature(context: Context, reads: Sequence[str]) -> dict[str, Any]:
    """Return the settings that give those stages' numbers their meaning. A model holds only under its own."""
    signature: dict[str, Any] = {}
    for name in reads:
        # A stage without settings of its own, or one of the user's, means what its sources mean.
        stage = stage_named(context, name)
        for source in [name] if stage.settings else with_sources(context, [name]):
            signature |= stage_named(context, source).input_signature(context)
    return signature


def reads_masks(context: Context, reads: Sequence[str]) -> bool:
    """Say whether those stages depend on the masks, and so on a video's prompts."""
    return "masks" in with_sources(context, reads)


def check_readable(context: Context, card: PhaseCard, name: str) -> None:
    """Raise if the model in `models/NAME` would misread this study's videos."""
    now = input_signature(context, card.reads)
    # A card without it is of an imported model, or of format 1.
    then = {LONGEST_SIDE: now.get(LONGEST_SIDE)} | card.inputs
    if changed := [setting for setting, value in now.items() if then.get(setting) != value]:
        raise InputError(
            f"models/{name} was trained with another {' and '.join(changed)}, so it would misread "
            "this video. Restore the setting, or train the model again."
        )
    read = {stage_named(context, name): version for name, version in card.stage_versions.items()}
    if other := [
        kind.name for kind, then in read.items() if then not in (kind.version, *kind.alike_versions)
    ]:
        raise InputError(
            f"models/{name} was trained on the {' and '.join(other)} of another release of surgtwin, "
            "and would misread those of this one. Train the model again."
        )
    if card.user_module and card.training:
        file, class_name = context.study.user_module(card.user_module)
        is_same_file = card.training.recipe.get("starts_from") == [context.pinned(file).digest, class_name]
        if not is_same_file and card.code != code_digest(file, class_name):
            raise InputError(
                f"The code of {file.name}:{class_name} has changed since models/{name} was trained, so its "
                "weights no longer fit it. Restore the code, or train the model again."
            )


def why_out_of_date(context: Context, card: ModelCard) -> list[str]:
    """Return a sentence for each thing that a model learnt from and that has changed since."""
    present = set(context.study.videos)
    labels = _phase_labels if isinstance(card, PhaseCard) else _tool_labels
    reasons = []
    for what, digests, now in (("labels", card.labels, labels), ("prompts", card.prompts, _prompts)):
        if changed := [
            video for video in digests if video in present and now(context, video) != digests[video]
        ]:
            reasons.append(f"The {what} of {listed(changed)} have changed since it was trained.")
    if not isinstance(card, PhaseCard):
        if new := [video for video in corrected_videos(context) if video not in card.prompts]:
            reasons.append(f"It has not learnt from the corrections in {listed(new)}.")
    else:
        if card.takes_new_labels and (new := _newly_labelled(context, card)):
            reasons.append(f"It has not learnt from the labels of {listed(new)}.")
        with suppress(InputError):  # The prompter reports that itself.
            if reads_masks(context, card.reads) and context.has_prompter:
                if card.prompter is None:
                    reasons.append("It learnt from twins without the prompter, whose mask tokens differ.")
                elif card.prompter != context.prompter.weights:
                    reasons.append("It learnt from the twins of another prompter.")
        if older := [
            stage
            for stage, version in card.stage_versions.items()
            if version != STAGES.get(stage, Stage).version
        ]:
            reasons.append(f"It learnt from the {listed(older)} of an earlier release of surgtwin.")
    return reasons


def model_states(context: Context) -> Iterator[tuple[str, str, str]]:
    """Yield each trained model's name, whether it is `current`, `stale` or `failed`, and why."""
    for folder, kind in cards_in(context.study):
        if folder.name.endswith(KEPT):
            continue
        try:
            card = kind.read_whole(folder, context.store.digests)
            if isinstance(card, PhaseCard):
                with suppress(KeyUnknown, ModelError):  # The stages report these.
                    own = context.study.with_experiment(Experiment.of(folder.name))  # It may have a backbone.
                    check_readable(Context(own), card, folder.name)
        except InputError as error:
            yield folder.name, "failed", str(error)
        else:
            reasons = why_out_of_date(context, card)
            yield folder.name, "stale" if reasons else "current", " ".join(reasons)


def _newly_labelled(context: Context, card: PhaseCard) -> list[str]:
    """Return the training videos that a model has not learnt from, under their present name or another."""
    learnt, new = {card.train.get(video) for video in card.labels}, []
    for video in training_videos(context.study):
        with suppress(InputError):  # The frames stage reports it.
            if video not in card.labels and video in context.study and context.content(video) not in learnt:
                new.append(video)
    return new


def _phase_labels(context: Context, video: str) -> str:
    return context.study.shared_digest(video) or _labels(context, lambda: context.study.labels_file(video))


def _tool_labels(context: Context, video: str) -> str:
    return _labels(context, lambda: context.study.tools_file(video))


def _labels(context: Context, file: Callable[[], Path]) -> str:
    with suppress(InputError):
        return fingerprint([context.pinned(file()).digest, context.settings.labels.model_dump()])
    return ""


def _prompts(context: Context, video: str) -> str:
    with suppress(InputError):
        return prompts_digest(context.prompts(video))
    return ""


def listed(names: Iterable[str]) -> str:
    """Return the first few names, and how many more there are."""
    first = list(names)
    return ", ".join(first[:_MOST_NAMES]) + f" and {len(first) - _MOST_NAMES} more" * (
        len(first) > _MOST_NAMES
    )
