"""SAM 2 as the tracker's segmenter."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from surgtwin.methods.tracking.prompts import Prompt
from surgtwin.methods.tracking.segmenter import Segmentation
from surgtwin.models.runtime.device import to_numpy
from surgtwin.models.sam2.encoder import ImageFeatures
from surgtwin.models.sam2.memory import TrackMemory
from surgtwin.models.sam2.network import Sam2, SegmentBatch

_PATCHES = 32


class Sam2Segment(NamedTuple):
    """Holds one object's mask logits, token and score, which stay on the device."""

    tensors: SegmentBatch
    in_view: bool

    def pixels(self) -> np.ndarray:
        """Return the mask at the decoder's size."""
        return to_numpy(self.tensors.logits[0] > 0)


class Sam2Segmenter:
    """Implements `Segmenter` with SAM 2's encoder, decoder and memory."""

    def __init__(self, network: Sam2) -> None:
        self._network = network
        self.token_width, self.patience_s = network.token_width, network.profile.patience_s

    def encode(self, images: Iterable[np.ndarray]) -> Iterator[ImageFeatures]:
        """Yield each image's features, while the next are being encoded."""
        return self._network.encode(images)

    def segment(self, image: ImageFeatures, prompt: Prompt, draft: Sam2Segment | None = None) -> Sam2Segment:
        """Decode a prompt without memory, which would outvote a negative point."""
        tensors = self._network.segment(image, prompt, draft and draft.tensors)
        return Sam2Segment(tensors, bool(tensors.scores > 0))

    def memorise(self, image: ImageFeatures, segment: Sam2Segment, frame: int) -> TrackMemory:
        """Encode a prompted mask as a track's first memory."""
        (memory,), (pointer,) = self._network.memorise(image, segment.tensors, prompted=True)
        return TrackMemory(frame, [memory], [pointer])

    def follow(self, image: ImageFeatures, memories: Sequence[TrackMemory], frame: int) -> list[Sam2Segment]:
        """Decode all tracks in one batch, each in the light of its own memory."""
        segments = self._network.follow(image, memories, frame)
        return list(map(Sam2Segment, segments.apart(), (segments.scores > 0).tolist()))

    @torch.inference_mode()
    def remember(
        self, image: ImageFeatures, memories: Sequence[TrackMemory], segments: Sequence[Sam2Segment]
    ) -> None:
        """Encode the segments in one batch, and add each to its track's memory."""
        profile = self._network.profile
        if kept := [n for n, each in enumerate(segments) if each.in_view or profile.remembers_absence]:
            encoded = self._network.memorise(image, _joined([segments[n] for n in kept]), prompted=False)
            for n, new, pointer in zip(kept, *encoded, strict=True):
                memories[n].remember(new, pointer, len(profile.pooling))

    def describe(self, image: ImageFeatures) -> np.ndarray:
        """Return the encoder's coarsest features, on the same grid for every profile."""
        return to_numpy(F.adaptive_avg_pool2d(image.coarse.float(), _PATCHES)[0].permute(1, 2, 0))

    @torch.inference_mode()
    def compose(self, segments: Sequence[Sam2Segment], shape: tuple[int, ...]) -> Segmentation:
        """Give each pixel to the segment with the largest logit there, if that is above zero."""
        logits, tokens, scores = _joined(segments)
        # The background is one more layer, at zero. Only a byte for each pixel leaves the device.
        layers = F.pad(logits, (0, 0, 0, 0, 1, 0))[None].contiguous(memory_format=torch.channels_last)
        label_map = F.interpolate(layers, shape, mode="bilinear")[0].max(0).indices.to(torch.uint8)
        tokens = tokens.where(scores[:, None] > 0, 0)
        return Segmentation(*map(to_numpy, (label_map, tokens, scores.sigmoid(), _overlap(logits > 0))))

    def save(self, memory: TrackMemory) -> dict[str, np.ndarray]:
        """Return a track's memory as arrays."""
        return memory.save()

    def restore(self, saved: Mapping[str, np.ndarray]) -> TrackMemory:
        """Put a saved memory back on the device."""
        return TrackMemory.restore(saved, self._network.placement.device)


def _joined(segments: Sequence[Sam2Segment]) -> SegmentBatch:
    return SegmentBatch(*map(torch.cat, zip(*(segment.tensors for segment in segments), strict=True)))


def _overlap(masks: torch.Tensor) -> torch.Tensor:
    flat = masks.flatten(1).float()
    shared = flat @ flat.T
    union = shared.diag() + shared.diag()[:, None] - shared
    return (shared / union.clamp(min=1)).fill_diagonal_(0).amax(1)
