"""`surgtwin export`: predictions in Cholec80's format with the phases' durations, or masks as COCO."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from surgtwin.experiments.prompting.coco_export import as_coco
from surgtwin.experiments.results_of import Results
from surgtwin.inputs import SettingsError
from surgtwin.inputs.recording import GAP, visible
from surgtwin.inputs.spreadsheet import as_text, to_csv
from surgtwin.inputs.study import Experiment, Study
from surgtwin.stages.contract import Inputs
from surgtwin.stages.model_card import Card, trained_models
from surgtwin.stages.model_input import ModelInput
from surgtwin.storage_schema.durable import PARTIAL, read_json, replace_file, write_json
from surgtwin.storage_schema.keys import Address

_RECORD = "export.json"
_DURATIONS = "durations.csv"


class Export:
    """A folder of files for each video. An earlier export there is replaced whole, never mixed in."""

    def __init__(self, folder: Path, ending: str) -> None:
        self._folder, self._ending = folder, ending
        self._earlier = read_json(folder / _RECORD)
        if visible(folder) and self._earlier.get("ending") != ending:  # They could be the true labels.
            raise SettingsError(f"{folder} holds other files. Export to a new or empty folder.")

    def begin(self, results: Results, stage: str, **about: str | None) -> dict[str, Path]:
        """The file to write for each video."""
        if not results.addresses:
            return {}
        results.store.note_output(self._folder)
        for path in visible(self._folder):
            if path.name.removesuffix(self._ending) in self._earlier["results"]:
                path.unlink()
        sources = {video: stages[stage].path for video, stages in results.addresses.items()}
        record = {"stand_in": results.stand_in, **about, "ending": self._ending, "results": sources}
        write_json(self._folder / _RECORD, record)
        return {video: self._folder / f"{video}{self._ending}" for video in sources}


def withdraw(folder: Path, contents: Collection[str]) -> bool:
    """Take these recordings out of an export. Returns whether it had any."""
    record = read_json(folder / _RECORD)
    sources = record.get("results", {})
    if not (names := [name for name, path in sources.items() if Address.parse(path).content in contents]):
        return False
    for name in names:
        (folder / f"{Path(name).name}{record['ending']}").unlink(missing_ok=True)
    for file in (folder / _DURATIONS, *folder.glob(f".*{PARTIAL}")):
        file.unlink(missing_ok=True)
    write_json(folder / _RECORD, record | {"results": {n: at for n, at in sources.items() if n not in names}})
    return True


def export_phases(study: Study, model: str, videos: Sequence[str], folder: Path) -> Results:
    trained_models(study, [model])
    export = Export(folder, "-phase.txt")
    results = Results.compute(study.trying(Experiment.of(model)), ["phase"], videos)
    stand_in = results.stand_in or Card.read(study.model_folder(model)).stand_in
    durations = {}
    for video, file in export.begin(results, "phase", model=model, stand_in=stand_in).items():
        frames = _frames(results.open(video))
        replace_file(file, as_text(frames[["Frame", "Phase"]]).to_csv(sep="\t", index=False).encode())
        durations[video] = _durations(frames)
    if durations:
        joined = pd.concat(durations, names=["video", "phase"]).assign(stand_in=bool(stand_in))
        replace_file(folder / _DURATIONS, to_csv(joined.reset_index()))
    return results


def export_masks(study: Study, videos: Sequence[str], folder: Path) -> Results:
    export = Export(folder, ".coco.json")
    results = Results.compute(study, ["prompts", "masks"], videos)
    for video, file in export.begin(results, "masks").items():
        replace_file(file, as_coco(video, study.recording(video), results.open(video)))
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
