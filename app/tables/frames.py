"""`surgtwin.table`: a row for each frame."""

import os
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from surgtwin.inputs.video.source import Timeline
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.stages.base.registry import STAGES
from surgtwin.storage_schema.reader import open_result
from surgtwin.tables.listing import Listing

_SUSPECT = 0.5


def table(study: str | os.PathLike[str]) -> pd.DataFrame:
    """Return a study's results as a table, with a row for each video and frame.

    The columns are `video`, `time_s`, `source_frame` and `split`, then whichever of these there are: `phase`
    with its calibrated `probability`, the `model` and its `mode` (online or offline), `true_phase`, `concept`
    (the best), `reason`, and for each instance `present_NAME`, `area_NAME` and `suspect_NAME`. A stage of
    your own adds `STAGE_VARIABLE` for each variable with one value in a frame. `stand_in` is true where a row
    rests on a stand-in model, and `stale` where a run would compute it again.
    """
    listing = Listing(study)
    tables = {name: _rows(listing, name) for name in listing.videos}
    listing.warn_of([name for name, rows in tables.items() if rows["stale"].any()], "have stale rows")
    if not tables:
        return pd.DataFrame(columns=["video", "time_s", "source_frame"])
    return pd.concat(tables.values(), ignore_index=True)


def _rows(listing: Listing, name: str) -> pd.DataFrame:
    store, index = listing.store, listing.indexes[name]
    results = listing.open(name, ("masks", "scene", "quality", "phase", "explanation"))
    first = next(iter(results.values()))
    frames = Timeline(first["time_s"], first["source_frame"])
    model = results["phase"].attrs.get("model") if "phase" in results else None
    columns: dict[str, Any] = {"video": name, "time_s": frames.time_s, "source_frame": frames.number}
    columns["split"] = listing.split(name, model)
    if phase := results.get("phase"):
        course = PredictedCourse.stored(phase)
        columns["phase"] = pd.Categorical.from_codes(course.predicted, pd.Index(phase["phase"].tolist()))
        columns |= {"probability": course.confidence, "model": model, "mode": course.mode}
    if labels := listing.labels(name, frames):
        codes = np.where(labels.covers(frames.number), labels.phase_at(frames.number), -1)
        columns["true_phase"] = pd.Categorical.from_codes(codes, pd.Index(listing.procedure.phases))
    if explanation := results.get("explanation"):
        is_checked = "reason" in explanation  # The explanations of 0.1.0 ranked unchecked concepts too.
        columns["concept"] = explanation["concept"][:, 0].tolist() if is_checked else ""
        columns["reason"] = explanation["reason"].tolist() if is_checked else ""
    if masks := results.get("masks"):
        instances = masks["instance"]
        measures = {"present": masks["present"]}
        measures |= {"area": results["scene"]["area"]} if "scene" in results else {}
        measures |= (
            {"suspect": reduce(np.maximum, results["quality"]["suspicion"].T).T >= _SUSPECT}
            if "quality" in results
            else {}
        )
        for measure, values in measures.items():
            columns |= {
                f"{measure}_{each}": _column(own) for each, own in zip(instances, values.T, strict=True)
            }
    attributes, own_stages = [result.attrs for result in results.values()], sorted(index.keys() - STAGES)
    for stage in own_stages:
        attributes.append((result := open_result(store.path(index[stage]))).attrs)
        per_frame = {
            each.name: each.to_numpy() for each in result.data_vars.values() if each.dims == ("frame",)
        }
        added = {
            f"{stage}_{key}": each.tolist() if each.dtype.kind == "T" else each
            for key, each in per_frame.items()
        }
        columns = columns | added | columns
    columns["stand_in"] = any("stand_in" in each for each in attributes)
    columns["stale"] = listing.is_stale(name, ["frames", *results, *own_stages])
    return pd.DataFrame(columns)


def _column(values: np.ndarray) -> Any:
    """Flags may be missing for other videos, which a plain column of bool cannot say."""
    return (
        pd.arrays.BooleanArray(values.copy(), np.zeros(len(values), bool)) if values.dtype == bool else values
    )
