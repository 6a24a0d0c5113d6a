"""Trains the prompter: gathers its examples, fits its two parts, and writes it."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from surgtwin.flows.progress import ProgressDisplay, console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.cards import PROMPTER, PrompterCard
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain, shown
from surgtwin.methods.tracking.sides import categories, category_of
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import prompter_record
from surgtwin.stages.sightings import Sightings
from surgtwin.training import registry
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.examples import DatasetExamples, Example, from_dataset, from_video
from surgtwin.training.prompter.fitting import PrompterFitting
from surgtwin.training.split import check_split, read_tool_labels


def train_prompter(
    study: StudyFolder, paths: Sequence[Path] = (), mapping: Mapping[str, str] = {}
) -> PrompterCard:
    """Train the prompter, write it to `models/prompter`, and return its card.

    It learns from the training videos and from the datasets at `paths`, whose classes `mapping` renames.
    """
    with registry.reserved(study, PROMPTER):
        context = Context(study, download=True)
        datasets, by_video = [_from_dataset(study, path, mapping) for path in paths], _from_videos(context)
        examples = [
            example for each in (*(d.examples for d in datasets), *by_video.values()) for example in each
        ]
        learnt = LearntCategories.of(examples, study.settings.procedure)
        if not learnt.taught:
            raise SettingsError(
                "The prompter has nothing to learn from. List videos that have prompts or tool labels in "
                "[split] train, or give --examples that name some instance."
            )
        record = prompter_record(context, list(by_video))
        scratch = study.store.work / "training" / PROMPTER
        shutil.rmtree(scratch, ignore_errors=True)  # After a kill it starts again.
        try:
            with ProgressDisplay(4 if learnt.outlined else 2) as display:
                fitting = PrompterFitting(context, learnt, scratch, display)
                fitting.fit_outliner(examples)
                weights, training = fitting.fit_classifier(fitting.classifier_views(examples)[1])
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        videos = {*by_video, *(example.video for example in examples if example.video)}
        card = PrompterCard(
            weights=registry.weights_name(weights),
            train={video: context.content(video) for video in sorted(videos)},
            example_operations=tuple(sorted({name for each in examples for name in each.operations})),
            training=training,
            example_files=tuple(dataset.digest for dataset in datasets),
            **fitting.record(),
            **record,
        )
        registry.put_model(study.model_folder(PROMPTER), card, weights, study.store.digests)
    if lacking := [
        name for name in categories(study.settings.procedure.instances) if name not in card.taught
    ]:
        console.print(f"There are no examples of {', '.join(lacking)}, so it will never propose them.")
    return card


def _from_dataset(study: StudyFolder, path: Path, mapping: Mapping[str, str]) -> DatasetExamples:
    dataset = from_dataset(study, path, mapping)
    if dataset.held_out:
        console.print(
            f"{dataset.held_out} pictures of {shown(path)} are left out: they are of val or test videos."
        )
    if dataset.unknown_classes:
        console.print(
            f"{', '.join(dataset.unknown_classes)} of {shown(path)} match no instance, and are not learnt."
        )
    return dataset


def _from_videos(context: Context) -> dict[str, list[Example]]:
    study, instances = context.study, context.settings.procedure.instances
    check_split(context, videos := context.settings.split.train)
    files = collect(context.prompts, videos)
    prompted = [v for v, file in zip(videos, files, strict=True) if file.by_user]
    if stuck := [
        video for video in prompted if context.uses_prompter(video) and not _has_working_prompter(context)
    ]:
        console.print(f"The tracks of {', '.join(stuck)} need the old prompter, and are not learnt from.")
        prompted = [video for video in prompted if video not in stuck]
    tools = read_tool_labels(context, [video for video in videos if study.tools_file(video).exists()])
    known = set(map(plain, category_of(instances)))
    if unmatched := sorted(
        {tool for each in tools.values() for tool in each.tools if plain(tool) not in known}
    ):
        console.print(f"The tool labels' {', '.join(unmatched)} match no instance, and are not learnt.")

    examples: dict[str, list[Example]] = {}
    unprompted = [video for video in tools if video not in prompted]
    for stages, group in ((["frames", "prompts", "masks"], prompted), (["frames"], unprompted)):
        if group:
            results = ResultSet.compute(study, stages, group).require_complete(
                "The prompter needs its training videos."
            )
            examples |= {v: list(from_video(results.open(v), instances, tools.get(v))) for v in group}
    return examples


def _has_working_prompter(context: Context) -> bool:
    with suppress(Waiting, InputError):
        return bool(Sightings.configure(context, ""))
    return False
