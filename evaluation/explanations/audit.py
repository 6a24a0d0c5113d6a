"""`surgtwin evaluate --explanations`: every test of one model's explanations, as tables."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from surgtwin.evaluation.explanations.ablation import ablation_tables, twin_metrics
from surgtwin.evaluation.explanations.errors import causes_of_error
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.faithfulness import faithfulness
from surgtwin.evaluation.explanations.reasons import evidence_table, reason_table
from surgtwin.evaluation.scoring.tables import escaped, markdown
from surgtwin.inputs import InputError
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.methods.surgx.cues import FOLLOWS
from surgtwin.models import ModelError
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.probe import ConceptSettings
from surgtwin.stages.explanation import has_texts
from surgtwin.stages.features import FeatureSettings
from surgtwin.storage_schema.outputs import SIGNATURE
from surgtwin.training.split import read_labels

TITLES = {
    "reasons": (
        "Reasons: the share of frames with one, how much it carries, and facts that tool labels bear out"
    ),
    "evidence": "The fall in probability on changing the cited evidence, and as much other evidence",
    "independent": (
        "Concept Alignment and Prediction Interpretability in a sentence encoder's space, beside shuffled "
        "concepts"
    ),
    "encoder": "The encoder's AUC for each caption, with its 95% interval",
    "concepts": "Sets of texts: the same two metrics in the image encoder's space, as in the paper",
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
    def of(
        cls, explained: ExplainedModel, *, in_full: bool = True, title: Callable[[str], str] = str
    ) -> Self:
        """Run the tests on a model's explanations; unless `in_full`, only those that need no network.

        `title` gives what a table calls a video.
        """
        concepts, videos, tables = explained.concepts, explained.held_out, {}
        notes = [
            concepts.attrs.get("notice", ""),
            concepts.attrs["check"] * ("withheld" not in concepts.attrs),
        ]
        if "stand_in" in concepts.attrs:
            notes.append(f"It rests on a stand-in: {concepts.attrs['stand_in']}")
        if has_texts(concepts):
            tables["encoder"] = _encoder(concepts)
        if videos:
            notes.append(
                f"The tests use {len(videos)} of the videos, all outside the probe and training sets."
            )
            tables["reasons"] = reason_table(explained).rename(index=title)
            tables["faithfulness"] = faithfulness(video["phase"] for video in videos.values())
            labelled = {name: each for name, each in videos.items() if name in _scored(explained)}
            tables["errors"] = causes_of_error(
                labelled, read_labels(Context(explained.study), list(labelled))
            )
            if in_full:
                tables |= {"evidence": evidence_table(explained)} | _metrics(explained, notes)
        else:
            notes.append(
                "No video outside the probe and training sets has an explanation, so none is tested."
            )
        tables["ties"] = _ties(explained)
        in_order = {name: tables[name] for name in TITLES if len(tables.get(name, ()))}
        return cls(explained.model, in_order, list(dict.fromkeys(filter(None, notes))))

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


def _metrics(explained: ExplainedModel, notes: list[str]) -> dict[str, pd.DataFrame]:
    """Return the tables of SurgX's two metrics. What cannot be computed is added to the `notes`."""
    from surgtwin.models.encoders.sentences import SentenceEncoder

    if not explained.probe.videos:
        notes.append("SurgX's metrics need probe videos. List some under [concepts] probe.")
        return {}
    context, independent, tables = Context(explained.study, download=True), None, {}
    try:
        weights = context.weights(
            FeatureSettings(model=context.settings.of(ConceptSettings).sentence_encoder)
        )
        independent = SentenceEncoder(weights.fetch()).embed_texts
    except (InputError, ModelError) as error:
        notes.append(f"No sentence encoder scores the metrics. {error}")
    try:
        texts = explained.with_texts()
    except InputError as error:
        notes.append(str(error))
    else:
        about, tables["encoder"] = texts.concepts.attrs, _encoder(texts.concepts)
        notes.append(about["notice" if "withheld" in about else "check"])
        tables |= {} if "withheld" in about else ablation_tables(texts, independent)
    if independent and explained.stage.choice.has_twin_concepts and not explained.stage.choice.known:
        tables["independent"] = pd.concat([twin_metrics(explained, independent), tables.get("independent")])
    return tables


def _encoder(concepts: xr.Dataset) -> pd.DataFrame:
    means = {"mean": concepts["mean_auc"], "mean, unadapted": concepts["unadapted_auc"]}
    rows = dict(zip(concepts["caption"].to_numpy(), concepts["caption_auc"], strict=True)) | means
    return pd.DataFrame(
        np.array(list(rows.values()), float), pd.Index(rows, name="caption"), ["AUC", "low", "high"]
    ).dropna()


def _scored(explained: ExplainedModel) -> list[str]:
    study, split = explained.study, explained.study.settings.split
    if not Context(study).card.knows(study.settings.procedure.phases):
        return []
    return [video for video in split.val + split.test if study.has_labels(video)]


def _ties(explained: ExplainedModel) -> pd.DataFrame:
    ties = explained.neuron_cues.to_dataframe().reset_index()
    best = ties[ties["probe_auc"] >= FOLLOWS].sort_values("probe_auc", ascending=False, kind="stable")
    table = best.drop_duplicates("instance").set_index("instance")[
        ["neuron", "cue", "probe_auc", "held_out_auc"]
    ]
    return table.astype({"probe_auc": float, "held_out_auc": float}).rename(
        columns={"probe_auc": "AUC on the probe videos", "held_out_auc": "AUC on the others"}
    )
