"""The videos on which a model's neurons are studied, their labels, and the settings for that."""

from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.labels.triplets import TripletLabels
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.inputs.settings import Count, Flag, Name, Positive, StageSettings
from surgtwin.inputs.text import unknown
from surgtwin.methods.coordinates import Inputs, timeline_of
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.association import FEWEST_VIDEOS
from surgtwin.methods.surgx.captions import CaptionLabels
from surgtwin.methods.surgx.probe import ExampleSelection
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.pinned_file import PinnedFile


class ConceptSettings(StageSettings):
    """Says which concepts there are, and on which frames a neuron's concepts are chosen."""

    section = "concepts"
    template = """
    # set = "auto"            # those of the "twin", if the probe videos have one. Or texts: the "lexicon"
                              # of cholecystectomy, the "instances", or CholecT45's "words" or "sentences"
    # file = "concepts.txt"   # for example; your own list of texts, in place of the set
    # adapt = true            # whether the encoder is adapted to the probe videos. It is always checked
    # phase_texts = "phases.json"   # for example; a word and a sentence for each phase, for SurgX's metrics
    # sentence_encoder = "sentence-transformers/all-mpnet-base-v2"   # scores those metrics a second time
    # selection = "video-threshold"   # a neuron's frames; or "video-top", "global-threshold", "global-top"
    # probe = ["video01"]     # for example; where neurons are studied. Default: the training videos
    # sequence_frames = 10    # a neuron's example is this many frames,
    # sequence_step_s = 5     # this many seconds apart
    """

    set: Literal["auto", "twin", "lexicon", "words", "sentences", "instances"] = "auto"
    file: Name | None = None
    probe: tuple[Name, ...] = ()
    adapt: Flag = True
    phase_texts: Name | None = None
    selection: surgx.Selection = "video-threshold"
    sequence_frames: Annotated[Count, Field(le=1000)] = 10
    sequence_step_s: Positive = 5.0
    sentence_encoder: Name = "sentence-transformers/all-mpnet-base-v2"

    @property
    def names_texts(self) -> bool:
        """Say whether text concepts are asked for by name."""
        return bool(self.file) or self.set not in ("auto", "twin")

    @property
    def method(self) -> ExampleSelection:
        """Return how a neuron's examples are chosen."""
        return ExampleSelection(self.selection, self.sequence_frames, self.sequence_step_s)


@dataclass(frozen=True)
class ProbeLabels:
    """Holds the tool and triplet labels of one video. They are concepts, and check the encoder."""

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
        frames = timeline_of(next(iter(inputs.values())))
        if self.triplets:
            known |= TripletLabels.read(self.triplets.fetch()).at(frames.time_s)
        if self.tools:
            labels = self.reader.read_tools(self.tools.fetch(), frames)
            in_view = labels.in_view_at(frames.number).T.astype(float)
            known |= zip(map(spoken, labels.tools), in_view, strict=True)
        return known


@dataclass(frozen=True)
class ProbeChoice:
    """Says where a study's knowledge of its model's neurons comes from. Videos are names by content ID."""

    probe: dict[str, str]
    others: dict[str, str]
    """The validation videos with a twin, which only test associations."""
    twinned: set[str]
    """The content IDs of the videos of both kinds that have a twin."""
    known: KnownNeurons | None
    """What has come with the model, if it is used in place of the videos."""
    is_the_models: bool
    """Whether what these videos show belongs with the model."""
    weights: str

    @classmethod
    def of(cls, context: Context) -> Self:
        """Choose the videos in the settings; or the training videos; or else what the model has brought."""
        settings, card, here = context.settings.of(ConceptSettings), context.card, {}
        for video in context.study.videos:
            with suppress(InputError, Waiting):  # An unreadable video reports that itself.
                here[context.content(video)] = video
        # By content, so that a renamed video is still found; by name, so that an edited one is.
        trained_on = [here.get(content, name) for name, content in card.train.items()]
        is_home = not here.keys().isdisjoint(card.train.values())  # Equal names mean nothing elsewhere.
        names = settings.probe or (trained_on if is_home else context.settings.split.train)
        absent = [name for name in names if name not in context.study]
        probe = dict(sorted((context.content(name), name) for name in names if name not in absent))
        others = {
            each: here[each] for each in sorted(card.val.values()) if each in here and each not in probe
        }
        twinned = {content for content, name in (probe | others).items() if context.has_prompts(name)}
        can_measure = len(twinned) >= FEWEST_VIDEOS and bool(twinned & probe.keys())

        known = None
        if not (settings.probe and can_measure) and (absent or not is_home or not can_measure):
            known = KnownNeurons.read(context.model_folder, card.weights)
        if known and not settings.probe and not settings.names_texts:
            return cls({}, {}, set(), known, False, card.weights)
        if not names:
            raise Waiting(
                "The model was trained on other videos. List those to study its neurons on in [concepts] "
                "probe."
            )
        if absent:
            raise Waiting(
                f"{unknown('video', absent[0], context.study.videos)} It is in the probe set: "
                "add it, or list the videos to study neurons on in [concepts] probe."
            )
        others = {content: name for content, name in others.items() if content in twinned}
        return cls(
            probe,
            others,
            twinned,
            known,
            can_measure and not known and (is_home or bool(settings.probe)),
            card.weights,
        )

    @property
    def has_twin_concepts(self) -> bool:
        """Say whether neurons can be given concepts of the twin."""
        return bool(self.known or (len(self.twinned) >= FEWEST_VIDEOS and self.twinned & self.probe.keys()))
