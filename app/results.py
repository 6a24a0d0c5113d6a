"""A study's results as xarray and pandas objects. Nothing here imports torch or Prefect."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

from surgtwin.drawing import labelled, overlaid
from surgtwin.flows.frame_cache import readable_frames
from surgtwin.flows.staleness import Index, Staleness, find_stale
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import UNDER, Experiment, StudyFolder
from surgtwin.inputs.text import SETTINGS_FILE, unknown
from surgtwin.stages.base.registry import STAGES, load_study, settings_class
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.columns import Columns
from surgtwin.storage_schema.reader import open_result
from surgtwin.storage_schema.store import Store

_FIRST_CHECKED_EXPLANATION = 3
"""Earlier versions of the stage ranked unchecked concepts too."""
_MOST_NAMES = 5


def open(study: str | os.PathLike[str], name: str, experiment: str | None = None) -> xr.DataTree:
    """Open one video's results lazily, as a tree with a child for each stage that has finished.

    `isel(frame=...)` selects from all stages at once. Within a stage, `sel(time_s=...)` selects by time.
    `experiment` opens what `evaluate` computed instead: `"MODEL"`, or `"MODEL@smoke-3"`.
    A child that a run would compute again says why in its attribute `stale`. Frames that have been evicted
    are decoded from the recording as they are read.
    """
    store = _store(study)
    if experiment:
        stores = {each.experiment: each for each in store.with_experiments() if each.experiment}
        if experiment not in stores:
            raise StoreError(unknown("experiment", experiment, stores))
        store = stores[experiment]
    videos, stages = store.videos(), {}
    index = store.index(name) if name in videos else {}
    staleness, folder = _judged(store, {name: index})
    frames = readable_frames(folder, {name: index}).get(name) if folder else None
    if name not in videos and not frames:
        raise StoreError(f"{unknown('video', name, videos)} A video has results after `surgtwin run`.")
    if name in videos and not index:
        raise StoreError(f"store/videos/{name}.json is damaged. `surgtwin run` writes it again.")
    if staleness.replaced:
        raise StoreError(
            f"The recording of {name} has been replaced, and its results are of the one before. "
            "`surgtwin run` makes those of the new one."
        )
    stale = staleness.reasons.get(name, {})
    results = {"frames": frames.open(store, chunked=True)} if frames else {}
    results |= {
        stage: open_result(store.path(at), chunked=True)
        for stage, at in index.items()
        if stage not in results
    }
    for stage, result in results.items():
        result.attrs |= {"stale": stale[stage]} if stage in stale else {}
        stages[stage] = result.set_xindex("time_s") if "time_s" in result.coords else result
    if stale:
        _warn(f"These results of {name} are stale: {', '.join(stale)}. {next(iter(stale.values()))}")
    return xr.DataTree.from_dict(stages)


def show(case: xr.DataTree, time_s: float = 0, *, names: bool = False) -> Image.Image:
    """Return the frame nearest to `time_s`, with its masks if the video has any.

    `case` comes from `open`. With `names`, each mask has its instance's name on it. Like the arrays, the
    image is not redacted: to show a video to others, use a report or an export.
    """
    if not isinstance(case, xr.DataTree):
        raise TypeError('show takes a whole video, as surgtwin.open("STUDY", "NAME") returns it.')
    if "frames" not in case.children:
        raise StoreError('The frames of this video are not in the store. Run it with to="frames".')
    times = np.atleast_1d(case["frames/time_s"].to_numpy())
    step_s = np.diff(times).max(initial=1)
    if len(times) > 1 and not times[0] - step_s <= time_s <= times[-1] + step_s:
        raise ValueError(f"time_s = {time_s} is outside the video, which runs from 0 to {times[-1]:g} s.")
    row = {"frame": np.abs(times - time_s).argmin()}
    image = Image.fromarray(case["frames/rgb"].isel(row, missing_dims="ignore").to_numpy())
    if "masks" not in case.children:
        return image
    masks = case["masks/mask"].isel(row, missing_dims="ignore").to_numpy()
    image = overlaid(image, masks)
    return labelled(image, masks, case["masks/instance"].to_numpy().tolist()) if names else image


def table(study: str | os.PathLike[str]) -> pd.DataFrame:
    """Return a study's results as a table, with a row for each video and frame.

    The columns are `video`, `time_s` and `source_frame`, then whichever of these have been computed:
    `phase`, `concept` (the best), and `present_NAME` for each instance. A stage of your own adds
    `STAGE_VARIABLE` for each variable with one value in a frame. `stand_in` is true where a row
    rests on a stand-in model, and `stale` where a run would compute it again.
    """
    store = _store(study)
    indexes = {name: store.index(name) for name in store.videos()}
    staleness, _ = _judged(store, indexes)
    tables = {
        name: rows
        for name, index in indexes.items()
        if name not in staleness.replaced
        and (rows := _rows(store, name, index, staleness.reasons.get(name, {}))) is not None
    }
    for names, what in (
        (sorted(staleness.replaced), "are left out, because their recordings have been replaced"),
        (
            [name for name, index in indexes.items() if not index],
            "are left out, because their index is damaged",
        ),
        ([name for name, rows in tables.items() if rows["stale"].any()], "have stale rows"),
    ):
        if names:
            _warn(
                f"These videos {what}: {', '.join(names[:_MOST_NAMES])}{', …' * (len(names) > _MOST_NAMES)}."
            )
    if not tables:
        return pd.DataFrame(columns=["video", "time_s", "source_frame"])
    return pd.concat(tables.values(), ignore_index=True)


def _rows(store: Store, name: str, index: Index, stale: Mapping[str, str]) -> pd.DataFrame | None:
    own = sorted(stage for stage in index if stage not in STAGES)
    wanted = [stage for stage in ("frames", "masks", "phase", "explanation") if stage in index]
    results = {stage: Columns(store.path(index[stage])) for stage in wanted}
    if not (timed := [stage for stage in index if stage not in ("prompts", "concepts")]):
        return None
    timeline = next(iter(results.values())) if results else Columns(store.path(index[timed[0]]))
    columns: dict[str, Any] = {"video": name} | {each: timeline[each] for each in ("time_s", "source_frame")}
    if phase := results.get("phase"):
        columns["phase"] = pd.Categorical.from_codes(phase["predicted"], pd.Index(phase["phase"].tolist()))
    if explanation := results.get("explanation"):
        recipe = store.recipe(index["explanation"])
        is_checked = recipe and recipe.version >= _FIRST_CHECKED_EXPLANATION
        columns["concept"] = explanation["concept"][:, 0].tolist() if is_checked else ""
    if masks := results.get("masks"):
        for instance, present in zip(masks["instance"], masks["present"].T, strict=True):
            columns[f"present_{instance}"] = pd.arrays.BooleanArray(
                present.copy(), np.zeros(len(present), bool)
            )
    attributes = [result.attrs for result in results.values()]
    for stage in own:
        attributes.append((result := open_result(store.path(index[stage]))).attrs)
        per_frame = (each for each in result.data_vars.values() if each.dims == ("frame",))
        columns = columns | {f"{stage}_{each.name}": _column(each.to_numpy()) for each in per_frame} | columns
    columns["stand_in"] = any("stand_in" in each for each in attributes)
    columns["stale"] = any(stage in stale for stage in wanted + own or timed)
    return pd.DataFrame(columns)


def _column(values: np.ndarray) -> Any:
    return values.tolist() if values.dtype.kind == "T" else values


def _folder(store: Store) -> StudyFolder | None:
    """Return the study that a store belongs to, or None if it was handed over alone."""
    if not (store.root.parent / SETTINGS_FILE).exists():
        return None
    model, _, corruption = (store.experiment or "").partition(UNDER)
    return load_study(store.root.parent).with_experiment(
        Experiment.of(model, corruption or None) if model else None
    )


def _judged(store: Store, indexes: Mapping[str, Index]) -> tuple[Staleness, StudyFolder | None]:
    """Return which listed results are out of date, and the study if its settings can be read."""
    try:
        study = _folder(store)
    except SettingsError as error:
        warnings.warn(f"Whether the results are stale cannot be told. {error}", stacklevel=3)
        bare = StudyFolder(store.root.parent, settings_class()())
        return Staleness(find_stale(bare, indexes).replaced), None
    return find_stale(study, indexes) if study else Staleness(), study


def _warn(problem: str) -> None:
    warnings.warn(f"{problem} `surgtwin run` brings them up to date.", stacklevel=3)


def _store(study: str | os.PathLike[str]) -> Store:
    root = Path(study).expanduser().resolve()
    if not (root / "store").is_dir():
        raise StoreError(f"{root} has no store. `surgtwin run` makes one in a study's folder.")
    return Store(root / "store").checked()
