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
from surgtwin.inputs.study import Study
from surgtwin.storage_schema.manifest import read_manifest

_LOOK_AT = 25
"""Recordings and results to open for each stage. More would slow `status` and say little more."""


class Cost(NamedTuple):
    """Of one frame."""

    seconds: float
    bytes: float


class Estimate(NamedTuple):
    seconds: float
    bytes: int
    free_bytes: int
    measured: bool
    """Whether most of the time is judged by this study's own results."""


# On two CPU cores, from 854×480 video, with three instances in view. Other stages cost next to nothing.
_TYPICAL = {
    ("frames", None): Cost(0.03, 650e3),
    ("sightings", None): Cost(0.15, 200),
    ("masks", "fast"): Cost(0.7, 7e3),
    ("masks", "reference"): Cost(11, 7e3),
    ("depth", "fast"): Cost(0.2, 100e3),
    ("depth", "reference"): Cost(2, 100e3),
    ("features", None): Cost(0.07, 2e3),
    ("embeddings", None): Cost(0.3, 3e3),
    ("redaction", None): Cost(0.015, 300),
    ("counterfactual", None): Cost(0.08, 300),
    ("phase", None): Cost(0.03, 1e3),
}
_TYPICAL_PIXELS = 854 * 480


def estimate(study: Study, plan: Plan) -> Estimate | None:
    """None if there is nothing to compute."""
    to_do: dict[str, list[str]] = defaultdict(list)
    pending = set(plan.pending)
    for step in plan.having(State.MISSING, State.STALE):
        if step.need.video and (step in pending or not step.job):
            to_do[step.need.stage].append(step.need.video)
    extent = cache(partial(_extent, study))
    seconds = size = measured_seconds = 0.0
    for stage, videos in to_do.items():
        profile = getattr(getattr(study.settings, stage, None), "profile", None)
        if (stage, profile) not in _TYPICAL:
            continue
        sample = [extent(video) for video in videos[:: math.ceil(len(videos) / _LOOK_AT)]]
        frames, pixels = (sum(column) * len(videos) / len(sample) for column in zip(*sample, strict=True))
        own = _measured(study, [step for step in plan.having(State.CURRENT) if step.need.stage == stage])
        cost = own or _TYPICAL[stage, profile]
        seconds += frames * cost.seconds
        measured_seconds += frames * cost.seconds if own else 0
        size += cost.bytes * (pixels / _TYPICAL_PIXELS if stage == "frames" and not own else frames)
    if not seconds:
        return None
    return Estimate(seconds, round(size), shutil.disk_usage(study.root).free, measured_seconds > seconds / 2)


def _extent(study: Study, video: str) -> tuple[float, float]:
    """A video's frames, and the pixels of all of them at working size."""
    settings = study.settings.frames
    with suppress(InputError):
        frames, size = study.recording(video).rough_size(settings.fps)
        return frames, frames * math.prod(size.scaled(settings.longest_side / max(1, *size)))
    return 0, 0


def _measured(study: Study, current: Sequence[Step]) -> Cost | None:
    paths = [study.store.path(step.job.recipe.address) for step in current[-_LOOK_AT:] if step.job]
    manifests = [manifest for path in paths if (manifest := read_manifest(path))]
    seconds, timed, rows = (
        sum(manifest["provenance"][field] for manifest in manifests)
        for field in ("seconds", "rows_timed", "rows")
    )
    size = sum(file["bytes"] for manifest in manifests for file in manifest["files"].values())
    return Cost(seconds / timed, size / rows) if timed else None
