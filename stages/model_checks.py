"""Whether a trained model still fits its study.

A model is refused where it would misread its inputs. Where it would only be trained differently today, it is
out of date, and goes on working.
"""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from surgtwin.inputs import InputError
from surgtwin.inputs.text import read_text, shown
from surgtwin.models import ModelError
from surgtwin.models.architecture import OwnArchitecture
from surgtwin.stages.context import LONGEST_SIDE, Context
from surgtwin.stages.depth import Depth
from surgtwin.stages.features import Features
from surgtwin.stages.frames import Frames
from surgtwin.stages.masks import Masks
from surgtwin.stages.model_card import PREVIOUS, AnyCard, Card, cards_in
from surgtwin.stages.prompts import prompts_digest
from surgtwin.stages.relief import Relief
from surgtwin.stages.scene import Scene
from surgtwin.stages.weights import NotDownloaded
from surgtwin.storage_schema.keys import fingerprint

_READ = {stage.name: stage for stage in (Frames, Masks, Depth, Scene, Relief, Features)}
_MOST_NAMES = 5


def training_record(context: Context, videos: Sequence[str], reads: Sequence[str]) -> dict[str, Any]:
    """Return the fields of a phase model's card that say what it is trained on, besides its settings."""
    is_proposed = "masks" in reads and any(map(context.is_proposed, videos))
    return {
        "stage_versions": stage_versions(reads),
        "prompter": context.prompter.weights if is_proposed else None,
        "lengths_s": {video: context.length_s(video) for video in videos},
        "labels": {video: _phase_labels(context, video) for video in videos},
        "prompts": {video: _prompts(context, video) for video in videos if "masks" in reads},
    }


def prompter_record(context: Context, videos: Sequence[str]) -> dict[str, Any]:
    """Return the same for the prompter's card."""
    return {
        "lengths_s": {video: context.length_s(video) for video in videos},
        "labels": {video: _tool_labels(context, video) for video in videos},
        "prompts": {video: _prompts(context, video) for video in videos},
    }


def stage_versions(reads: Sequence[str]) -> dict[str, int]:
    """Return the versions of the stages that a model reads, and of the frames behind them."""
    return {name: _READ[name].version for name in (Frames.name, *reads)}


def check_readable(context: Context, card: Card, name: str) -> None:
    """Raise if the model in `models/NAME` would misread this study's videos."""
    now = context.meaning(card.architecture.reads)
    # A card without it is of an imported model, or of format 1.
    then = {LONGEST_SIDE: now.get(LONGEST_SIDE)} | card.inputs
    if changed := [setting for setting, value in now.items() if then.get(setting) != value]:
        raise InputError(
            f"models/{name} was trained with another {' and '.join(changed)}, so it would misread "
            "this video. Restore the setting, or train the model again."
        )
    if other := [
        stage for stage, version in card.versions_read.items() if not _READ[stage].means_the_same(version)
    ]:
        raise InputError(
            f"models/{name} was trained on the {' and '.join(other)} of another release of surgtwin, "
            "and would misread those of this one. Train the model again."
        )
    if isinstance(card.architecture, OwnArchitecture) and card.training:
        file, class_name = context.study.own_module(card.architecture.name)
        is_same_file = card.training.recipe.get("starts_from") == [context.pinned(file).digest, class_name]
        if not is_same_file and card.code != code_digest(file, class_name):
            raise InputError(
                f"The code of {file.name}:{class_name} has changed since models/{name} was trained, so its "
                "weights no longer fit it. Restore the code, or train the model again."
            )


def code_digest(file: Path, class_name: str) -> str:
    """Digest a user's module, without its comments, its layout, and the definitions that it does not use."""
    try:
        statements = ast.parse(read_text(file)).body
    except SyntaxError as error:
        raise InputError(f"{shown(file)}, line {error.lineno}: {error.msg}.") from None
    defined = [each for each in statements if isinstance(each, ast.ClassDef | ast.FunctionDef)]
    used = [each for each in statements if each not in defined or getattr(each, "name", "") == class_name]
    for statement in used:  # It grows.
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        used += [each for each in defined if each.name in names and each not in used]
    return fingerprint([class_name, *(ast.unparse(each) for each in statements if each in used)])


def why_out_of_date(context: Context, card: AnyCard) -> list[str]:
    """Return a sentence for each thing that a model learnt from and that has changed since."""
    present = set(context.study.videos)
    labels = _phase_labels if isinstance(card, Card) else _tool_labels
    reasons = []
    for what, digests, now in (("labels", card.labels, labels), ("prompts", card.prompts, _prompts)):
        if changed := [
            video for video in digests if video in present and now(context, video) != digests[video]
        ]:
            reasons.append(f"The {what} of {_listed(changed)} have changed since it was trained.")
    if isinstance(card, Card):
        with suppress(InputError):  # The prompter reports that itself.
            if card.prompter and context.has_prompter and context.prompter.weights != card.prompter:
                reasons.append("It learnt from the twins of another prompter.")
        if older := [
            stage for stage, version in card.versions_read.items() if version != _READ[stage].version
        ]:
            reasons.append(f"It learnt from the {_listed(older)} of an earlier release of surgtwin.")
    return reasons


def model_states(context: Context) -> Iterator[tuple[str, str, str]]:
    """Yield each trained model's name, whether it is `current`, `stale` or `failed`, and why."""
    for folder, kind in cards_in(context.study):
        if folder.name.endswith(PREVIOUS):
            continue
        try:
            card = kind.read_whole(folder, context.store.digests)
            if isinstance(card, Card):
                with suppress(NotDownloaded, ModelError):  # The stages report these.
                    check_readable(context, card, folder.name)
        except InputError as error:
            yield folder.name, "failed", str(error)
        else:
            reasons = why_out_of_date(context, card)
            yield folder.name, "stale" if reasons else "current", " ".join(reasons)


def _phase_labels(context: Context, video: str) -> str:
    return _labels(context, lambda: context.study.labels_file(video))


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


def _listed(names: Iterable[str]) -> str:
    first = list(names)
    return ", ".join(first[:_MOST_NAMES]) + f" and {len(first) - _MOST_NAMES} more" * (
        len(first) > _MOST_NAMES
    )
