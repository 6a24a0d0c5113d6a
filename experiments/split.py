"""Checks of a study's split and labels. They come before any model runs, so that a typo costs seconds."""

from collections.abc import Sequence

import numpy as np

from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.labels import PhaseFile, PhaseLabels, ToolLabels
from surgtwin.inputs.text import plain, shown
from surgtwin.stages.context import Context
from surgtwin.stages.frames import Sampler


def check_split(context: Context, needed: Sequence[str]) -> None:
    """The `needed` videos must be there, and no recording may be listed twice under two names."""
    split, study = context.settings.split, context.study
    study.require(needed)
    first_name: dict[str, str] = {}
    for name in (name for name in split.train + split.val + split.test if name in study.videos):
        if (first := first_name.setdefault(context.content(name), name)) != name:
            raise SettingsError(f"surgtwin.toml: [split] lists {first} and {name}, which are one recording.")


def read_labels(context: Context, videos: Sequence[str]) -> dict[str, PhaseLabels]:
    def read(video: str) -> PhaseLabels:
        labels = PhaseFile.read(context.study.labels_file(video)).labels(context.settings.procedure.phases)
        labels.check_span(_frames(context, video), "the video")
        return labels

    return dict(zip(videos, collect(read, videos), strict=True))


def read_tool_labels(context: Context, videos: Sequence[str]) -> dict[str, ToolLabels]:
    def read(video: str) -> ToolLabels:
        labels = ToolLabels.read(context.study.tools_file(video))
        labels.check_span(_frames(context, video), "the video")
        return labels

    return dict(zip(videos, collect(read, videos), strict=True))


def read_tools(context: Context, videos: Sequence[str]) -> list[np.ndarray]:
    """(frames, tools) for each video; or nothing, if none has tool labels."""
    if not any(context.study.tools_file(video).exists() for video in videos):
        return []
    files, in_view = list(read_tool_labels(context, videos).values()), []
    for video, labels in zip(videos, files, strict=True):
        frames = _frames(context, video)
        tools, first = ([plain(tool) for tool in each.tools] for each in (labels, files[0]))
        if sorted(tools) != sorted(first):
            raise InputError(f"{shown(labels.path)} names other tools than {files[0].path.name}.")
        in_view.append(labels.in_view_at(frames)[:, [tools.index(tool) for tool in first]])
    return in_view


def _frames(context: Context, video: str) -> np.ndarray:
    return Sampler.of(context, video).coordinates()["source_frame"]
