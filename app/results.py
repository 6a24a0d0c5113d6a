"""A study's results as xarray objects and images. Nothing here imports torch or Prefect."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image

from surgtwin.drawing import labelled, overlaid
from surgtwin.flows.frame_cache import readable_frames
from surgtwin.flows.staleness import Index, Staleness, find_stale
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import UNDER, Experiment, StudyFolder
from surgtwin.inputs.text import SETTINGS_FILE, unknown
from surgtwin.stages.base.registry import load_study, settings_class
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.reader import open_result
from surgtwin.storage_schema.store import Store


def open(study: str | os.PathLike[str], name: str, experiment: str | None = None) -> xr.DataTree:
    """Open one video's results lazily, as a tree with a child for each stage that has finished.

    `isel(frame=...)` selects from all stages at once. Within a stage, `sel(time_s=...)` selects by time.
    `experiment` opens what `evaluate` computed instead: `"MODEL"`, or `"MODEL@smoke-3"`.
    A child that a run would compute again says why in its attribute `stale`. Frames that have been evicted
    are decoded from the recording as they are read.
    """
    store = store_of(study, experiment)
    videos, stages = store.videos(), {}
    index = store.index(name) if name in videos else {}
    staleness, folder = judged(store, {name: index})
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
        warn(f"These results of {name} are stale: {', '.join(stale)}. {next(iter(stale.values()))}")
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


def _folder(store: Store) -> StudyFolder | None:
    """Return the study that a store belongs to, or None if it was handed over alone."""
    if not (store.root.parent / SETTINGS_FILE).exists():
        return None
    model, _, corruption = (store.experiment or "").partition(UNDER)
    return load_study(store.root.parent).with_experiment(
        Experiment.of(model, corruption or None) if model else None
    )


def judged(store: Store, indexes: Mapping[str, Index]) -> tuple[Staleness, StudyFolder | None]:
    """Return which listed results are out of date, and the study if its settings can be read."""
    try:
        study = _folder(store)
    except SettingsError as error:
        warnings.warn(f"Whether the results are stale cannot be told. {error}", stacklevel=3)
        bare = StudyFolder(store.root.parent, settings_class()())
        return Staleness(find_stale(bare, indexes).replaced), None
    return find_stale(study, indexes) if study else Staleness(), study


def warn(problem: str) -> None:
    """Warn of something that a run would mend."""
    warnings.warn(f"{problem} `surgtwin run` brings them up to date.", stacklevel=3)


def store_of(study: str | os.PathLike[str], experiment: str | None = None) -> Store:
    """Return a study's store, with the indexes of an experiment if one is named."""
    root = Path(study).expanduser().resolve()
    if not (root / "store").is_dir():
        raise StoreError(f"{root} has no store. `surgtwin run` makes one in a study's folder.")
    store = Store(root / "store").checked()
    stores = (
        {each.experiment: each for each in store.with_experiments() if each.experiment} if experiment else {}
    )
    if experiment and experiment not in stores:
        raise StoreError(unknown("experiment", experiment, stores))
    return stores[experiment] if experiment else store
