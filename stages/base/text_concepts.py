"""SurgX's own concepts: texts, which a vision-language model compares with a neuron's examples."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Protocol

import numpy as np

from surgtwin.inputs.concepts.lists import concept_set, read_concepts
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.captions import CaptionLabels, from_twin
from surgtwin.methods.surgx.encoder_check import PASS_MARK, EncoderCheck, ProbeSample
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.stages.base.probe import ConceptSettings, ProbeLabels
from surgtwin.storage_schema.arrays import TEXT, Array, Values, labels


class TextEncoder(Protocol):
    """Embeds texts in the space of the frames' embeddings, as the `embeddings` stage does."""

    @property
    def is_surgical(self) -> bool:
        """Say whether it has learnt from surgery."""

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, width) unit vectors."""

    def attributes(self) -> dict[str, str]:
        """Return the attributes with which a result names it."""


ENCODER_ARRAYS = (
    Array("concept_auc", ("concept", "figure"), "float32", "Against the label that it names; or NaN"),
    Array("caption_auc", ("caption", "figure"), "float32", "Of the encoder as it is used"),
    Array("mean_auc", ("figure",), "float32", "Over the captions; this is the check"),
    Array("unadapted_auc", ("figure",), "float32", "The same before adapting"),
    Array("adapter", ("feature", "adapted_feature"), "float32", "Multiplies a centred frame embedding"),
    Array("frame_centre", ("feature",), "float32", "Is taken from a frame's embedding"),
    Array("text_centre", ("adapted_feature",), "float32", "Is taken from a text's embedding"),
    labels("caption", "What a label or a mask says is in a frame"),
    labels("figure", "An AUC, and the ends of its 95% interval"),
)


@dataclass(frozen=True)
class TextConcepts:
    """Scores a list of texts for each neuron, once the encoder has passed its check."""

    embeddings: TextEncoder
    texts: tuple[str, ...]
    label_files: Sequence[ProbeLabels]
    adapts: bool
    _made: list[EncoderCheck] = field(default_factory=list, compare=False)

    def header(self, probe: ProbeSet) -> Values:
        """Return the texts, which of them are checked, and the `ENCODER_ARRAYS`."""
        check = self._check(probe)
        concept_auc = check.of_concepts(self.texts)
        names = {"concept": self.texts, "caption": check.captions, "figure": ("value", "low", "high")}
        return {
            "checked": (concept_auc[:, 1] > PASS_MARK) & check.passes,
            "concept_auc": concept_auc,
            "caption_auc": check.result.each.astype(np.float32),
            "mean_auc": check.result.mean.astype(np.float32),
            "unadapted_auc": check.unadapted.mean.astype(np.float32),
            **asdict(check.space),
        } | {name: np.array(values, TEXT) for name, values in names.items()}

    def scores(self, probe: ProbeSet, method: ExampleSelection) -> np.ndarray:
        """Return Eq. 1 as (neurons, texts). It is NaN if the encoder has failed its check."""
        if not (check := self._check(probe)).passes:
            return np.full((probe.videos[0]["phase"].sizes["neuron"], len(self.texts)), np.nan, np.float32)
        (examples,) = probe.examples([method], check.space)
        return surgx.concept_scores(examples, check.space.texts(self.embeddings.embed_texts(self.texts)))

    def findings(self, probe: ProbeSet) -> dict[str, str]:
        """Return what the encoder's check has found, as attributes."""
        check = self._check(probe)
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


def text_concepts(study: StudyFolder) -> tuple[str, ...]:
    """Return a study's texts. Another procedure gets a cholecystectomy's only if its settings ask."""
    settings = study.settings.of(ConceptSettings)
    if settings.file:
        return read_concepts(study.root / settings.file)
    if (name := text_set(study)) == "instances":
        return (*map(spoken, study.settings.procedure.instances), "no instrument")
    return concept_set(name)


def text_set(study: StudyFolder) -> str:
    """Return the name of the set of texts that a study asks for, or else that suits its procedure."""
    if (name := study.settings.of(ConceptSettings).set) not in ("auto", "twin"):
        return name
    return (
        "lexicon"
        if any("gallbladder" in plain(phase) for phase in study.settings.procedure.phases)
        else "instances"
    )
