"""What each neuron of the phase model stands for, worked out once on the probe videos (SurgX, Eq. 1)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.lists import concept_set, read_concepts
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.labels.triplets import TripletLabels
from surgtwin.inputs.settings import Count, Flag, Name, Positive, StageSettings
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain, unknown
from surgtwin.methods.coordinates import Inputs, timeline_of
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.captions import CaptionLabels, from_twin
from surgtwin.methods.surgx.cues import CUES
from surgtwin.methods.surgx.encoder_check import PASS_MARK, EncoderCheck, ProbeSample
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.embeddings import Embeddings
from surgtwin.stages.phase import NEURON
from surgtwin.storage_schema.arrays import INSTANCE, TEXT, Array, Values, labels
from surgtwin.storage_schema.keys import fingerprint

_FIGURES = ("value", "low", "high")


class ConceptSettings(StageSettings):
    """Says which concepts there are, and on which frames a neuron's concepts are chosen."""

    section = "concepts"
    template = """
    # set = "auto"            # the "lexicon" of cholecystectomy, or for another procedure the "instances";
                              # or "words", "sentences", from CholecT45's classes
    # file = "concepts.txt"   # for example; your own list, in place of the set
    # adapt = true            # whether the encoder is adapted to the probe videos. It is always checked
    # phase_texts = "phases.json"   # for example; a word and a sentence for each phase, for SurgX's metrics
    # selection = "video-threshold"   # a neuron's frames; or "video-top", "global-threshold", "global-top"
    # probe = ["video01"]     # for example; where neurons are studied. Default: the training videos
    # sequence_frames = 10    # a neuron's example is this many frames,
    # sequence_step_s = 5     # this many seconds apart
    """

    set: Literal["auto", "lexicon", "words", "sentences", "instances"] = "auto"
    file: Name | None = None
    probe: tuple[Name, ...] = ()
    adapt: Flag = True
    phase_texts: Name | None = None
    selection: surgx.Selection = "video-threshold"
    sequence_frames: Annotated[Count, Field(le=1000)] = 10
    sequence_step_s: Positive = 5.0


@dataclass(frozen=True)
class ProbeLabels:
    """Holds the tool and triplet labels of one probe video, against which the encoder is checked."""

    tools: PinnedFile | None
    triplets: PinnedFile | None
    reader: LabelReader

    @classmethod
    def of(cls, context: Context, video: str) -> Self:
        """Pin whichever of a video's tool and triplet label files exist."""
        paths = context.study.tools_file(video), context.study.triplets_file(video)
        tools, triplets = (PinnedFile.at(path, context.store) if path.exists() else None for path in paths)
        return cls(tools, triplets, LabelReader.of(context.settings))

    @property
    def digests(self) -> list[Any]:
        """Return what identifies these labels in the stage's recipe."""
        tools = self.tools and [self.tools.digest, *astuple(self.reader.tool_rows)]
        return [tools, self.triplets and self.triplets.digest]

    def read(self, inputs: Inputs) -> CaptionLabels:
        """Return, by caption, whether the labels say that it holds in each frame."""
        known: CaptionLabels = {}
        frames = timeline_of(inputs["embeddings"])
        if self.triplets:
            known |= TripletLabels.read(self.triplets.fetch()).at(frames.time_s)
        if self.tools:
            labels = self.reader.read_tools(self.tools.fetch(), frames)
            in_view = labels.in_view_at(frames.number).T.astype(float)
            known |= zip(map(spoken, labels.tools), in_view, strict=True)
        return known


@dataclass(frozen=True)
class Concepts(Stage):
    """Gives each neuron of the phase model its concepts, once the encoder has passed its check."""

    embeddings: Embeddings
    concepts: tuple[str, ...]
    instances: tuple[str, ...]
    probe: dict[str, str]
    """Names by content ID."""
    label_files: tuple[ProbeLabels, ...]
    method: ExampleSelection
    adapts: bool
    _made: list[EncoderCheck] = field(default_factory=list, compare=False)

    name = "concepts"
    uses_gpu = True
    version = 2
    reads = ("phase", "embeddings")
    settings = ConceptSettings
    per_video = False
    along = "neuron"
    arrays = (
        Array(
            "score", ("neuron", "concept"), "float32", "Mean cosine to its examples; NaN if dead or withheld"
        ),
        Array("assigned", ("neuron", "concept"), "bool", "Whether the score is near the neuron's best"),
        Array("checked", ("concept",), "bool", "Whether the encoder was shown to see it"),
        Array("concept_auc", ("concept", "figure"), "float32", "Against the label that it names; or NaN"),
        Array("caption_auc", ("caption", "figure"), "float32", "Of the encoder as it is used"),
        Array("mean_auc", ("figure",), "float32", "Over the captions; this is the check"),
        Array("unadapted_auc", ("figure",), "float32", "The same before adapting"),
        Array("adapter", ("feature", "adapted_feature"), "float32", "Multiplies a centred frame embedding"),
        Array("frame_centre", ("feature",), "float32", "Is taken from a frame's embedding"),
        Array("text_centre", ("adapted_feature",), "float32", "Is taken from a text's embedding"),
        Array("example_time_s", ("neuron", "probe"), "float64", "Its strongest frame; NaN if silent", "s"),
        Array("example_activation", ("neuron", "probe"), "float32", "Its activation on that frame"),
        Array("cue_auc", ("neuron", "instance", "cue"), "float32", "Of its activation, on the probe videos"),
        Array("probe_name", ("probe",), "str", "The video's name when this was computed", coordinate=True),
        labels("probe", "Content ID of a probe video"),
        labels("concept", "A word or a sentence"),
        labels("caption", "What a label or a mask says is in a frame"),
        labels("figure", "An AUC, and the ends of its 95% interval"),
        labels("cue", "What holds of an instance in a frame"),
        NEURON,
        INSTANCE,
    )

    @classmethod
    def needs(cls, context: Context, video: None) -> dict[str, StepId]:
        return {
            f"{stage}/{content}": StepId(stage, name)
            for content, name in _probe(context).items()
            for stage in (*cls.reads, *["scene"] * context.has_prompts(name))
        }

    @classmethod
    def configure(cls, context: Context, video: None) -> Self:
        settings, probe = context.settings.of(ConceptSettings), _probe(context)
        return cls(
            Embeddings.configure(context, None),
            study_concepts(context.study),
            context.settings.procedure.instances,
            probe,
            tuple(ProbeLabels.of(context, name) for name in probe.values()),
            ExampleSelection(settings.selection, settings.sequence_frames, settings.sequence_step_s),
            settings.adapt,
        )

    def recipe(self) -> dict[str, Any]:
        return asdict(self.method) | {
            "concepts": fingerprint(self.concepts),
            "instances": list(self.instances),
            "labels": fingerprint([files.digests for files in self.label_files]),
            "adapt": self.adapts,
        }

    def videos(self, inputs: Inputs) -> ProbeSet:
        """Return the probe set: the stage's inputs, grouped by probe video."""
        stages = (*self.reads, "scene")
        return ProbeSet(
            [{s: inputs[f"{s}/{each}"] for s in stages if f"{s}/{each}" in inputs} for each in self.probe]
        )

    def header(self, inputs: Inputs) -> Values:
        probe = self.videos(inputs)
        check = self._check(probe)
        concept_auc = check.of_concepts(self.concepts)
        names = {
            "instance": self.instances,
            "concept": self.concepts,
            "caption": check.captions,
            "probe": list(self.probe),
            "probe_name": list(self.probe.values()),
            "figure": _FIGURES,
            "cue": list(CUES),
        }
        return {
            "checked": (concept_auc[:, 1] > PASS_MARK) & check.passes,
            "concept_auc": concept_auc,
            "caption_auc": check.result.each.astype(np.float32),
            "mean_auc": check.result.mean.astype(np.float32),
            "unadapted_auc": check.unadapted.mean.astype(np.float32),
            **asdict(check.space),
            "neuron": probe.videos[0]["phase"]["neuron"].to_numpy(),
        } | {name: np.array(values, TEXT) for name, values in names.items()}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        probe = self.videos(inputs)
        check, (times, peaks) = self._check(probe), probe.peaks()
        score = np.full((len(peaks), len(self.concepts)), np.nan, np.float32)
        if check.passes:
            (examples,) = probe.examples([self.method], check.space)
            score = surgx.concept_scores(
                examples, check.space.texts(self.embeddings.embed_texts(self.concepts))
            )
        yield Block(
            {
                "score": score,
                "assigned": surgx.assign_concepts(score),
                "example_time_s": times,
                "example_activation": peaks,
                "cue_auc": probe.cue_auc(len(self.instances)),
            }
        )

    def findings(self, inputs: Inputs) -> dict[str, str]:
        check = self._check(self.videos(inputs))
        withheld = {"withheld": check.finding, "notice": f"Text concepts are withheld. {check.finding}"}
        return {"check": check.finding} | ({} if check.passes else withheld)

    def _check(self, probe: ProbeSet) -> EncoderCheck:
        """Return the check of the encoder, which is made once for each job."""
        if not self._made:
            self._made.append(self._make_check(probe))
        return self._made[0]

    def _make_check(self, probe: ProbeSet) -> EncoderCheck:
        def thinned(known: CaptionLabels) -> CaptionLabels:
            return {caption: flags[rows].copy() for caption, flags in known.items()}

        rows = probe.sampled
        samples = [
            ProbeSample(
                video["embeddings"]["embedding"][rows].to_numpy(),
                thinned(files.read(video)),
                thinned(from_twin(video)),
            )
            for video, files in zip(probe.videos, self.label_files, strict=True)
        ]
        encoder = self.embeddings
        return EncoderCheck(samples, encoder.embed_texts, adapts=self.adapts, is_surgical=encoder.is_surgical)

    def attributes(self) -> dict[str, str]:
        return self.embeddings.attributes()


def study_concepts(study: StudyFolder) -> tuple[str, ...]:
    """Return a study's concepts. Another procedure gets a cholecystectomy's only if its settings ask."""
    settings, procedure = study.settings.of(ConceptSettings), study.settings.procedure
    if settings.file:
        return read_concepts(study.root / settings.file)
    is_cholecystectomy = any("gallbladder" in plain(phase) for phase in procedure.phases)
    if settings.set == "instances" or (settings.set == "auto" and not is_cholecystectomy):
        return (*map(spoken, procedure.instances), "no instrument")
    return concept_set(settings.set)


def _probe(context: Context) -> dict[str, str]:
    """Return the probe videos' names by content ID: those in the settings, or else the training videos."""
    settings, videos = context.settings, context.study.videos
    trained_on = context.card.train
    names = settings.of(ConceptSettings).probe
    if not names:
        here = {}
        for video in videos:
            with suppress(InputError, Waiting):  # An unreadable video reports that itself.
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
