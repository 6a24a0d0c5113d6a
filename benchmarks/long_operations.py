"""Operations of hours and archives of thousands, without the days that their networks would take.

What the three encoders give for a short video is repeated to fill the time. Every other stage really runs.
"""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import xarray as xr

from fleet import tiny_videos
from surgtwin.flows.plan import make_plan
from surgtwin.inputs.video.source import Size
from surgtwin.methods.time_series import spans
from surgtwin.stages.base.contract import Block, Stage
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.runner import compute
from surgtwin.storage_schema.reader import open_result

_ENCODERS = ("sightings", "depth", "embeddings")


@dataclass(frozen=True)
class Repeated(Stage):
    """Stands in for a stage, with the rows of another of its results, over and over."""

    real: Stage
    short: xr.Dataset
    notice: str = "A shorter video's rows, repeated."
    block: int = 1024

    def declared(self, inputs: Any) -> Any:
        return self.real.declared(inputs)

    def header(self, inputs: Any) -> Any:
        return self.real.header(inputs)

    def attributes(self) -> dict[str, str]:
        return {"stand_in": self.notice}

    def blocks(self, inputs: Any, start: int, state: Any) -> Iterator[Block]:
        names = {array.name for array in self.declared(inputs)} - self.header(inputs).keys()
        rows = {name: self.short[name].to_numpy() for name in names}
        for span in spans(start, inputs["frames"].sizes["frame"], self.block):
            yield Block({name: each.take(span, 0, mode="wrap") for name, each in rows.items()})


def add_operation(
    root: Path, name: str, source: Path, frames: int, short: str | None = None
) -> dict[str, float]:
    """Add a small picture of `source` for each second, and return each stage's seconds."""
    from surgtwin.inputs.video.file import VideoFile

    video = VideoFile(source)
    pictures = list(video.pictures(video.timeline.sample(1).tolist(), Size(128, 72)))
    with av.open(root / f"videos/{name}.mp4", "w") as output:
        stream = output.add_stream("libx264", 1, {"preset": "ultrafast"}, width=128, height=72)
        for picture in islice(cycle(pictures), frames):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        output.mux(stream.encode())
    study, seconds = load_study(root), {}
    (plan := make_plan(study, (), [name], download=True)).link(study)
    for step in plan.pending:
        job, stage, began = step.job, step.id.stage, time.perf_counter()
        if is_repeated := short and stage in _ENCODERS:
            rows = open_result(study.store.path(study.store.index(short)[stage]))
            job = replace(job, stage=Repeated(job.stage, rows))
        compute(study.store, job)
        step.publish(study.store)
        seconds |= {stage: time.perf_counter() - began} if step.id.video == name and not is_repeated else {}
    return seconds


def fill_archive(root: Path, like: str, videos: int, *, evicts: bool) -> None:
    """Add videos whose results are links to those of `like`. In a large archive, most frames are evicted."""
    tiny_videos(root, videos, 1)
    study = load_study(root)
    time.sleep(2)  # The digests of younger files are not remembered.
    store, templates, listed = study.store, study.store.index(like), dict[str, list]()
    store.evict({templates["frames"]} if evicts else set(), [like])
    for step in make_plan(study, (), study.matching("v*")).pending:
        is_frames, template = evicts and step.id.stage == "frames", templates[step.id.stage]
        source, target = (
            store.note("evicted", at) if is_frames else store.path(at) for at in (template, step.address)
        )
        shutil.copytree(source, target, copy_function=os.link)
        listed.setdefault(step.id.video, [templates["concepts"]]).extend([step.address] * (not is_frames))
    for video, addresses in listed.items():
        store.set_index(video, addresses)
