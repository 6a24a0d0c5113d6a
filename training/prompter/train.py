"""Trains the prompter: gathers its examples, fits its head, and writes it."""

import math
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from surgtwin.flows.progress import ProgressDisplay, console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.cards import PROMPTER, PrompterCard, Supervision, TrainingHistory
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain, shown
from surgtwin.methods.tracking.sides import categories
from surgtwin.models.prompter.network import PatchEncoder
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import prompter_record
from surgtwin.stages.sightings import PrompterSettings, Sightings
from surgtwin.storage_schema.digests import sha256
from surgtwin.training import registry
from surgtwin.training.loop import fit
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.prompter.examples import Example, from_coco, from_video
from surgtwin.training.prompter.task import PrompterTask, choose_views, view
from surgtwin.training.schedule import TrainingSchedule, with_settings
from surgtwin.training.scratch import unpack
from surgtwin.training.split import check_split, read_tool_labels

_BATCH = 16
_PASSES = 8
_STEPS = 200, 1500
"""The fewest and the most."""


def train_prompter(
    study: StudyFolder, files: Sequence[Path] = (), mapping: Mapping[str, str] = {}
) -> PrompterCard:
    """Train the prompter, write it to `models/prompter`, and return its card.

    It learns from the training videos and from COCO `files`, whose classes `mapping` renames.
    """
    with registry.reserved(study, PROMPTER):
        context = Context(study, download=True)
        encoder = context.weights(study.settings.of(PrompterSettings))
        examples = [example for file in files for example in _from_file(study, file, mapping)]
        by_video = _from_videos(context)
        videos = {*by_video, *(example.video for example in examples if example.video)}
        examples += [example for each in by_video.values() for example in each]

        seen = Counter(name for example in examples for name, in_view in example.in_view.items() if in_view)
        counts = {name: seen[name] for name in categories(study.settings.procedure.instances) if seen[name]}
        if not counts:
            raise SettingsError(
                "The prompter has nothing to learn from. List videos that have prompts or tool labels in "
                "[split] train, or give --examples."
            )
        record = prompter_record(context, list(by_video))
        weights, training = _learn(study, examples, list(counts), encoder.fetch())
        card = PrompterCard(
            weights=registry.weights_name(weights),
            train={video: context.content(video) for video in sorted(videos)},
            example_operations=tuple(sorted({name for each in examples for name in each.operations})),
            training=training,
            encoder=encoder.digest,
            examples=counts,
            taught={name: _taught(name, examples) for name in counts},
            example_files=tuple(map(sha256, files)),
            **record,
        )
        registry.put_model(study.model_folder(PROMPTER), card, weights, study.store.digests)
    if lacking := [name for name in categories(study.settings.procedure.instances) if name not in counts]:
        console.print(f"There are no examples of {', '.join(lacking)}, so it will never propose them.")
    return card


def _taught(category: str, examples: Sequence[Example]) -> Supervision:
    is_mask = [category in each.outlined for each in examples if each.drawing and each.in_view.get(category)]
    return "labels" if not is_mask else "masks" if np.mean(is_mask) > 0.5 else "boxes"


def _from_file(study: StudyFolder, file: Path, mapping: Mapping[str, str]) -> list[Example]:
    examples, left_out = from_coco(study, file, mapping)
    if left_out:
        console.print(f"{left_out} pictures of {shown(file)} are left out: they are of val or test videos.")
    return examples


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
    known = {plain(name) for name in (*instances, *categories(instances))}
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


def _learn(
    study: StudyFolder, examples: Sequence[Example], names: Sequence[str], encoder: Path
) -> tuple[bytes, TrainingHistory]:
    """Fit the head, and return its weights and history. It takes minutes, so after a kill it starts again."""
    seed, scratch = study.settings.training.of(PROMPTER).seed, study.store.work / "training" / PROMPTER
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    chosen, patches = (
        choose_views(examples, seed),
        PatchEncoder(encoder, study.settings.of(PrompterSettings).precision),
    )
    fewest, most = (math.ceil(steps * _BATCH / len(chosen)) for steps in _STEPS)
    epochs = min(max(_PASSES, fewest), most)
    schedule = TrainingSchedule(
        "adamw",
        epochs,
        3e-3,
        _BATCH,
        _BATCH,
        final_rate=1e-5,
        warm_up=0.1,
        weight_decay=0.05,
        most_gradient_norm=1.0,
        mixed_precision=True,
        seed=seed,
    )
    schedule = with_settings(schedule, study.settings.training.of(PROMPTER))
    try:
        with ProgressDisplay(2) as display:

            def encoded(number: int) -> Mapping[str, np.ndarray]:
                display.advance("encoding examples", number, len(chosen))
                return view(chosen[number], names, patches)

            torch.manual_seed(seed)
            display.start("encoding examples")
            unpack(encoded, len(chosen), scratch / "views.npy")
            display.finish("encoding examples", "done")
            display.start(title := f"training {PROMPTER}")
            task = PrompterTask(np.load(scratch / "views.npy", mmap_mode="r"))
            fitted = fit(
                task, schedule, ProcessGroup(), scratch / "fit.safetensors", partial(display.advance, title)
            )
            display.finish(title, "done")
    finally:
        shutil.rmtree(scratch)
    return serialised(task.head.state_dict()), fitted
