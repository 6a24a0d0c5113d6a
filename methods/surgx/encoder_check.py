"""Whether an encoder sees what is in surgical frames, and the space in which it does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgtwin.methods.surgx import captions
from surgtwin.methods.surgx.adaptation import CaptionedFrames, Captions, EmbeddingSpace, held_out_cosines
from surgtwin.methods.surgx.auc import AucEstimate, estimate
from surgtwin.methods.surgx.captions import CaptionLabels

PASS_MARK = 0.6
"""The interval of the mean AUC must lie above it."""

Embed = Callable[[Sequence[str]], np.ndarray]


@dataclass(frozen=True)
class ProbeSample:
    """Holds the embeddings of some frames of one probe video, and what its labels and masks show there."""

    embedding: np.ndarray
    labelled: CaptionLabels
    tracked: CaptionLabels


class EncoderCheck:
    """Measures by AUC whether an encoder sees what is in the probe frames, and adapts it if asked."""

    def __init__(
        self, samples: Sequence[ProbeSample], embed: Embed, *, adapts: bool, is_surgical: bool
    ) -> None:
        """The twin's masks help to adapt. They are the test only if the videos have no labels."""
        self._embed, self._is_surgical = embed, is_surgical
        taught = [each.tracked | each.labelled for each in samples]
        self._has_labels = any(each.labelled for each in samples)
        self.captions = sorted(
            {caption for known in taught for caption in known if np.any(known[caption] == 1)}
        )
        self._frames = CaptionedFrames(
            np.concatenate([each.embedding for each in samples]),
            self._table(samples, taught),
            np.repeat(np.arange(len(samples)), [len(each.embedding) for each in samples]),
        )
        self._truth = self._table(samples, [s.labelled if self._has_labels else s.tracked for s in samples])

        self.space, self.is_adapted = EmbeddingSpace.unadapted(self._frames.embedding.shape[1]), False
        self.result = self.unadapted = self._auc(self.captions, range(len(self.captions)))
        # With one video there is none to leave out, so an adapted encoder could not be checked.
        if adapts and np.isfinite(self.unadapted.mean[0]) and sum(map(bool, taught)) > 1:
            self._adapt()

    def _adapt(self) -> None:
        """Adapt the encoder, and measure it again on videos left out.

        An encoder that passes as it is keeps what it knows, and stays as it is if adapting does harm.
        """
        passed = bool(self.unadapted.mean[1] > PASS_MARK)
        texts = np.array([self._embed(captions.phrasings(caption)) for caption in self.captions])
        self._texts = Captions(texts, self._embed(captions.NEUTRAL).mean(0))
        self._keeps_the_rest, self.is_adapted = passed or self._is_surgical, True
        adapted = self._auc(self.captions, range(len(self.captions)))
        self.is_adapted = not (passed and adapted.mean[0] < self.unadapted.mean[0])
        if self.is_adapted:
            self.result = adapted
            self.space = EmbeddingSpace.fit(self._frames, self._texts, keeps_the_rest=self._keeps_the_rest)

    @property
    def passes(self) -> bool:
        """Return whether the interval of the mean AUC lies above `PASS_MARK`.

        With nothing to measure against, only a surgical model passes.
        """
        return self._is_surgical if np.isnan(self.result.mean[0]) else bool(self.result.mean[1] > PASS_MARK)

    @property
    def finding(self) -> str:
        """Return the outcome in words for the user, with advice if the AUC is too low."""
        value, low, high = self.result.mean
        if np.isnan(value):
            lack = "The probe videos have no tool labels, triplet labels or masks to check the encoder with"
            return (
                f"{lack}. It is a surgical model."
                if self._is_surgical
                else f"{lack}, and it is not a surgical model."
            )
        who, where = ("adapted encoder", ", on videos left out") if self.is_adapted else ("encoder", "")
        against = "the labels" if self._has_labels else "the twin's masks"
        measured = f"The {who}'s mean AUC against {against} is {value:.2f} ({low:.2f} to {high:.2f}){where}."
        if self.passes:
            return measured
        advice = "Add" if self.is_adapted else "Adapting needs [concepts] adapt, and two"
        return (
            f"{measured} That is not surely above {PASS_MARK}. "
            f"{advice} probe videos with tool labels or masks."
        )

    def of_concepts(self, concepts: Sequence[str]) -> np.ndarray:
        """Return each concept's AUC and its interval, as (concepts, 3).

        They are NaN unless the concept says just what a label says.
        """
        columns = {
            captions.normalised_caption(caption): column for column, caption in enumerate(self.captions)
        }
        matched = {
            n: columns[normalised_caption]
            for n, text in enumerate(concepts)
            if (normalised_caption := captions.normalised_caption(text)) in columns
        }
        auc = np.full((len(concepts), 3), np.nan, np.float32)
        auc[list(matched)] = self._auc([concepts[n] for n in matched], list(matched.values())).each
        return auc

    def _auc(self, texts: Sequence[str], columns: Sequence[int]) -> AucEstimate:
        if not texts:
            return AucEstimate(np.empty((0, 3)), np.full(3, np.nan))
        if self.is_adapted:
            cosines = held_out_cosines(
                self._frames, self._texts, self._embed(texts), keeps_the_rest=self._keeps_the_rest
            )
        else:
            cosines = self._frames.embedding @ self._embed(texts).T
        return estimate(cosines, self._truth[:, list(columns)], self._frames.video)

    def _table(self, samples: Sequence[ProbeSample], known: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
        tables = [np.full((len(each.embedding), len(self.captions)), np.nan, np.float32) for each in samples]
        for table, flags in zip(tables, known, strict=True):
            for column, caption in enumerate(self.captions):
                table[:, column] = flags.get(caption, np.nan)
        return np.concatenate(tables)
