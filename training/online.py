"""Keeps later frames away from a phase model, which would flatter its scores."""

from copy import deepcopy

import numpy as np

from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.runner import Job
from surgtwin.storage_schema.reader import open_result
from surgtwin.storage_schema.store import Store

_LENGTHS = (2, 7, 13)
"""A video is cut off after so many frames. Primes end inside a stage's block."""


def check_online(study: StudyFolder, results: ResultSet, video: str) -> None:
    """Raise if a stage behind a video's results looks ahead. The study's own stages are tried for it."""
    for step in results.plan.of_video(video):
        assert step.job
        if is_own := step.id.stage in study.settings.stages:
            ResultSet.compute(study, list(step.job.inputs), [video])  # Release 0.1.0 evicted frames whole.
        if step.job.stage.looks_ahead or (is_own and _looks_ahead(study.store, step.job)):
            raise InputError(
                f"A model cannot read the stage {step.id.stage}: its values depend on later frames, or "
                "differ from run to run. Use only the frame itself and those before it."
            )


def _looks_ahead(store: Store, job: Job) -> bool:
    """Say whether the first frames get other values when the video ends after them."""
    stored = open_result(store.path(job.recipe.address))
    inputs = job.open_inputs(store)
    for length in _LENGTHS:
        cut = {name: each.isel(frame=slice(length), missing_dims="ignore") for name, each in inputs.items()}
        start = 0
        for block in deepcopy(job.stage).blocks(cut, 0, {}):
            rows = slice(start, start := start + len(next(iter(block.values.values()))))
            for name, values in block.values.items():
                if values.dtype.kind in "biuf" and not np.allclose(
                    values, stored[name][rows], rtol=1e-3, atol=1e-5, equal_nan=True
                ):
                    return True
    return False
