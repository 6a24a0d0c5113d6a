"""`surgtwin export`: a model's predictions in Cholec80's format, and how long each phase lasted."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from surgtwin.experiments.results_of import Results
from surgtwin.experiments.spreadsheet import to_csv
from surgtwin.inputs import SettingsError
from surgtwin.inputs.recording import GAP, visible
from surgtwin.inputs.study import Experiment, Study
from surgtwin.stages.contract import Inputs
from surgtwin.stages.model_card import read_card, trained_models
from surgtwin.stages.model_input import ModelInput
from surgtwin.storage_schema.durable import read_json, replace_file, write_json

_RECORD = "export.json"


def export(study: Study, model: str, videos: Sequence[str], folder: Path) -> Results:
    """An earlier export in `folder` is replaced whole, so that no other model's file stays among these."""
    trained_models(study, [model])
    if visible(folder) and not (folder / _RECORD).exists():  # Its files have the names of the true labels.
        raise SettingsError(f"{folder} holds other files. Export to a new or empty folder.")
    results = Results.compute(study.trying(Experiment(model, model)), ["phase"], videos or study.videos)
    if not results.addresses:
        return results

    earlier = read_json(folder / _RECORD).get("results", {})
    for path in visible(folder):
        if path.name.removesuffix("-phase.txt") in earlier:
            path.unlink()
    stand_in = results.stand_in or read_card(study.model_folder(model)).stand_in
    sources = {video: stages["phase"].path for video, stages in results.addresses.items()}
    write_json(folder / _RECORD, {"model": model, "stand_in": stand_in, "results": sources})
    durations = {}
    for video in sources:
        frames = _frames(results.open(video))
        table = frames[["Frame", "Phase"]].to_csv(sep="\t", index=False)
        replace_file(folder / f"{video}-phase.txt", table.encode())
        durations[video] = _durations(frames)
    joined = pd.concat(durations, names=["video", "phase"]).assign(stand_in=bool(stand_in))
    replace_file(folder / "durations.csv", to_csv(joined.reset_index()))
    return results


def _frames(inputs: Inputs) -> pd.DataFrame:
    """A frame lasts until the next. The last one, and one before a gap, lasts one usual step."""
    result, video = inputs["phase"], ModelInput(inputs, ("phase",))
    step_s, until_next = video.step_s or 1.0, np.diff(video.time_s, append=np.inf)
    predicted = result["predicted"].to_numpy()
    return pd.DataFrame(
        {
            "Frame": result["source_frame"].to_numpy(),
            "Phase": pd.Categorical.from_codes(predicted, pd.Index(result["phase"].to_numpy().tolist())),
            "time_s": video.time_s,
            "lasts_s": np.where(until_next < GAP * step_s, until_next, step_s),
            "begins": np.diff(predicted, prepend=-1) != 0,
        }
    )


def _durations(frames: pd.DataFrame) -> pd.DataFrame:
    by_phase = frames.groupby("Phase", observed=False)
    return by_phase.agg(
        duration_s=("lasts_s", "sum"), first_s=("time_s", "min"), segments=("begins", "sum")
    ).round(3)
