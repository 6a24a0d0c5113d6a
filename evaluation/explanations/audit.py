"""`surgtwin evaluate --explanations`: every test of one model's explanations, as tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from surgtwin.evaluation.explanations.ablation import ablation_tables
from surgtwin.evaluation.explanations.errors import causes_of_error
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.faithfulness import faithfulness
from surgtwin.evaluation.scoring.tables import escaped, markdown
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.methods.surgx.cues import FOLLOWS
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.outputs import SIGNATURE
from surgtwin.training.split import read_labels

TITLES = {
    "encoder": "The encoder's AUC for each caption, with its 95% interval",
    "concepts": "Concept sets: Concept Alignment and Prediction Interpretability, beside shuffled concepts",
    "selection": "Frame selections",
    "sequence": "Sequences",
    "faithfulness": "Removing each frame's top neurons, against as many random ones",
    "errors": "Causes of error: the share of frames in which each is involved",
    "ties": "The neuron that best follows each instance, chosen on the probe videos",
}
DIGITS = 3


@dataclass(frozen=True)
class ExplanationAudit:
    """Holds the tables that test one model's explanations, and notes on how to read them."""

    model: str
    tables: Mapping[str, pd.DataFrame]
    notes: list[str]

    @classmethod
    def of(cls, explained: ExplainedModel, *, ablates: bool = True) -> Self:
        """Run the tests on a model's explanations. `ablates=False` leaves out SurgX's ablation tables."""
        concepts, videos = explained.concepts, explained.held_out
        notes = [
            concepts.attrs.get("notice", ""),
            *[concepts.attrs["check"]] * ("withheld" not in concepts.attrs),
        ]
        if "stand_in" in concepts.attrs:
            notes.append(f"It rests on a stand-in: {concepts.attrs['stand_in']}")
        means = {"mean": concepts["mean_auc"], "mean, unadapted": concepts["unadapted_auc"]}
        rows = dict(zip(concepts["caption"].to_numpy(), concepts["caption_auc"], strict=True)) | means
        encoder = pd.DataFrame(
            np.array(list(rows.values()), float), pd.Index(rows, name="caption"), ["AUC", "low", "high"]
        )
        tables = {"encoder": encoder.dropna()}
        if videos:
            notes.append(
                f"The tests use {len(videos)} of the videos, all outside the probe and training sets."
            )
            if ablates and "withheld" not in concepts.attrs:
                tables |= ablation_tables(explained)
            tables["faithfulness"] = faithfulness(video["phase"] for video in videos.values())
            labelled = {name: each for name, each in videos.items() if name in _scored(explained)}
            tables["errors"] = causes_of_error(
                labelled, read_labels(Context(explained.study), list(labelled))
            )
        else:
            notes.append("All these videos were probed or trained on, so none can test the explanations.")
        tables["ties"] = _ties(explained)
        return cls(
            explained.model,
            {name: each for name, each in tables.items() if len(each)},
            list(filter(None, notes)),
        )

    def plain(self) -> dict[str, Any]:
        """Return the notes and the tables as lists and dictionaries, ready for JSON."""
        tables = {
            name: json.loads(each.reset_index().to_json(orient="records"))
            for name, each in self.tables.items()
        }
        return {"notes": self.notes} | tables

    @property
    def stem(self) -> str:
        """Return what the names of its files start with."""
        return f"explanations-{self.model}"

    def files(self) -> dict[str, bytes]:
        """Return every table in every form, by file name."""
        parts, files = [f"# Explanations of {escaped(self.model)}", *map(escaped, self.notes)], {}
        for name in filter(self.tables.__contains__, TITLES):
            parts += [f"## {TITLES[name]}", markdown(self.tables[name], DIGITS)]
            files[f"{self.stem}-{name}.csv"] = to_csv(self.tables[name].reset_index())
        return files | {
            f"{self.stem}.md": ("\n\n".join(parts) + "\n").encode(),
            f"{self.stem}.json": json.dumps(self.plain() | SIGNATURE, indent=1).encode(),
        }


@dataclass(frozen=True)
class ExplanationAudits:
    """Holds the audits of several models."""

    audits: Sequence[ExplanationAudit]
    caption = "Cosines, AUCs and shares; each table's title is in its Markdown file."
    problems = ()

    @property
    def notes(self) -> list[str]:
        """Return the notes of all the audits, each after its model's name."""
        return [f"{audit.model}: {note}" for audit in self.audits for note in audit.notes]

    @property
    def figures(self) -> pd.DataFrame:
        """Return a row for each cell of each table."""
        cells = (
            (audit.model, name, row, column, value)
            for audit in self.audits
            for name, table in audit.tables.items()
            for row, values in table.iterrows()
            for column, value in values.items()
        )
        return pd.DataFrame(cells, columns=["model", "table", "row", "column", "value"])

    def as_json(self) -> str:
        """Return every model's tables as JSON."""
        return json.dumps({"models": {each.model: each.plain() for each in self.audits}}, indent=1)


def _scored(explained: ExplainedModel) -> list[str]:
    study, split = explained.study, explained.study.settings.split
    if not Context(study).card.knows(study.settings.procedure.phases):
        return []
    return [video for video in split.val + split.test if study.labels_file(video).exists()]


def _ties(explained: ExplainedModel) -> pd.DataFrame:
    ties = explained.neuron_cues.to_dataframe().reset_index()
    best = ties[ties["probe_auc"] >= FOLLOWS].sort_values("probe_auc", ascending=False, kind="stable")
    table = best.drop_duplicates("instance").set_index("instance")[
        ["neuron", "cue", "probe_auc", "held_out_auc"]
    ]
    return table.astype({"probe_auc": float, "held_out_auc": float}).rename(
        columns={"probe_auc": "AUC on the probe videos", "held_out_auc": "AUC on the others"}
    )
