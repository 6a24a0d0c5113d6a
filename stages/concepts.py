"""What each neuron of the phase model stands for, worked out once on the probe videos (SurgX, Eq. 1)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.concept_list import BUILT_IN, read_concepts
from surgtwin.inputs.text import unknown
from surgtwin.models import surgx
from surgtwin.models.windows import look_back
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Need, Stage, Waiting
from surgtwin.stages.embeddings import Embeddings
from surgtwin.stages.phase import NEURON
from surgtwin.stages.prompts import INSTANCE
from surgtwin.storage_schema.arrays import TEXT, Array, Values, labels
from surgtwin.storage_schema.keys import fingerprint

CAUTION = "The encoder has not been checked on surgical frames, so these concepts may be noise."


@dataclass(frozen=True)
class Concepts(Stage):
    embeddings: Embeddings
    concepts: tuple[str, ...]
    instances: tuple[str, ...]
    probe: dict[str, str]
    """Names by content ID."""
    sequence_frames: int
    sequence_step_s: float

    name = "concepts"
    version = 1
    reads = ("phase", "embeddings")
    per_video = False
    along = "neuron"
    arrays = (
        Array("score", ("neuron", "concept"), "float32", "Mean cosine to the example frames; NaN if dead"),
        Array("assigned", ("neuron", "concept"), "bool", "Whether the score is near the neuron's best"),
        Array("example_time_s", ("neuron", "probe"), "float64", "Its strongest frame; NaN if silent", "s"),
        Array("example_activation", ("neuron", "probe"), "float32", "Its activation on that frame"),
        Array("correlation", ("neuron", "instance"), "float32", "Of its activation with being in view"),
        Array("probe_name", ("probe",), "str", "The video's name when this was computed", coordinate=True),
        labels("probe", "Content ID of a probe video"),
        labels("concept", "A word or a sentence"),
        NEURON,
        INSTANCE,
    )

    @classmethod
    def needs(cls, context: Context, video: None) -> dict[str, Need]:
        return {
            f"{stage}/{content}": Need(stage, name)
            for content, name in _probe(context).items()
            for stage in (*cls.reads, *["masks"] * context.has_prompts(name))
        }

    @classmethod
    def configure(cls, context: Context, video: None) -> Self:
        settings = context.settings.concepts
        concepts = read_concepts(context.study.root / settings.file if settings.file else BUILT_IN)
        embeddings = Embeddings.configure(context, None)
        instances = context.settings.procedure.instances
        return cls(
            embeddings,
            concepts,
            instances,
            _probe(context),
            settings.sequence_frames,
            settings.sequence_step_s,
        )

    def recipe(self) -> dict[str, Any]:
        return {
            "concepts": fingerprint(self.concepts),
            "instances": list(self.instances),
            "sequence_frames": self.sequence_frames,
            "sequence_step_s": self.sequence_step_s,
        }

    def header(self, inputs: Inputs) -> Values:
        first = next(iter(self.probe))
        return {
            "neuron": inputs[f"phase/{first}"]["neuron"].to_numpy(),
            "instance": np.array(self.instances, TEXT),
            "concept": np.array(self.concepts, TEXT),
            "probe": np.array(list(self.probe), TEXT),
            "probe_name": np.array(list(self.probe.values()), TEXT),
        }

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        # One video is in memory at a time; only sums are kept.
        embedding_sum: Any = 0.0
        examples: Any = 0.0
        correlation = _Correlation()
        peak_times, peaks = [], []
        for content in self.probe:
            phase, embeddings = (inputs[f"{stage}/{content}"] for stage in self.reads)
            time_s, activation = phase["time_s"].to_numpy(), phase["activation"].to_numpy()
            sequences = look_back(time_s, np.arange(len(time_s)), self.sequence_frames, self.sequence_step_s)
            weights = surgx.example_weights(surgx.select_frames(activation), *sequences)
            embedding_sum += weights.T @ embeddings["embedding"].to_numpy()
            examples += weights.sum(0)
            if (masks := inputs.get(f"masks/{content}")) is not None:
                correlation.add(activation, masks["present"].to_numpy())
            peaks.append(activation.max(0))
            peak_times.append(np.where(peaks[-1] > 0, time_s[activation.argmax(0)], np.nan))

        score = surgx.concept_scores(
            embedding_sum, examples, self.embeddings.encoder.embed_texts(self.concepts)
        )
        yield Block(
            {
                "score": score,
                "assigned": surgx.assign_concepts(score),
                "example_time_s": np.stack(peak_times, axis=1),
                "example_activation": np.stack(peaks, axis=1),
                "correlation": correlation.result((len(score), len(self.instances))),
            }
        )

    def attributes(self) -> dict[str, str]:
        return self.embeddings.attributes() | {"caution": CAUTION}

    def provenance(self) -> dict[str, str]:
        return self.embeddings.provenance()


class _Correlation:
    """Pearson's r between the columns of two tables that arrive a few rows at a time; 0 for a constant."""

    def __init__(self) -> None:
        self._sums: list[Any] = [0.0] * 6

    def add(self, first: np.ndarray, second: np.ndarray) -> None:
        a, b = first.astype(float), second.astype(float)
        terms = (len(a), a.sum(0), b.sum(0), (a**2).sum(0), (b**2).sum(0), a.T @ b)
        self._sums = [total + term for total, term in zip(self._sums, terms, strict=True)]

    def result(self, shape: tuple[int, int]) -> np.ndarray:
        if not self._sums[0]:
            return np.full(shape, np.nan, np.float32)
        _, a, b, aa, bb, ab = (total / self._sums[0] for total in self._sums)
        spread = np.sqrt(np.outer(aa - a**2, bb - b**2).clip(0))
        return ((ab - np.outer(a, b)) / np.where(spread > 1e-6, spread, np.inf)).astype(np.float32)


def _probe(context: Context) -> dict[str, str]:
    """The probe videos' names by content ID: those in the settings, or else the model's training videos."""
    settings, videos = context.settings, context.study.videos
    trained_on = context.card.train
    names = settings.concepts.probe
    if not names:
        here = {}
        for video in videos:
            with suppress(InputError):  # An unreadable video reports that itself.
                here[context.content(video)] = video
        # By content, so that a renamed video is still found; by name, so that an edited one is.
        names = tuple(here.get(content, name) for name, content in trained_on.items())
        if here.keys().isdisjoint(trained_on.values()):  # Equal names mean nothing in another study.
            names = settings.split.train
    if not names:
        raise Waiting(
            "The model was trained on other videos. List those to study its neurons on in [concepts] probe."
        )
    if absent := [name for name in names if name not in videos]:
        raise Waiting(
            f"{unknown('video', absent[0], videos)} It is in the probe set: "
            "add it, or list the videos to study neurons on in [concepts] probe."
        )
    return dict(sorted((context.content(name), name) for name in names))
