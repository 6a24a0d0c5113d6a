"""`surgtwin export`: predictions in Cholec80's format with the phases' durations, or masks as COCO."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from surgtwin.experiments.leaks import part_of_training
from surgtwin.experiments.outputs import DURATIONS, RECORD, SIGNATURE
from surgtwin.experiments.outputs.folder import OutputFolder
from surgtwin.experiments.prompting.coco_export import as_coco
from surgtwin.experiments.results_of import Results
from surgtwin.inputs.recording import GAP
from surgtwin.inputs.spreadsheet import as_text, to_csv
from surgtwin.inputs.study import Experiment, Study
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs
from surgtwin.stages.model_card import Card, trained_models
from surgtwin.stages.model_input import ModelInput


class Export(OutputFolder):
    """A folder with a file for each video. An earlier export there is replaced whole, never mixed in."""

    def __init__(self, folder: Path, study: Study, form: str, ending: str) -> None:
        super().__init__(folder, f"{form} export", study.store, is_handed_on=True)
        self._ending = ending

    def begin(self, sources: dict[str, str], others: Iterable[str] = (), **about: Any) -> None:
        """Remove the earlier export, and write the record of this one.

        `sources` has the path of the result behind each file, by the file's name without its ending.
        """
        if sources:
            self.check([RECORD, *others, *(stem + self._ending for stem in sources)])
            self.sweep()
            record = about | {"ending": self._ending, "results": sources} | SIGNATURE
            self.write(RECORD, json.dumps(record, indent=1).encode())


def export_phases(study: Study, model: str, videos: Sequence[str], folder: Path) -> Results:
    """Write a model's predictions. The record and the durations say which videos it has learnt from."""
    trained_models(study, [model])
    export = Export(folder, study, "phases", "-phase.txt")
    results = Results.compute(study.trying(Experiment.of(model)), ["phase"], videos)
    card, context = Card.read(study.model_folder(model)), Context(study)
    stand_in, sources = results.stand_in or card.stand_in, results.paths("phase")
    learnt = {video: part for video in sources if (part := part_of_training(context, card, video))}
    export.begin(sources, [DURATIONS], stand_in=stand_in, model=model, learnt_from=learnt)
    durations = {}
    for video in sources:
        frames = _frames(results.open(video))
        table = as_text(frames[["Frame", "Phase"]]).to_csv(sep="\t", index=False)
        export.write(f"{video}-phase.txt", table.encode(), results.content(video))
        split = learnt.get(video, "test" if video in study.settings.split.test else "")
        durations[video] = _durations(frames).assign(stand_in=bool(stand_in), split=split)
    if durations:
        export.write(DURATIONS, to_csv(pd.concat(durations, names=["video", "phase"]).reset_index()))
    return results


def export_masks(study: Study, videos: Sequence[str], folder: Path) -> Results:
    """Write each video's masks as COCO."""
    export = Export(folder, study, "coco", ".coco.json")
    results = Results.compute(study, ["prompts", "masks"], videos)
    export.begin(results.paths("masks"), stand_in=results.stand_in)
    for video in results.addresses:
        coco = as_coco(video, study.recording(video), results.open(video))
        export.write(f"{video}.coco.json", coco, results.content(video))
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
