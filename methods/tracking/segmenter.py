"""What the tracker needs of a video segmentation model. `models/sam2/segmenter.py` is one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from surgtwin.methods.tracking.prompts import Prompt

Encoding = Any
"""A segmenter's features of one image."""
Memory = Any
"""What a segmenter remembers of one tracked object."""


class Segment(Protocol):
    """Holds a segmenter's answer for one object in one image."""

    @property
    def in_view(self) -> bool:
        """Say whether the object was found."""

    def pixels(self) -> np.ndarray:
        """Return its mask as (height, width) bool, at any scale."""


class Segmentation(NamedTuple):
    """Holds the segments of one frame, after they have competed for its pixels."""

    label_map: np.ndarray
    """(height, width): 0 for the background, or else 1 + the position of the segment."""
    token: np.ndarray
    """(segments, token_width); zero for one that is not in view."""
    score: np.ndarray
    """(segments,): the probability of being in view."""
    overlap: np.ndarray
    """(segments,): the largest IoU with another segment, before they competed."""


class Segmenter(Protocol):
    """Outlines a prompted object, and finds it again in later frames. It never decides which is which."""

    token_width: int
    patience_s: float
    """An object that has been out of view for this long is looked for only that often."""

    def encode(self, images: Iterable[np.ndarray]) -> Iterator[Encoding]:
        """Yield the encoding of each (height, width, 3) uint8 image. It may take a few images ahead."""

    def segment(self, image: Encoding, prompt: Prompt, draft: Any = None) -> Segment:
        """Return what a prompt marks. `draft` is a segment that the prompt corrects."""

    def memorise(self, image: Encoding, segment: Any, frame: int) -> Memory:
        """Return the memory of a new track, which starts from a prompted segment in frame number `frame`."""

    def follow(self, image: Encoding, memories: Sequence[Memory], frame: int) -> Sequence[Segment]:
        """Find each remembered object in a frame."""

    def remember(self, image: Encoding, memories: Sequence[Memory], segments: Sequence[Any]) -> None:
        """Add a segment of this frame to each memory."""

    def describe(self, image: Encoding) -> np.ndarray:
        """Return (rows, columns, width) features of the image's patches, by which objects are told apart."""

    def compose(self, segments: Sequence[Any], shape: tuple[int, ...]) -> Segmentation:
        """Share the pixels of a (height, width) frame out among its segments."""

    def save(self, memory: Memory) -> Mapping[str, np.ndarray]:
        """Return a memory as arrays, for a checkpoint."""

    def restore(self, saved: Mapping[str, np.ndarray]) -> Memory:
        """Return the memory that `save` gave those arrays for."""
