"""Adapts a frozen vision-language encoder with one linear map, and checks it on videos left out.

A ridge regression reads each label off the frame's embedding. The frame is then put where its likeness to
each label's captions is that reading. Other texts follow as far as they resemble those captions.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from surgtwin.methods.surgx.auc import FEWEST

_RIDGE = 0.3
"""Relative to the mean variance of a feature."""
_TEXT_RIDGE = 0.02
_FOLDS = 5


class CaptionedFrames(NamedTuple):
    """Holds the embeddings and labels of several videos' frames, each video's together and in order."""

    embedding: np.ndarray
    """(frames, width) unit vectors."""
    label: np.ndarray
    """(frames, labels): 1, 0, or NaN where it is not known."""
    video: np.ndarray


class Captions(NamedTuple):
    """Holds the text embeddings of the labels' captions."""

    embedding: np.ndarray
    """(labels, phrasings, width). The first phrasing is the one that is checked."""
    neutral: np.ndarray
    """(width,): the mean of texts that fit every frame."""


@dataclass(frozen=True)
class EmbeddingSpace:
    """Maps the embeddings of frames and of texts into the space where they are compared."""

    frame_centre: np.ndarray
    text_centre: np.ndarray
    adapter: np.ndarray

    @classmethod
    def unadapted(cls, width: int) -> Self:
        """Return the encoder's own space, which only scales embeddings to unit length."""
        return cls(np.zeros(width, np.float32), np.zeros(width, np.float32), np.eye(width, dtype=np.float32))

    @classmethod
    def fit(cls, frames: CaptionedFrames, captions: Captions, *, keeps_the_rest: bool) -> Self:
        """Fit the linear map that brings frames near the captions of their labels.

        With `keeps_the_rest`, what the encoder sees beyond the captions stays. Otherwise it counts as noise.
        """
        centre = frames.embedding.mean(0)
        x = (frames.embedding - centre).astype(float)
        gram = x.T @ x
        ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-9
        reading = np.linalg.solve(gram + ridge * np.eye(len(gram)), x.T @ _standardised(frames.label))

        texts = _unit(captions.embedding - captions.neutral).reshape(-1, len(gram))
        wanted = np.repeat(reading, captions.embedding.shape[1], axis=1)
        placing = np.linalg.solve(texts @ texts.T + _TEXT_RIDGE * np.eye(len(texts)), texts)
        adapter = wanted @ placing
        if keeps_the_rest:
            adapter = np.eye(len(gram)) + (x @ texts.T).std() * adapter - texts.T @ placing
        return cls(centre, captions.neutral, adapter.astype(np.float32))

    def frames(self, embedding: np.ndarray) -> np.ndarray:
        """Return (frames, width) image embeddings as unit vectors in this space."""
        return _unit((embedding - self.frame_centre) @ self.adapter)

    def texts(self, embedding: np.ndarray) -> np.ndarray:
        """Return (texts, width) text embeddings as unit vectors in this space."""
        return _unit(embedding - self.text_centre)


def held_out_cosines(
    frames: CaptionedFrames, captions: Captions, texts: np.ndarray, *, keeps_the_rest: bool
) -> np.ndarray:
    """Return (frames, texts) cosines, with each frame in a space that was fitted without its video."""
    fold = np.unique(frames.video, return_inverse=True)[1] % _FOLDS
    cosines = np.empty((len(fold), len(texts)), np.float32)
    for left_out in np.unique(fold):
        others = CaptionedFrames(*(part[fold != left_out] for part in frames))
        space = EmbeddingSpace.fit(others, captions, keeps_the_rest=keeps_the_rest)
        cosines[fold == left_out] = space.frames(frames.embedding[fold == left_out]) @ space.texts(texts).T
    return cosines


def _standardised(label: np.ndarray) -> np.ndarray:
    """Scale each label to mean 0 and variance 1.

    What is unknown becomes the mean, and so does all of a label that is too rare to learn.
    """
    with_it, without = (label == 1).sum(0), (label == 0).sum(0)
    share = np.where(np.minimum(with_it, without) >= FEWEST, with_it / (with_it + without).clip(1), np.nan)
    return np.nan_to_num((label - share) / np.sqrt(share * (1 - share)))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
