"""Exports predictions in Cholec80's format, the tables of the operations, or masks as COCO."""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from surgtwin.exchange.coco import as_coco
from surgtwin.flows.results import ResultSet
from surgtwin.inputs.cards import PhaseCard, trained_models
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.tables.writer import as_text, to_csv, to_xlsx
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.segments import Segments
from surgtwin.outputs.folder import OutputFolder
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.outputs import DURATIONS, RECORD, SIGNATURE
from surgtwin.tables.listing import Listing
from surgtwin.tables.operations import MEANINGS, Operations
from surgtwin.training.leaks import part_of_training


class Exported(NamedTuple):
    """Says which videos an export holds, and why it lacks others."""

    videos: Collection[str]
    reasons: Sequence[str]
    stand_in: str | None
    failed: bool

    @classmethod
    def of(cls, results: ResultSet) -> Self:
        """Return the record of an export that holds every video of `results`."""
        return cls(list(results.addresses), results.reasons, results.stand_in, results.failed)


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


def export_phases(study: StudyFolder, model: str, videos: Sequence[str], folder: Path) -> Exported:
    """Write a model's predictions. The record and the durations say which videos it has learnt from."""
    export = Export(folder, study, "phases", "-phase.txt")
    results = phases_of(study, model, videos)
    card, context = PhaseCard.read(study.model_folder(model)), Context(study)
    stand_in, sources = results.stand_in or card.stand_in, results.paths("phase")
    learnt = {video: part for video in sources if (part := part_of_training(context, card, video))}
    export.begin(sources, [DURATIONS], stand_in=stand_in, model=model, mode=card.mode, learnt_from=learnt)
    durations = {}
    for video in sources:
        course = PredictedCourse.stored(result := results.open(video)["phase"])
        frames = pd.DataFrame(
            {"Frame": result["source_frame"].to_numpy(), "Phase": np.take(card.phases, course.predicted)}
        )
        export.write(
            f"{video}-phase.txt",
            as_text(frames).to_csv(sep="\t", index=False).encode(),
            results.content(video),
        )
        split = learnt.get(video, "test" if video in study.settings.split.test else "")
        durations[video] = _durations(course.segments, card.phases).assign(
            stand_in=bool(stand_in), split=split, mode=card.mode
        )
    if durations:
        export.write(DURATIONS, to_csv(pd.concat(durations, names=["video", "phase"]).reset_index()))
    return Exported.of(results)


def export_tables(study: StudyFolder, model: str | None, videos: Sequence[str], folder: Path) -> Exported:
    """Write `segments` and `cases` as CSV, and together as a workbook.

    Without a model, labels alone give phases.
    """
    output = OutputFolder(folder, "tables export", study.store, is_handed_on=True)
    results = phases_of(study, model, videos)
    operations = Operations(Listing(study.root, model if results.addresses else None, videos))
    tables = {"cases": operations.cases(), "segments": operations.segments()}
    tables["columns"] = pd.DataFrame(MEANINGS.items(), columns=["column", "meaning"])
    if exported := tables["cases"]["video"].tolist():
        output.replace(
            {f"{name}.csv": to_csv(table) for name, table in tables.items()}
            | {"tables.xlsx": to_xlsx(tables)}
        )
    return Exported.of(results)._replace(videos=exported)


def phases_of(study: StudyFolder, model: str | None, videos: Sequence[str]) -> ResultSet:
    """Compute what segments need: a model's predictions, or for labels the times of the frames."""
    if not model:
        return ResultSet.compute(study, ["frames"], videos)
    return ResultSet.compute(
        study.with_experiment(Experiment.of(*trained_models(study, [model]))), ["phase"], videos
    )


def export_masks(study: StudyFolder, videos: Sequence[str], folder: Path) -> Exported:
    """Write each video's masks as COCO."""
    export = Export(folder, study, "coco", ".coco.json")
    results = ResultSet.compute(study, ["prompts", "masks"], videos)
    export.begin(results.paths("masks"), stand_in=results.stand_in)
    for video in results.addresses:
        coco = as_coco(video, study.recording(video), results.open(video))
        export.write(f"{video}.coco.json", coco, results.content(video))
    return Exported.of(results)


def _durations(found: Segments, phases: Sequence[str]) -> pd.DataFrame:
    columns = {
        "duration_s": found.totals_s(len(phases)),
        "first_s": found.at_first(found.start_s, len(phases)),
        "segments": np.bincount(found.phase, minlength=len(phases)),
    }
    return pd.DataFrame(columns, list(phases)).round(3)
