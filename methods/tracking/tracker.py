"""Follows prompted instances forwards through a video, as SAM 2 was published.

Instances are tracked independently and only compete for pixels in the output. Nothing depends on a later
picture or a later prompt. `identity.py` builds the default tracker on this one.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, repeat, tee
from typing import NamedTuple

import numpy as np

from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.methods.tracking.segmenter import Encoding, Memory, Segment, Segmenter
from surgtwin.methods.tracking.state import State, grouped, nested

_JITTER_S = 0.1


class TrackedFrame(NamedTuple):
    """Holds every instance's mask and token in one frame."""

    mask: np.ndarray
    """(instances, height, width) bool, never overlapping."""
    token: np.ndarray
    """(instances, token_width) float32; zero where absent."""
    present: np.ndarray
    """(instances,) bool."""
    score: np.ndarray
    """(instances,) float32: the probability of being in view; zero where not looked for."""
    overlap: np.ndarray
    """(instances,) float32: its largest IoU with another instance, before they competed for pixels."""
    proposed_at: np.ndarray
    """(instances, 2) float32: the point of a detection that started a track here, or NaN."""
    unnamed: np.ndarray
    """(height, width) bool: the instruments that are no instance."""


@dataclass
class Track:
    """Remembers one instance from the user's last prompt on. A new prompt starts a new track."""

    memory: Memory
    seen_s: float
    """When it was last in view."""
    sought_s: float
    """When it was last looked for."""


class Tracker:
    """Looks for each prompted instance in each frame, and believes whatever the segmenter finds."""

    def __init__(self, segmenter: Segmenter, instances: int, state: State | None = None) -> None:
        """`state` comes from `Tracker.state`, to carry on where that tracker stood."""
        self._segmenter, self._instances = segmenter, instances
        self._frame = int(state["frame"]) if state else 0
        self._tracks = {
            n: Track(segmenter.restore(parts), *parts["times"].tolist())
            for n, parts in grouped(state or {}, "track").items()
        }

    def state(self) -> dict[str, np.ndarray]:
        """Return all that is needed to carry on, as arrays."""
        tracks = {
            n: {
                "times": np.array([track.seen_s, track.sought_s], float),
                **self._segmenter.save(track.memory),
            }
            for n, track in self._tracks.items()
        }
        return {"frame": np.array(self._frame)} | nested("track", tracks)

    def track(self, images: Iterable[PromptedImage]) -> Iterator[TrackedFrame]:
        """Yield the masks of each of the next images that is a frame. After each, `state` is that frame's."""
        for image, encoding in self._encoded(images):
            for instance in (n for n, prompt in image.prompts.items() if prompt is None):
                self._end(instance)
            frame = self._step(encoding, image)
            if image.is_frame:
                self._frame += 1
                yield frame

    def _encoded(self, images: Iterable[PromptedImage]) -> Iterator[tuple[PromptedImage, Encoding | None]]:
        """Yield each image with its encoding; or with None, if the prompts show that nothing can be in it."""
        prompted = dict.fromkeys(self._tracks, True)

        def is_needed(image: PromptedImage) -> bool:
            prompted.update({n: prompt is not None for n, prompt in image.prompts.items()})
            return any(prompted.values()) if image.is_frame else any(image.prompts.values())

        for needed, run in groupby(images, is_needed):
            yield from self._with_encodings(run, needed)

    def _with_encodings(
        self, images: Iterable[PromptedImage], needed: bool
    ) -> Iterator[tuple[PromptedImage, Encoding | None]]:
        if not needed:
            return zip(images, repeat(None))
        now, ahead = tee(images)
        return zip(now, self._segmenter.encode(image.rgb for image in ahead), strict=True)

    def _end(self, instance: int) -> None:
        self._tracks.pop(instance, None)

    def _step(self, encoding: Encoding | None, image: PromptedImage) -> TrackedFrame:
        due = [n for n, track in sorted(self._tracks.items()) if self._is_due(track, image)]
        followed = self._follow(encoding, [n for n in due if n not in image.prompts], image)
        self._remember(encoding, followed, image)
        return self._tracked_frame(followed | self._apply_prompts(encoding, image), image)

    def _is_due(self, track: Track, image: PromptedImage) -> bool:
        patience_s = self._segmenter.patience_s - _JITTER_S
        lately_seen = track.sought_s - track.seen_s < patience_s
        return image.is_frame and (lately_seen or image.time_s - track.sought_s >= patience_s)

    def _follow(self, encoding: Encoding, instances: list[int], image: PromptedImage) -> dict[int, Segment]:
        if not (tracks := [self._tracks[n] for n in instances]):
            return {}
        for track in tracks:
            track.sought_s = image.time_s
        segments = self._segmenter.follow(encoding, [track.memory for track in tracks], self._frame)
        return dict(zip(instances, segments, strict=True))

    def _remember(self, encoding: Encoding, segments: Mapping[int, Segment], image: PromptedImage) -> None:
        if segments:
            self._segmenter.remember(
                encoding, [self._tracks[n].memory for n in segments], [*segments.values()]
            )
        for instance in (n for n, segment in segments.items() if segment.in_view):
            self._tracks[instance].seen_s = image.time_s

    def _apply_prompts(self, encoding: Encoding, image: PromptedImage) -> dict[int, Segment]:
        """Start a track from each of the user's prompts, and return their segments."""
        segments = {}
        for instance, prompt in sorted(image.prompts.items()):
            if prompt and (segment := self._segment(encoding, instance, prompt, image)):
                memory = self._segmenter.memorise(encoding, segment, self._frame - (not image.is_frame))
                self._tracks[instance], segments[instance] = (
                    Track(memory, image.time_s, image.time_s),
                    segment,
                )
        return segments

    def _segment(
        self, encoding: Encoding, instance: int, prompt: Prompt, image: PromptedImage
    ) -> Segment | None:
        """Return what a prompt marks. Negative points alone correct the tracked mask, if there is one."""
        if prompt.stands_alone:
            return self._segmenter.segment(encoding, prompt)
        draft = self._follow(encoding, [instance], image)[instance] if instance in self._tracks else None
        return self._segmenter.segment(encoding, prompt, draft) if draft and draft.in_view else None

    def _tracked_frame(self, segments: Mapping[int, Segment], image: PromptedImage) -> TrackedFrame:
        count, shape = self._instances, image.rgb.shape[:2]
        frame = TrackedFrame(
            np.zeros((count, *shape), bool),
            np.zeros((count, self._segmenter.token_width), np.float32),
            np.zeros(count, bool),
            np.zeros(count, np.float32),
            np.zeros(count, np.float32),
            np.full((count, 2), np.nan, np.float32),
            np.zeros(shape, bool),
        )
        if instances := list(segments):
            composed = self._segmenter.compose(list(segments.values()), shape)
            for label, instance in enumerate(instances, 1):
                np.equal(composed.label_map, label, out=frame.mask[instance])
            frame.token[instances] = composed.token
            frame.present[instances] = [segment.in_view for segment in segments.values()]
            frame.score[instances], frame.overlap[instances] = composed.score, composed.overlap
        return frame
