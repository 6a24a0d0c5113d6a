"""What each neuron of the phase model stands for, worked out once for the study (SurgX, Eq. 1)."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from surgtwin.inputs.neurons import INHERITED, KnownNeurons
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.association import FEWEST_VIDEOS, Associations, associate
from surgtwin.methods.surgx.cues import CUES
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.methods.surgx.twin_concepts import TwinConcept, TwinFacts, twin_concepts
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId
from surgtwin.stages.base.probe import ConceptSettings, ProbeChoice, ProbeLabels
from surgtwin.stages.base.text_concepts import ENCODER_ARRAYS, TextConcepts, text_concepts
from surgtwin.stages.embeddings import Embeddings
from surgtwin.stages.phase import NEURON
from surgtwin.storage_schema.arrays import INSTANCE, TEXT, Array, Values, labels
from surgtwin.storage_schema.keys import fingerprint

LABELLED = "labelled "
"""Starts the name of a concept that is taken from a lab's labels."""
_MOST_VIDEOS = 64
"""More would hardly change an association."""


@dataclass(frozen=True)
class Concepts(Stage):
    """Gives each neuron of the phase model its concepts: those of the twin and the labels, and any texts."""

    choice: ProbeChoice
    instances: tuple[str, ...]
    twin_concepts: Sequence[TwinConcept]
    label_files: dict[str, ProbeLabels]
    """By content ID."""
    method: ExampleSelection
    text: TextConcepts | None
    inherited: KnownNeurons | None = None
    """What was known before the model was adapted. It stands wherever the probe videos find nothing."""

    name = "concepts"
    uses_gpu = True
    version = 3
    reads = ("phase",)
    settings = ConceptSettings
    per_video = False
    along = "neuron"
    arrays = (
        Array("score", ("neuron", "concept"), "float32", "Eq. 1; NaN if dead or withheld"),
        Array("assigned", ("neuron", "concept"), "bool", "Whether the neuron stands for it"),
        Array("checked", ("concept",), "bool", "Whether it is measured, or the encoder was shown to see it"),
        Array(
            "effect",
            ("neuron", "measured"),
            "float32",
            "In standard deviations, on other videos; or NaN",
        ),
        Array("associated", ("neuron", "measured"), "bool", "Whether that is high enough"),
        Array("example_time_s", ("neuron", "probe"), "float64", "Its strongest frame; NaN if silent", "s"),
        Array("example_activation", ("neuron", "probe"), "float32", "Its activation on that frame"),
        Array("cue_auc", ("neuron", "instance", "cue"), "float32", "Of its activation, on the probe videos"),
        Array("probe_name", ("probe",), "str", "The video's name when this was computed", coordinate=True),
        labels("probe", "Content ID of a probe video"),
        labels("concept", "A text; or, without texts, the same as measured"),
        labels("measured", "A concept of the twin, or of the labels"),
        labels("cue", "What holds of an instance in a frame"),
        *ENCODER_ARRAYS,
        NEURON,
        INSTANCE,
    )

    @classmethod
    def needs(cls, context: Context, video: None) -> dict[str, StepId]:
        choice = ProbeChoice.of(context)
        stages = {
            "phase": choice.probe | choice.others,
            "scene": choice.twinned,
            "embeddings": choice.probe if _uses_texts(context, choice) else (),
        }
        return {
            f"{stage}/{content}": StepId(stage, name)
            for content, name in (choice.probe | choice.others).items()
            for stage, contents in stages.items()
            if content in contents
        }

    @classmethod
    def configure(cls, context: Context, video: None) -> Self:
        settings, choice, text = context.settings.of(ConceptSettings), ProbeChoice.of(context), None
        files = {
            content: ProbeLabels.of(context, name) for content, name in (choice.probe | choice.others).items()
        }
        if _uses_texts(context, choice):
            own = [files[content] for content in choice.probe]
            text = TextConcepts(
                Embeddings.configure(context, None), text_concepts(context.study), own, settings.adapt
            )
        return cls(
            choice,
            context.settings.procedure.instances,
            concepts_of_twin(context),
            files,
            settings.method,
            text,
            None if choice.known else KnownNeurons.read(context.model_folder, choice.weights, INHERITED),
        )

    def recipe(self) -> dict[str, Any]:
        known = self.choice.known
        return (
            asdict(self.method)
            | {
                "concepts": self.text and fingerprint(self.text.texts),
                "instances": list(self.instances),
                "twin_concepts": fingerprint(list(map(str, self.twin_concepts))),
                "probe": fingerprint(list(self.choice.probe)),
                "known_neurons": known and fingerprint(known.neurons),
                "labels": fingerprint([files.digests for files in self.label_files.values()]),
                "adapt": self.text and self.text.adapts,
            }
            | ({"inherited": fingerprint(self.inherited.neurons)} if self.inherited else {})
        )

    def videos(self, inputs: Inputs) -> ProbeSet:
        """Return the probe set: the stage's inputs, grouped by probe video."""
        return ProbeSet([_video(inputs, content) for content in self.choice.probe])

    def declared(self, inputs: Inputs) -> Sequence[Array]:
        arrays = (array for array in self.arrays if self.text or array not in ENCODER_ARRAYS)
        return [array for array in arrays if self.choice.probe or "probe" not in array.dims]

    def header(self, inputs: Inputs) -> Values:
        probe, measured = self.videos(inputs), self._measured(inputs)
        known = self.choice.known
        neurons = (
            probe.videos[0]["phase"].sizes["neuron"] if probe.videos else len(known.neurons if known else ())
        )
        names = {
            "instance": self.instances,
            "concept": measured,
            "measured": measured,
            "cue": list(CUES),
        }
        names |= (
            {"probe": list(self.choice.probe), "probe_name": list(self.choice.probe.values())}
            if probe.videos
            else {}
        )
        header = {name: np.array(values, TEXT) for name, values in names.items()}
        header |= {"neuron": np.arange(neurons), "checked": np.ones(len(measured), bool)}
        return header | dict(self.text.header(probe) if self.text else {})

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        probe, found = self.videos(inputs), self.associations(inputs)
        score = self.text.scores(probe, self.method) if self.text else found.score
        values = {
            "score": score,
            "assigned": surgx.assign_concepts(score) if self.text else found.assigned,
            "effect": found.effect,
            "associated": found.assigned,
            "cue_auc": np.full((len(score), len(self.instances), len(CUES)), np.nan, np.float32),
        }
        if probe.videos:
            values["example_time_s"], values["example_activation"] = probe.peaks()
            values["cue_auc"] = probe.cue_auc(len(self.instances))
        yield Block(values)

    def associations(self, inputs: Inputs, layer: str = "activation") -> Associations:
        """Return the measured concepts of the neurons, or with `logit` those of the output neurons."""
        names, choice = self._measured(inputs), self.choice
        if choice.known:
            effect = choice.known.effect(names)
            return Associations(np.full_like(effect, np.nan), effect, np.isfinite(effect))
        videos = {content: _video(inputs, content) for content in self.label_files}
        files = {id(videos[content]): each for content, each in self.label_files.items()}

        def truth_of(video: Inputs) -> np.ndarray:
            truth = np.full((video["phase"].sizes["frame"], len(names)), np.nan, np.float32)
            if "scene" in video:
                truth[:, : len(self.twin_concepts)] = TwinFacts.of(video).holds(self.twin_concepts)
            for caption, flags in files[id(video)].read(video).items():
                truth[:, names.index(LABELLED + caption)] = flags
            return truth

        by_worth = sorted(choice.probe, key=lambda content: content not in choice.twinned)
        probe, others = (
            [videos[each] for each in part[:_MOST_VIDEOS]] for part in (by_worth, list(choice.others))
        )
        found = associate(ProbeSet(probe), others, truth_of, self.method, layer)
        if not self.inherited or layer != "activation":
            return found
        effect = np.where(np.isnan(found.effect), self.inherited.effect(names), found.effect)
        return Associations(
            found.score, effect, found.assigned | (np.isnan(found.effect) & np.isfinite(effect))
        )

    def findings(self, inputs: Inputs) -> dict[str, str]:
        if self.choice.known:
            found = {"check": "The concepts of the twin have come with the model."}
        elif self.choice.has_twin_concepts:
            found = {
                "check": (
                    f"The concepts of the twin were tested on {len(self.choice.twinned)} videos, each left "
                    "out in turn." + " Others were known before the model was adapted." * bool(self.inherited)
                )
            }
        else:
            lack = f"There are no reasons, because they need the twins of {FEWEST_VIDEOS} probe videos."
            found = {"check": lack, "notice": lack}
        return found | (self.text.findings(self.videos(inputs)) if self.text else {})

    def attributes(self) -> dict[str, str]:
        return self.text.embeddings.attributes() if self.text else {}

    def _measured(self, inputs: Inputs) -> list[str]:
        """Return the names of the twin's concepts, and then of the labels'."""
        if self.choice.known:
            labelled = [
                name for own in self.choice.known.neurons for name in own if name.startswith(LABELLED)
            ]
        else:
            labelled = [
                LABELLED + name
                for each, files in self.label_files.items()
                for name in files.read(_video(inputs, each))
            ]
        return [*map(str, self.twin_concepts), *dict.fromkeys(labelled)]


def concepts_of_twin(context: Context) -> Sequence[TwinConcept]:
    """Return the concepts that can be measured in a study's twins, for the model in use."""
    return twin_concepts(context.settings.procedure, offline=context.card.is_offline)


def _uses_texts(context: Context, choice: ProbeChoice) -> bool:
    settings = context.settings.of(ConceptSettings)
    return settings.names_texts or (settings.set == "auto" and not choice.has_twin_concepts)


def _video(inputs: Inputs, content: str) -> Inputs:
    stages = ("phase", "embeddings", "scene")
    return {stage: inputs[f"{stage}/{content}"] for stage in stages if f"{stage}/{content}" in inputs}
