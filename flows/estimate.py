"""The time and disk that a plan still needs, judged by the study's finished results where it has some."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from surgtwin.flows.plan import Plan, State, Step
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Cost
from surgtwin.stages.base.registry import STAGES
from surgtwin.stages.frames import Frames
from surgtwin.storage_schema.manifest import read_manifest, size_of

_LOOK_AT = 25
"""Recordings and results to open for each stage. More would slow `status` and say little more."""


class WorkEstimate(NamedTuple):
    """Holds the time for one worker and the disk space that a plan still needs, and the free space."""

    seconds: float
    bytes: int
    free_bytes: int
    measured: bool
    """Whether most of the time is judged by this study's own results."""


def estimate(study: StudyFolder, plan: Plan) -> WorkEstimate | None:
    """Estimate the time and the disk space that a plan still needs. Return None if nothing is to compute."""
    to_do: dict[str, list[str]] = defaultdict(list)
    pending = set(plan.pending)
    for step in plan.having(State.MISSING, State.STALE):
        if step.id.video and (step in pending or not step.job):
            to_do[step.id.stage].append(step.id.video)
    context, extent = Context(study), cache(partial(_extent, study))
    seconds = size = measured_seconds = 0.0
    for stage, videos in to_do.items():
        own = _measured(study, [step for step in plan.having(State.CURRENT) if step.id.stage == stage])
        if not (cost := own or (stage in STAGES and STAGES[stage].typical_cost(context))):
            continue
        sample = [extent(video) for video in videos[:: math.ceil(len(videos) / _LOOK_AT)]]
        frames, pixels = (sum(column) * len(videos) / len(sample) for column in zip(*sample, strict=True))
        seconds += frames * cost.seconds
        measured_seconds += frames * cost.seconds if own else 0
        own_size = frames * cost.bytes + pixels * cost.bytes_per_pixel
        size += min(own_size, study.settings.frames.keep_gb * 1e9) if stage == Frames.name else own_size
    if not seconds:
        return None
    return WorkEstimate(
        seconds, round(size), shutil.disk_usage(study.root).free, measured_seconds > seconds / 2
    )


def _extent(study: StudyFolder, video: str) -> tuple[float, float]:
    """Return a video's number of frames, and the pixels of all of them at working size."""
    settings = study.settings.frames
    with suppress(InputError):
        frames, size = study.recording(video).rough_size(settings.fps)
        return frames, frames * math.prod(size.scaled(settings.longest_side / max(1, *size)))
    return 0, 0


def _measured(study: StudyFolder, current: Sequence[Step]) -> Cost | None:
    paths = [study.store.path(step.job.recipe.address) for step in current[-_LOOK_AT:] if step.job]
    manifests = [manifest for path in paths if (manifest := read_manifest(path))]
    seconds, timed, rows = (
        sum(manifest["provenance"][field] for manifest in manifests)
        for field in ("seconds", "rows_timed", "rows")
    )
    size = sum(map(size_of, manifests))
    return Cost(seconds / timed, size / rows) if timed else None
