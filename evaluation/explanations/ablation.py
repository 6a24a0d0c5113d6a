"""SurgX's two metrics and three tables, each figure beside that of shuffled concepts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.inputs.concepts.lists import SETS, concept_set
from surgtwin.inputs.concepts.phase_texts import phase_texts
from surgtwin.methods.coordinates import step_of
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.adaptation import EmbeddingSpace
from surgtwin.methods.surgx.probe import ExampleSelection
from surgtwin.methods.surgx.twin_concepts import VISIBLE
from surgtwin.stages.base.probe import ConceptSettings

_SHUFFLES = 200
_SPACINGS_S = (3, 5, 10)
_SPARSE_STEPS = (2, 5, 10)


class Variant(NamedTuple):
    """Describes one row of an ablation table: a concept set, and a way to select the neurons' examples."""

    table: str
    row: str
    concepts: tuple[str, ...]
    method: ExampleSelection


Embed = Callable[[Sequence[str]], np.ndarray]


class Metrics:
    """Computes Concept Alignment and Prediction Interpretability for one model's held-out predictions."""

    def __init__(self, explained: ExplainedModel, *, of_all_neurons: bool = False) -> None:
        """The paper counts a frame's important neurons. A reason sums over all of them."""
        self._least = 0 if of_all_neurons else surgx.IMPORTANT
        settings, videos = explained.study.settings.of(ConceptSettings), explained.held_out.values()
        phases = next(iter(videos))["phase"]["phase"].to_numpy().tolist()
        file = explained.study.root / settings.phase_texts if settings.phase_texts else None
        self._texts, self._videos = phase_texts(phases, file), videos
        self._neuron_weights = cache(self._weigh_neurons)

    def of(
        self, concepts: Sequence[str], hidden: np.ndarray, output: np.ndarray, embed: Embed
    ) -> dict[str, float]:
        """Return the figures of the (neurons, concepts) assignments of the hidden and the output neurons."""
        targets = np.stack(
            [embed([each.word for each in self._texts]), embed([each.sentence for each in self._texts])]
        )
        weights, cosines = self._neuron_weights(hidden.any(1).tobytes()), targets @ embed(concepts).T
        return {
            **_figures("alignment", np.eye(len(self._texts)), output, cosines),
            **_figures("interpretability", weights, hidden, cosines),
            "unique concepts": int(hidden[weights.any(0)].any(0).sum()),
        }

    def _weigh_neurons(self, annotated: bytes) -> np.ndarray:
        """Return (phases, neurons) weights. Which neurons have concepts seldom differs between variants."""
        weights = np.zeros((len(self._texts), len(annotated)))
        for video in self._videos:
            contribution, predicted = (
                video["phase"][name].to_numpy() for name in ("contribution", "predicted")
            )
            np.add.at(
                weights,
                predicted,
                surgx.prediction_shares(contribution, np.frombuffer(annotated, bool), self._least),
            )
        return weights


def twin_metrics(explained: ExplainedModel, independent: Embed) -> pd.DataFrame:
    """Return both metrics for the concepts of the twin, in a sentence encoder's space.

    The second row has only concepts of what is in view. A phase's sentence says nothing of what came before,
    and to an encoder "hook not used yet" is much like "hook".
    """
    concepts, metrics, rows = explained.stage.twin_concepts, Metrics(explained, of_all_neurons=True), {}
    hidden, output = (
        explained.stage.associations(explained.concept_inputs, layer).assigned
        for layer in ("activation", "logit")
    )
    visible = [n for n, each in enumerate(concepts) if each.kind in VISIBLE]
    for row, chosen in (("twin", list(range(len(concepts)))), ("twin, in view", visible)):
        rows[row] = metrics.of(
            [str(concepts[n]) for n in chosen], hidden[:, chosen], output[:, chosen], independent
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("independent")


def ablation_tables(explained: ExplainedModel, independent: Embed | None) -> dict[str, pd.DataFrame]:
    """Return SurgX's ablations of the texts, the frame selection and the sequence, by name.

    Each varies one thing about the study's settings. With an `independent` encoder, the sets of texts are
    scored in its space too.
    """
    assert explained.stage.text
    variants, embed = (
        list(_variants(explained, explained.stage.text.texts)),
        explained.stage.text.embeddings.embed_texts,
    )
    space = EmbeddingSpace(
        **{name: explained.concepts[name].to_numpy() for name in EmbeddingSpace.__annotations__}
    )
    methods, metrics = list(dict.fromkeys(variant.method for variant in variants)), Metrics(explained)
    examples = [
        dict(zip(methods, explained.probe.examples(methods, space, layer), strict=True))
        for layer in ("activation", "logit")
    ]
    tables: dict[str, dict[str, dict[str, float]]] = {}
    for table, row, concepts, method in variants:
        vectors = space.texts(embed(concepts))
        hidden, output = (
            surgx.assign_concepts(surgx.concept_scores(each[method], vectors)) for each in examples
        )
        tables.setdefault(table, {})[row] = metrics.of(concepts, hidden, output, embed)
        if independent and table == "concepts":
            tables.setdefault("independent", {})[row] = metrics.of(concepts, hidden, output, independent)
    return {
        name: pd.DataFrame.from_dict(rows, orient="index").rename_axis(name) for name, rows in tables.items()
    }


def _variants(explained: ExplainedModel, own: tuple[str, ...]) -> Iterator[Variant]:
    method = explained.stage.method
    sets = {name: concept_set(name) for name in SETS}
    for name, concepts in (sets if own in sets.values() else sets | {"the study's list": own}).items():
        yield Variant("concepts", name, concepts, method)
    for selection in get_args(surgx.Selection):
        yield Variant("selection", selection, own, replace(method, selection=selection))
    yield Variant("sequence", "single", own, replace(method, sequence_frames=1))
    # The paper's spacings, unless the frames are too far apart for them.
    step_s = step_of(explained.probe.videos[0]["phase"]) or 1.0
    for spacing_s in (step_s, *(_SPACINGS_S if step_s <= 1 else (n * step_s for n in _SPARSE_STEPS))):
        row = f"{spacing_s:g} s apart" + " (contiguous)" * (spacing_s == step_s)
        yield Variant("sequence", row, own, replace(method, sequence_step_s=spacing_s))


def _figures(metric: str, weights: np.ndarray, assigned: np.ndarray, cosines: np.ndarray) -> dict[str, float]:
    """Return one metric's figures, beside those of a shuffled control.

    The control gives each concept another's text. `p` is how often that does as well.
    """
    words, sentences = surgx.mean_cosine(weights, assigned, cosines)
    random, mean = np.random.default_rng(0), (words + sentences) / 2
    orders = (random.permutation(cosines.shape[2]) for _ in range(_SHUFFLES))
    shuffled = surgx.mean_cosine(weights, assigned, np.stack([cosines.mean(0)[:, order] for order in orders]))
    return {
        f"{metric}: words": words,
        f"{metric}: sentences": sentences,
        f"{metric}: mean": mean,
        f"{metric}: shuffled": shuffled.mean(),
        f"{metric}: p": (1 + np.sum(~(shuffled < mean))) / (1 + _SHUFFLES),
    }
