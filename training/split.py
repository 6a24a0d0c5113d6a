"""A study's split, folds and labels. They are checked before any model runs, so that a typo costs seconds."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.labels.reader import LabelReader, phases_of
from surgtwin.inputs.labels.rows import PhaseLabels, ToolLabels
from surgtwin.inputs.text import plain, shown
from surgtwin.inputs.video.source import Timeline
from surgtwin.stages.base.context import Context
from surgtwin.stages.frames import Frames, Sampler
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.keys import ResultRecipe
from surgtwin.training.leaks import operation_of


class Fold(NamedTuple):
    """Names the videos that one model learns from, those that choose its epoch, and those that test it."""

    train: Sequence[str]
    val: Sequence[str] = ()
    test: Sequence[str] = ()


def folds_of(videos: Sequence[str], count: int, seed: int = 0) -> list[Fold]:
    """Deal the videos at random into `count` folds, or fewer if there are fewer videos.

    Each tests one model.
    """
    dealt = [videos[n] for n in np.random.default_rng(seed).permutation(len(videos))]
    return [fold_without(videos, dealt[n::count]) for n in range(min(count, len(videos)))]


def fold_without(videos: Sequence[str], test: Collection[str]) -> Fold:
    """Return the fold that is tested on some of the videos, and learns from the others."""
    return Fold([each for each in videos if each not in test], (), [each for each in videos if each in test])


def check_split(context: Context, needed: Sequence[str]) -> None:
    """Raise unless the `needed` videos are there, and no operation is in the split under two names."""
    split, study = context.settings.split, context.study
    study.require(needed)
    listed = [name for name in split.train + split.val + split.test if name in study]
    check_distinct(context, listed, "surgtwin.toml: [split] lists")


def check_distinct(context: Context, videos: Sequence[str], where: str) -> None:
    """Raise if two of the videos are one operation. `where` begins the message."""
    first_name: dict[str, str] = {}
    for name in videos:
        if (first := first_name.setdefault(context.content(name), name)) != name:
            raise SettingsError(f"{where} {first} and {name}, which are one recording.")
        if (first := first_name.setdefault(operation_of(name), name)) != name:
            raise SettingsError(
                f"{where} {first} and {name}, which in Cholec80 and CholecT50 are one operation. "
                "Leave one out, or rename it if it is another."
            )


def read_labels(context: Context, videos: Sequence[str]) -> dict[str, PhaseLabels]:
    """Return the phase labels of each video, by its name. Raise if one has none."""

    def read(video: str) -> PhaseLabels:
        study = context.study
        if study.has_labels(video) and (labels := phases_of(study, video, sampled_frames(context, video))):
            return labels
        if (file := study.labels_file(video)).exists():
            raise InputError(f"{shown(file)} gives no phase to any frame of {video}.")
        raise InputError(f"{shown(file)} cannot be read: it is not there, and no table has rows of {video}.")

    return dict(zip(videos, collect(read, videos), strict=True))


def read_tool_labels(context: Context, videos: Sequence[str]) -> dict[str, ToolLabels]:
    """Return the tool labels of each video, by its name."""

    def read(video: str) -> ToolLabels:
        return LabelReader.of(context.settings).read_tools(
            context.study.tools_file(video), sampled_frames(context, video)
        )

    return dict(zip(videos, collect(read, videos), strict=True))


def tool_presence(context: Context, videos: Sequence[str]) -> list[np.ndarray]:
    """Return which tools are in view, (frames, tools) for each video; or nothing, if none has tool labels."""
    if not any(context.study.tools_file(video).exists() for video in videos):
        return []
    files, in_view = list(read_tool_labels(context, videos).values()), []
    for video, labels in zip(videos, files, strict=True):
        frames = sampled_frames(context, video).number
        tools, first = ([plain(tool) for tool in each.tools] for each in (labels, files[0]))
        if sorted(tools) != sorted(first):
            raise InputError(f"{shown(labels.path)} names other tools than {files[0].path.name}.")
        in_view.append(labels.in_view_at(frames)[:, [tools.index(tool) for tool in first]])
    return in_view


def sampled_frames(context: Context, video: str) -> Timeline:
    """Return the times and numbers of a video's frames: from the store, or else from the recording."""
    # They import xarray, which `status` needs only for labels that have changed.
    from surgtwin.storage_schema.columns import Columns
    from surgtwin.storage_schema.reader import open_unchecked

    sampler, store = Sampler.of(context, video), context.store
    address = ResultRecipe(Frames.name, Frames.version, context.content(video), sampler.recipe(), {}).address
    with suppress(StoreError, OSError):
        remains = store.remains(address)
        stored = open_unchecked(remains) if remains else Columns(store.path(address))
        return Timeline(np.asarray(stored["time_s"]), np.asarray(stored["source_frame"]))
    return sampler.timeline
