"""A study's results as xarray and pandas objects. Nothing here imports torch or Prefect."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from surgtwin.inputs.text import unknown
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.reader import open_result
from surgtwin.storage_schema.store import Store


def open(study: str | os.PathLike[str], name: str, experiment: str | None = None) -> xr.DataTree:
    """One video's results, lazily, with a child for each stage that has finished.

    `isel(frame=...)` selects from all stages at once. Within a stage, `sel(time_s=...)` selects by time.
    `experiment` opens what `evaluate` computed instead: `"MODEL"`, or `"MODEL@smoke-3"`.
    """
    store = _store(study)
    if experiment:
        stores = {each.experiment: each for each in store.with_experiments() if each.experiment}
        if experiment not in stores:
            raise StoreError(unknown("experiment", experiment, stores))
        store = stores[experiment]
    if name not in (videos := store.videos()):
        raise StoreError(f"{unknown('video', name, videos)} A video has results after `surgtwin run`.")
    if not (index := store.index(name)):
        raise StoreError(f"store/videos/{name}.json is damaged. `surgtwin run` writes it again.")
    stages = {}
    for stage, address in index.items():
        result = open_result(store.path(address), chunked=True)
        stages[stage] = result.set_xindex("time_s") if "time_s" in result.coords else result
    return xr.DataTree.from_dict(stages)


def table(study: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each video and frame.

    The columns are `video`, `time_s` and `source_frame`, then whichever of these have been computed:
    `phase`, `concept` (the best), and `present_NAME` for each instance. `stand_in` is true where a row
    rests on a stand-in model.
    """
    store = _store(study)
    videos = [rows for name in store.videos() if (rows := _rows(store, name)) is not None]
    return (
        pd.concat(videos, ignore_index=True)
        if videos
        else pd.DataFrame(columns=["video", "time_s", "source_frame"])
    )


def _rows(store: Store, name: str) -> pd.DataFrame | None:
    index = store.index(name)
    wanted = [stage for stage in ("frames", "masks", "phase", "explanation") if stage in index]
    results = {stage: open_result(store.path(index[stage])) for stage in wanted}
    if not (timed := [stage for stage in index if stage not in ("prompts", "concepts")]):
        return None
    timeline = next(iter(results.values())) if results else open_result(store.path(index[timed[0]]))
    columns: dict[str, Any] = {"video": name}
    columns |= {coordinate: timeline[coordinate].to_numpy() for coordinate in ("time_s", "source_frame")}
    if phase := results.get("phase"):
        columns["phase"] = pd.Categorical.from_codes(
            phase["predicted"].to_numpy(), pd.Index(phase["phase"].to_numpy().tolist())
        )
    if explanation := results.get("explanation"):
        columns["concept"] = explanation["concept"][:, 0].to_numpy().tolist()
    if masks := results.get("masks"):
        for instance, present in zip(
            masks["instance"].to_numpy(), masks["present"].to_numpy().T, strict=True
        ):
            columns[f"present_{instance}"] = pd.array(present, dtype="boolean")
    columns["stand_in"] = any("stand_in" in result.attrs for result in results.values())
    return pd.DataFrame(columns)


def _store(study: str | os.PathLike[str]) -> Store:
    root = Path(study).expanduser().resolve()
    if not (root / "store").is_dir():
        raise StoreError(f"{root} has no store. `surgtwin run` makes one in a study's folder.")
    return Store(root / "store").checked()
