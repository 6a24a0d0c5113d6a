"""Follows prompted instances forwards through a video.

Instances are tracked independently and only compete for pixels in the output. Nothing depends on a later
picture or a later prompt.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surgtwin.methods.tracking.matching import DetectionMatcher
from surgtwin.methods.tracking.prompts import Detections, Prompt, PromptedImage
from surgtwin.methods.tracking.segmenter import Encoding, Memory, Segment, Segmenter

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
    """(instances, 2) float32: the point of a proposed prompt that was taken up here, or NaN."""


@dataclass
class Track:
    """Follows one instance from its last prompt on. A new prompt starts a new track."""

    memory: Memory
    seen_s: float
    """When it was last in view."""
    sought_s: float
    """When it was last looked for."""
    is_automatic: bool
    """Whether a detection started it, and not the user."""


class Tracker:
    """Decides which instances to look for in each frame, and which tracks to start and to end."""

    def __init__(
        self, segmenter: Segmenter, instances: int, state: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """`state` comes from `Tracker.state`, to carry on where that tracker stood."""
        self._segmenter, self._instances = segmenter, instances
        saved: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for name, value in (state or {}).items():
            if name != "frame":
                instance, part = name.split(".")
                saved[int(instance)][part] = value
        self._frame = int(state["frame"]) if state else 0
        self._tracks: dict[int, Track] = {}
        for n, parts in saved.items():
            (seen_s, sought_s), is_automatic = parts.pop("times").tolist(), bool(parts.pop("proposed"))
            self._tracks[n] = Track(segmenter.restore(parts), seen_s, sought_s, is_automatic)

    def state(self) -> dict[str, np.ndarray]:
        """Return all that is needed to carry on, as arrays."""
        state = {"frame": np.array(self._frame)}
        for n, track in self._tracks.items():
            times = np.array([track.seen_s, track.sought_s], float)
            parts = {
                "times": times,
                "proposed": np.array(track.is_automatic),
                **self._segmenter.save(track.memory),
            }
            state |= {f"{n}.{part}": value for part, value in parts.items()}
        return state

    def track(self, images: Sequence[PromptedImage]) -> Iterator[TrackedFrame]:
        """Yield the masks of each of the next images that is a frame. An image is encoded only if needed."""
        ahead: deque[Encoding] = deque()
        for position, image in enumerate(images):
            self._end_departed(image)
            prompts = {n: prompt for n, prompt in sorted(image.prompts.items()) if prompt}
            detected = [each for each in image.detections if each.free and each.prompts]
            sought = [n for n in sorted(self._tracks) if n not in prompts and self._is_due(n, image)]
            is_needed = prompts or sought or any(each.sure for each in detected)
            if is_needed and not ahead:
                ahead.extend(self._segmenter.encode([later.rgb for later in images[position:]]))
            encoding = ahead.popleft() if ahead else None
            found: dict[int, Segment] = {}
            accepted: dict[int, Prompt] = {}
            if is_needed:
                found |= self._follow(encoding, sought, image)
                for n, prompt in prompts.items():
                    found |= self._apply_prompt(encoding, n, prompt, image)
                for detections in detected:
                    accepted |= self._apply_detections(encoding, detections, image, found)
            if image.is_frame:
                self._frame += 1
                yield self._tracked_frame(found, accepted, image.rgb.shape[:2])

    def _end_departed(self, image: PromptedImage) -> None:
        """End the tracks that the user calls gone, and the automatic ones whose category has left."""
        left = (n for each in image.detections if not each.prompts for n in each.free & self._tracks.keys())
        gone = (n for n, prompt in image.prompts.items() if prompt is None)
        for n in [*gone, *(n for n in left if self._tracks[n].is_automatic)]:
            self._tracks.pop(n, None)

    def _is_due(self, instance: int, image: PromptedImage) -> bool:
        track, patience_s = self._tracks[instance], self._segmenter.patience_s - _JITTER_S
        lately_seen = track.sought_s - track.seen_s < patience_s
        return image.is_frame and (lately_seen or image.time_s - track.sought_s >= patience_s)

    def _follow(self, encoding: Encoding, instances: list[int], image: PromptedImage) -> dict[int, Segment]:
        if not (tracks := [self._tracks[n] for n in instances]):
            return {}
        segments = self._segmenter.follow(encoding, [track.memory for track in tracks], self._frame)
        for track, segment in zip(tracks, segments, strict=True):
            track.sought_s = image.time_s
            if segment.in_view:
                track.seen_s = image.time_s
        return dict(zip(instances, segments, strict=True))

    def _apply_prompt(
        self, encoding: Encoding, instance: int, prompt: Prompt, image: PromptedImage
    ) -> dict[int, Segment]:
        """Start a track from the user's prompt. Negative points alone correct the tracked mask."""
        draft = None
        if not prompt.stands_alone:
            if instance not in self._tracks:  # The prompter has not found it, so there is nothing to correct.
                return {}
            if not (draft := self._follow(encoding, [instance], image)[instance]).in_view:
                return {instance: draft}
        segment = self._segmenter.segment(encoding, prompt, draft)
        self._start(encoding, instance, segment, image, is_automatic=False)
        return {instance: segment}

    def _apply_detections(
        self, encoding: Encoding, detections: Detections, image: PromptedImage, found: dict[int, Segment]
    ) -> dict[int, Prompt]:
        """Start, replace and end one category's tracks, and amend `found`. Return the prompts used."""
        tracked = detections.sides.keys() & self._tracks.keys()
        in_view = {n: found[n].pixels() for n in sorted(tracked & found.keys()) if found[n].in_view}
        users = {n for n in in_view if not self._tracks[n].is_automatic}
        matcher, accepted = DetectionMatcher(image, detections, in_view, users), {}
        for prompt in matcher.unmatched_detections():
            segment = self._segmenter.segment(encoding, prompt)
            if (n := matcher.assign_instance(segment.pixels())) is not None:
                self._start(encoding, n, segment, image, is_automatic=True)
                found[n], accepted[n] = segment, prompt
        for n in matcher.tracks_to_end({n for n in tracked if self._tracks[n].is_automatic}):
            del self._tracks[n]
            found.pop(n, None)
        return accepted

    def _start(
        self, encoding: Encoding, instance: int, segment: Segment, image: PromptedImage, *, is_automatic: bool
    ) -> None:
        memory = self._segmenter.memorise(encoding, segment, self._frame - (not image.is_frame))
        self._tracks[instance] = Track(memory, image.time_s, image.time_s, is_automatic)

    def _tracked_frame(
        self, found: Mapping[int, Segment], accepted: Mapping[int, Prompt], shape: tuple[int, ...]
    ) -> TrackedFrame:
        count = self._instances
        frame = TrackedFrame(
            np.zeros((count, *shape), bool),
            np.zeros((count, self._segmenter.token_width), np.float32),
            np.zeros(count, bool),
            np.zeros(count, np.float32),
            np.zeros(count, np.float32),
            np.full((count, 2), np.nan, np.float32),
        )
        for instance, prompt in accepted.items():
            frame.proposed_at[instance] = prompt.points[0]
        if instances := list(found):
            composed = self._segmenter.compose(list(found.values()), shape)
            for label, instance in enumerate(instances, 1):
                np.equal(composed.label_map, label, out=frame.mask[instance])
            frame.token[instances] = composed.token
            frame.present[instances] = [segment.in_view for segment in found.values()]
            frame.score[instances], frame.overlap[instances] = composed.score, composed.overlap
        return frame
