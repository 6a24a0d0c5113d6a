"""Follows prompted instances forwards through a video.

Instances are tracked independently and only compete for pixels in the output. Nothing depends on a later
picture or a later prompt.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from surgtwin.models.device import to_numpy
from surgtwin.models.sam2.encoder import Features
from surgtwin.models.sam2.memory import Track
from surgtwin.models.sam2.network import Sam2, Segments
from surgtwin.models.sam2.prompt import Moment, Prompt, Proposal
from surgtwin.models.sam2.proposals import Verdict

_JITTER_S = 0.1


class Scene(NamedTuple):
    mask: np.ndarray
    """(instances, height, width) bool, never overlapping."""
    token: np.ndarray
    """(instances, 256) float32; zero where absent."""
    present: np.ndarray
    """(instances,) bool."""
    score: np.ndarray
    """(instances,) float32: the probability of being in view; zero where not looked for."""
    overlap: np.ndarray
    """(instances,) float32: its largest IoU with another instance, before they competed for pixels."""
    proposed_at: np.ndarray
    """(instances, 2) float32: the point of a proposed prompt that was taken up here, or NaN."""


class Tracker:
    def __init__(self, network: Sam2, instances: int, state: Mapping[str, np.ndarray] | None = None) -> None:
        """`state` comes from `Tracker.state`, to carry on where that tracker stood."""
        self._network = network
        self._instances = instances
        saved: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for name, value in (state or {}).items():
            if name != "frame":
                instance, part = name.split(".")
                saved[int(instance)][part] = value
        self._frame = int(state["frame"]) if state else 0
        self._tracks = {n: Track.restore(parts, network.placement.device) for n, parts in saved.items()}

    def state(self) -> dict[str, np.ndarray]:
        return {"frame": np.array(self._frame)} | {
            f"{instance}.{part}": value
            for instance, track in self._tracks.items()
            for part, value in track.save().items()
        }

    @torch.inference_mode()
    def track(self, moments: Sequence[Moment]) -> Iterator[Scene]:
        """A scene for each of the next moments that is a frame. A picture is encoded only if it is needed."""
        ahead: deque[Features] = deque()
        for position, moment in enumerate(moments):
            for gone in (n for n, prompt in moment.prompts.items() if prompt is None):
                self._tracks.pop(gone, None)
            prompts = {n: prompt for n, prompt in sorted(moment.prompts.items()) if prompt}
            proposals = [each for each in moment.proposals if self._still_matters(each)]
            sought = [n for n in sorted(self._tracks) if n not in prompts and self._is_due(n, moment)]
            is_needed = prompts or sought or any(each.sure for each in proposals)
            if is_needed and not ahead:
                ahead.extend(self._network.encode([later.rgb for later in moments[position:]]))
            found: dict[int, Segments] = {}
            taken_up: dict[int, Prompt] = {}
            if (features := ahead.popleft() if ahead else None) and is_needed:
                if sought:
                    found |= zip(sought, self._follow(features, sought, moment).apart(), strict=True)
                for n, prompt in prompts.items():
                    found |= self._obey(features, n, prompt, moment)
                for proposal in proposals:
                    taken_up |= self._consider(features, proposal, moment, found)
            if moment.is_frame:
                self._frame += 1
                yield self._scene(found, taken_up, moment.rgb.shape[:2])

    def _still_matters(self, proposal: Proposal) -> bool:
        """Ends the proposed tracks of a category that has left, before any time is spent on them."""
        for n in proposal.free & self._tracks.keys():
            if self._tracks[n].proposed and not proposal.prompts:
                del self._tracks[n]
        return bool(proposal.free and proposal.prompts)

    def _is_due(self, instance: int, moment: Moment) -> bool:
        track, patience_s = self._tracks[instance], self._network.profile.patience_s
        lately_seen = track.sought_s - track.seen_s < patience_s - _JITTER_S
        return moment.is_frame and (lately_seen or moment.time_s - track.sought_s >= patience_s - _JITTER_S)

    def _follow(self, features: Features, instances: list[int], moment: Moment) -> Segments:
        network, tracks = self._network, [self._tracks[n] for n in instances]
        segments = network.decode(features, network.recall(features, tracks, self._frame))
        memories, pointers = network.memorise(features, segments, prompted=False)
        in_view = (segments.scores > 0).tolist()
        for track, memory, pointer, seen in zip(tracks, memories, pointers, in_view, strict=True):
            track.sought_s = moment.time_s
            if seen:
                track.seen_s = moment.time_s
            if seen or network.profile.remembers_absence:
                track.remember(memory, pointer, len(network.profile.pooling))
        return segments

    def _obey(self, features: Features, instance: int, prompt: Prompt, moment: Moment) -> dict[int, Segments]:
        draft = None
        if not prompt.stands_alone:
            if instance not in self._tracks:  # The prompter has not found it, so there is nothing to correct.
                return {}
            # Memory would outvote a negative point, so the tracked mask is corrected as on a lone picture.
            draft = self._follow(features, [instance], moment)
            if draft.scores <= 0:
                return {instance: draft}
        segments = self._network.segment(features, prompt, draft)
        self._start(features, instance, segments, moment, proposed=False)
        return {instance: segments}

    def _consider(
        self, features: Features, proposal: Proposal, moment: Moment, found: dict[int, Segments]
    ) -> dict[int, Prompt]:
        """Start, replace and end the category's tracks, and amend `found`. Returns the prompts taken up."""
        tracked = proposal.sides.keys() & self._tracks.keys()
        in_view = {n: _pixels(found[n]) for n in sorted(tracked & found.keys()) if found[n].scores > 0}
        verdict = Verdict(moment, proposal, in_view, {n for n in in_view if not self._tracks[n].proposed})
        taken_up = {}
        for prompt in verdict.unanswered():
            segments = self._network.segment(features, prompt)
            if (n := verdict.seat(_pixels(segments))) is not None:
                self._start(features, n, segments, moment, proposed=True)
                found[n], taken_up[n] = segments, prompt
        for n in verdict.ended({n for n in tracked if self._tracks[n].proposed}):
            del self._tracks[n]
            found.pop(n, None)
        return taken_up

    def _start(
        self, features: Features, instance: int, segments: Segments, moment: Moment, *, proposed: bool
    ) -> None:
        (memory,), (pointer,) = self._network.memorise(features, segments, prompted=True)
        frame = self._frame if moment.is_frame else self._frame - 1
        self._tracks[instance] = Track(frame, moment.time_s, moment.time_s, [memory], [pointer], proposed)

    def _scene(
        self, found: Mapping[int, Segments], taken_up: Mapping[int, Prompt], shape: tuple[int, ...]
    ) -> Scene:
        count = self._instances
        scene = Scene(
            np.zeros((count, *shape), bool),
            np.zeros((count, self._network.token_width), np.float32),
            np.zeros(count, bool),
            np.zeros(count, np.float32),
            np.zeros(count, np.float32),
            np.full((count, 2), np.nan, np.float32),
        )
        for instance, prompt in taken_up.items():
            scene.proposed_at[instance] = prompt.points[0]
        if found:
            instances = list(found)
            logits, tokens, scores = (torch.cat(part) for part in zip(*found.values(), strict=True))
            # The background is one more layer, at zero. Only a byte for each pixel leaves the device.
            layers = F.pad(logits, (0, 0, 0, 0, 1, 0))[None].contiguous(memory_format=torch.channels_last)
            owner = to_numpy(F.interpolate(layers, shape, mode="bilinear")[0].max(0).indices.to(torch.uint8))
            for layer, instance in enumerate(instances, 1):
                np.equal(owner, layer, out=scene.mask[instance])
            scene.token[instances] = to_numpy(tokens.where(scores[:, None] > 0, 0))
            scene.present[instances] = to_numpy(scores > 0)
            scene.score[instances] = to_numpy(scores.sigmoid())
            scene.overlap[instances] = to_numpy(_overlap(logits > 0))
        return scene


def _pixels(segments: Segments) -> np.ndarray:
    return to_numpy(segments.logits[0] > 0)


def _overlap(masks: torch.Tensor) -> torch.Tensor:
    flat = masks.flatten(1).float()
    shared = flat @ flat.T
    union = shared.diag() + shared.diag()[:, None] - shared
    return (shared / union.clamp(min=1)).fill_diagonal_(0).amax(1)
