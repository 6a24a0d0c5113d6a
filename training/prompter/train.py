"""Trains the prompter: gathers its examples, fits its two parts, and writes it."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from surgtwin.flows.progress import ProgressDisplay, console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError, collect, licences
from surgtwin.inputs.card_fields import Source
from surgtwin.inputs.cards import PROMPTER, PrompterCard
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain, shown
from surgtwin.inputs.training_videos import free_videos
from surgtwin.methods.tracking.sides import categories, category_of
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import corrected_videos, prompter_record
from surgtwin.stages.sightings import Sightings
from surgtwin.training import registry
from surgtwin.training.chosen_videos import announce
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.examples import DatasetExamples, Example, every_frame, from_dataset
from surgtwin.training.prompter.fitting import PrompterFitting
from surgtwin.training.split import read_tool_labels
from surgtwin.training.unadapted import AFRESH, Unadapted


def train_prompter(
    study: StudyFolder, paths: Sequence[Path] = (), mapping: Mapping[str, str] = {}, adapt: bool | None = None
) -> PrompterCard:
    """Train or adapt the prompter, write it to `models/prompter`, and return its card.

    It learns from the study's videos and from the datasets at `paths`, whose classes `mapping` renames.
    """
    with registry.reserved(study, PROMPTER):
        context, folder = Context(study, download=True), study.model_folder(PROMPTER)
        base, videos = _base(context, adapt, bool(paths)), _videos(context, bool(paths))
        record = prompter_record(context, videos)
        datasets = [_from_dataset(study, path, mapping) for path in paths]
        by_video = _from_videos(context, videos)
        frames = [frame for each in by_video.values() for frame in each]
        examples = [example for dataset in datasets for example in dataset.examples]
        examples += [frame for frame in frames if frame.in_view]
        if not (learnt := LearntCategories.of(examples, study.settings.procedure)).taught:
            raise SettingsError(
                "The prompter has nothing to learn from. Give prompts or tool labels to a training video, "
                "or give --examples that name some instance."
            )
        learnt = learnt.after(base.card, study.settings.procedure) if base else learnt
        scratch = study.store.work / "training" / PROMPTER
        shutil.rmtree(scratch, ignore_errors=True)  # After a kill it starts again.
        try:
            with ProgressDisplay(4 if learnt.outlined and not base else 2) as display:
                fitting = PrompterFitting(context, learnt, scratch, display)
                if base:
                    weights, training = fitting.adapt(base, examples, [f for f in frames if not f.in_view])
                else:
                    fitting.fit_outliner(examples)
                    weights, training = fitting.fit_classifier(fitting.classifier_views(examples)[1])
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        record = {field: {video: known[video] for video in by_video} for field, known in record.items()}
        record["train"] |= {each.video: context.content(each.video) for each in examples if each.video}
        card = PrompterCard(
            weights=registry.weights_name(weights),
            example_operations=tuple(sorted({name for each in examples for name in each.operations})),
            sources=tuple(dict.fromkeys(map(_source, paths, datasets))),
            training=training,
            example_files=tuple(dataset.digest for dataset in datasets),
            **fitting.record(),
            **record,
        )
        if base:
            files = {"example_files": base.card.example_files + card.example_files}
            card = card.model_copy(update=base.handed_down(card) | files)
            base.keep_beside(folder)
        registry.put_model(folder, card, weights, study.store.digests)
    if lacking := [
        name for name in categories(study.settings.procedure.instances) if name not in card.taught
    ]:
        console.print(f"There are no examples of {', '.join(lacking)}, so it will never propose them.")
    return card


def _base(context: Context, adapt: bool | None, has_datasets: bool) -> Unadapted[PrompterCard] | None:
    """Return the prompter to adapt, if any. One that would lose its datasets is adapted by default too."""
    if adapt is None and not has_datasets and _has_working_prompter(context):
        adapt = bool(context.prompter.example_files) or None
    if base := Unadapted.find(context.study, PrompterCard, [PROMPTER], adapt):
        try:
            Sightings.configure(context, "")
        except InputError as error:
            raise InputError(f"{error} {AFRESH}") from None
        console.print(f"The {PROMPTER} is adapted from the weights in models/{base.folder.name}.")
    return base


def _videos(context: Context, has_datasets: bool) -> list[str]:
    """Return the videos that may teach it: those of `[split] train`, and all with corrections.

    Without that list and without datasets, any video outside `val` and `test` may.
    """
    study = context.study
    if not (videos := list(study.settings.split.train)) and not has_datasets:
        files = collect(context.prompts, free := free_videos(study))
        videos = [
            v for v, file in zip(free, files, strict=True) if file.by_user or study.tools_file(v).exists()
        ]
    videos = list(dict.fromkeys(videos + corrected_videos(context)))
    announce(context, videos, f"The {PROMPTER} learns from your prompts or tool labels of {{}}.")
    return videos


def _source(path: Path, dataset: DatasetExamples) -> Source:
    is_named_so = dataset.examples and all(each.operations for each in dataset.examples)
    return licences.public_dataset(path) or (licences.CHOLEC80 if is_named_so else licences.OWN_IMAGES)


def _from_dataset(study: StudyFolder, path: Path, mapping: Mapping[str, str]) -> DatasetExamples:
    dataset = from_dataset(study, path, mapping)
    for line in dataset.skipped:
        console.print(line)
    if dataset.held_out:
        console.print(
            f"{dataset.held_out} pictures of {shown(path)} are left out: they are of val or test videos."
        )
    if dataset.unknown_classes:
        console.print(
            f"{', '.join(dataset.unknown_classes)} of {shown(path)} match no instance, and are not learnt."
        )
    return dataset


def _from_videos(context: Context, videos: Sequence[str]) -> dict[str, list[Example]]:
    """Return the frames of each video that has prompts or tool labels, with whatever is known of them."""
    study, instances = context.study, context.settings.procedure.instances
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
            examples |= {v: list(every_frame(results.open(v), instances, tools.get(v))) for v in group}
    return examples


def _has_working_prompter(context: Context) -> bool:
    with suppress(Waiting, InputError):
        return bool(Sightings.configure(context, ""))
    return False
