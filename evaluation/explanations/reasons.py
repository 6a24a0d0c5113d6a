"""Tests the reasons: how many frames have one, whether labels agree, and whether the model relies on them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.methods.coordinates import Inputs, timeline_of
from surgtwin.methods.model_inputs import twin
from surgtwin.methods.model_inputs.sequences import SequenceInput
from surgtwin.methods.surgx.equations import probabilities
from surgtwin.methods.surgx.twin_concepts import ABSENCES, TwinConcept, TwinFacts
from surgtwin.methods.tracking.sides import categories_in_view
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.phase import Phase

_AS_LABELS_KNOW_IT = {
    "just arrived": "in view",
    "long in view": "in view",
    "working on": "in view",
    "just left": "used earlier",
    "about to come": "still to come",
}
"""Tool labels cannot say where an instrument works, and the times within a fact are not compared."""
_TRIED = 400
"""Evidence is changed for about so many frames in all. Each costs four passes over its operation."""


def reason_table(explained: ExplainedModel) -> pd.DataFrame:
    """Return a row for each video with a twin: how many frames have a reason, and how true it is."""
    rows = {}
    for video, inputs in _twinned(explained).items():
        cited = _cited(explained, inputs)
        rows[video] = {
            "frames": len(cited),
            "with a reason": np.mean(cited[:, 0] >= 0),
            "carried": float(inputs["explanation"]["carried"].mean()),
        } | _agreement(explained, video, inputs, cited)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("video")


def evidence_table(explained: ExplainedModel) -> pd.DataFrame:
    """Return the mean fall in probability when the cited evidence is changed, and when as much other is.

    An instrument that is cited as seen is taken out of the frames that the fact is about. One that is cited
    as absent is put in. The control does as much to instruments that were not cited, as near in time as it
    can.
    """
    videos, falls = _twinned(explained), []
    for video, inputs in videos.items():
        job = explained.results.plan.steps[StepId(Phase.name, video)].job
        assert job and isinstance(job.stage, Phase)
        model = job.stage
        given = model.architecture.model_input(job.open_inputs(explained.results.store))
        if not (isinstance(given, SequenceInput) and model.card.shape.instances):
            break
        cited, random = _cited(explained, inputs), np.random.default_rng(0)
        experiment, rows = _Experiment(model, given.vectors, inputs), np.flatnonzero(cited[:, 0] >= 0)
        for row in random.permutation(rows)[: -(-_TRIED // len(videos))].tolist():
            facts = [explained.stage.twin_concepts[n] for n in cited[row] if n >= 0]
            for kind, chosen in (
                ("all facts", facts),
                ("what was seen", [each for each in facts if each.kind not in ABSENCES]),
            ):
                falls += [(kind, *experiment.falls(row, chosen, facts, random))] if chosen else []
    by_kind = pd.DataFrame(falls, columns=["evidence", "cited", "other"]).groupby("evidence")
    table = by_kind.mean().assign(frames=by_kind.size())
    return table.assign(ratio=table["cited"] / table["other"].abs())


class _Experiment:
    """Changes the twin of one video, and asks the model again."""

    def __init__(self, model: Phase, vectors: np.ndarray, inputs: Inputs) -> None:
        self._model, self._vectors, self._facts = model, vectors, TwinFacts.of(inputs)
        self._twin, phase = twin.instances_of(vectors, model.card.shape), inputs["phase"]
        self._predicted, self._temperature = (
            phase["predicted"].to_numpy(),
            float(phase.attrs.get("temperature", 1)),
        )
        self._present = self._twin[..., :1] > 0
        self._usual = self._twin.sum(0) / self._present.sum(0).clip(1)
        """Each instance's numbers, on average while it is in view."""
        self._usual[:, 0] = 1
        self._before = probabilities(phase["logit"].to_numpy() / self._temperature)

    def falls(
        self,
        row: int,
        chosen: Sequence[TwinConcept],
        cited: Sequence[TwinConcept],
        random: np.random.Generator,
    ) -> tuple[float, float]:
        """Return the fall in probability on changing the `chosen` facts' evidence, and the control's."""
        stop = len(self._twin) if self._model.card.is_offline else row + 1
        present, columns = self._twin[:stop, :, 0] > 0, self._facts.columns
        others = ~np.any(
            [columns[name] for each in cited if each.kind != "none" for name in each.subjects]
            or [0 * present[0]],
            0,
        )
        changed, control = np.zeros((2, *present.shape), bool)
        for fact in chosen:
            rows, own = self._facts.evidence(fact, row), columns[fact.subjects[0]]
            if fact.kind not in ABSENCES:
                changed[rows] |= present[rows] & own
                continue
            changed[rows, own.argmax()] = ~present[rows, own.argmax()]
            if len(absent := np.flatnonzero(others & ~present[row] & ~own)):
                other = random.choice(absent)
                control[rows, other] = ~present[rows, other]
        frames, instances = np.nonzero(present & others)
        nearest = np.argsort(abs(frames - row), kind="stable")[: np.count_nonzero(changed & present)]
        control[frames[nearest], instances[nearest]] = True
        return self._fall(row, changed), self._fall(row, control)

    def _fall(self, row: int, flipped: np.ndarray) -> float:
        vectors = self._vectors[: len(flipped)].copy()
        opposite = self._usual * ~self._present[: len(flipped)]
        twin.instances_of(vectors, self._model.card.shape)[flipped] = opposite[flipped]
        after = probabilities(
            self._model.network.predict({"feature": vectors}).logit[row] / self._temperature
        )
        return float((self._before[row] - after)[self._predicted[row]])


def _twinned(explained: ExplainedModel) -> dict[str, Inputs]:
    return {video: inputs for video, inputs in explained.held_out.items() if "scene" in inputs}


def _cited(explained: ExplainedModel, inputs: Inputs) -> np.ndarray:
    """Return the (frames, facts) positions among the twin's concepts, or −1."""
    names = inputs["explanation"]["cited"].to_numpy()
    return (
        pd.Index(list(map(str, explained.stage.twin_concepts)))
        .get_indexer(pd.Index(names.ravel().tolist()))
        .reshape(names.shape)
    )


def _agreement(explained: ExplainedModel, video: str, inputs: Inputs, cited: np.ndarray) -> dict[str, float]:
    """Return the number of facts that the video's tool labels can judge, and the share that they bear out."""
    study, frames = explained.study, timeline_of(inputs["phase"])
    if not (file := study.tools_file(video)).exists():
        return {}
    tools = LabelReader.of(study.settings).read_tools(file, frames)
    if not (in_view := categories_in_view(tools, study.settings.procedure.instances, frames.number)):
        return {}
    present, verdicts = np.column_stack(list(in_view.values())), []
    labelled = TwinFacts(frames.time_s, list(in_view), present, present * np.nan)
    for number, (kind, subjects) in enumerate(explained.stage.twin_concepts):
        fact = TwinConcept(
            _AS_LABELS_KNOW_IT.get(kind, kind), subjects[: 1 if kind == "working on" else None]
        )
        if in_view.keys() >= set(fact.subjects):
            verdicts += labelled.holds([fact])[(cited == number).any(1), 0].tolist()
    return {"facts with labels": len(verdicts), "borne out": float(np.mean(verdicts or np.nan))}
