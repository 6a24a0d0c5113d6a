"""Exports predictions in Cholec80's format with the phases' durations, or masks as COCO."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from surgtwin.exchange.coco import as_coco
from surgtwin.flows.results import ResultSet
from surgtwin.inputs.cards import PhaseCard, trained_models
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.tables.writer import as_text, to_csv
from surgtwin.inputs.video.source import GAP
from surgtwin.methods.coordinates import Inputs, step_of
from surgtwin.outputs.folder import OutputFolder
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.outputs import DURATIONS, RECORD, SIGNATURE
from surgtwin.training.leaks import part_of_training


class Export(OutputFolder):
    """Writes a file for each video. An earlier export in the folder is replaced whole, never mixed in."""

    def __init__(self, folder: Path, study: StudyFolder, form: str, ending: str) -> None:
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


def export_phases(study: StudyFolder, model: str, videos: Sequence[str], folder: Path) -> ResultSet:
    """Write a model's predictions. The record and the durations say which videos it has learnt from."""
    trained_models(study, [model])
    export = Export(folder, study, "phases", "-phase.txt")
    results = ResultSet.compute(study.with_experiment(Experiment.of(model)), ["phase"], videos)
    card, context = PhaseCard.read(study.model_folder(model)), Context(study)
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


def export_masks(study: StudyFolder, videos: Sequence[str], folder: Path) -> ResultSet:
    """Write each video's masks as COCO."""
    export = Export(folder, study, "coco", ".coco.json")
    results = ResultSet.compute(study, ["prompts", "masks"], videos)
    export.begin(results.paths("masks"), stand_in=results.stand_in)
    for video in results.addresses:
        coco = as_coco(video, study.recording(video), results.open(video))
        export.write(f"{video}.coco.json", coco, results.content(video))
    return results


def _frames(inputs: Inputs) -> pd.DataFrame:
    """Return a row for each frame, with its predicted phase and how long it lasts.

    A frame lasts until the next. The last one, and one before a gap, lasts one usual step.
    """
    result, time_s = inputs["phase"], inputs["phase"]["time_s"].to_numpy()
    step_s, until_next = step_of(result) or 1.0, np.diff(time_s, append=np.inf)
    predicted = result["predicted"].to_numpy()
    return pd.DataFrame(
        {
            "Frame": result["source_frame"].to_numpy(),
            "Phase": pd.Categorical.from_codes(predicted, pd.Index(result["phase"].to_numpy().tolist())),
            "time_s": time_s,
            "lasts_s": np.where(until_next < GAP * step_s, until_next, step_s),
            "begins": np.diff(predicted, prepend=-1) != 0,
        }
    )


def _durations(frames: pd.DataFrame) -> pd.DataFrame:
    by_phase = frames.groupby("Phase", observed=False)
    return by_phase.agg(
        duration_s=("lasts_s", "sum"), first_s=("time_s", "min"), segments=("begins", "sum")
    ).round(3)
