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
from surgtwin.models.sam2.prompt import Moment, Prompt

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
            sought = [n for n in sorted(self._tracks) if n not in prompts and self._is_due(n, moment)]
            if (prompts or sought) and not ahead:
                ahead.extend(self._network.encode([later.rgb for later in moments[position:]]))
            found: list[tuple[list[int], Segments]] = []
            if ahead:
                features = ahead.popleft()
                found += [(sought, self._follow(features, sought, moment))] if sought else []
                found += [([n], self._anchor(features, n, prompt, moment)) for n, prompt in prompts.items()]
            if moment.is_frame:
                self._frame += 1
                yield self._scene(found, moment.rgb.shape[:2])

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

    def _anchor(self, features: Features, instance: int, prompt: Prompt, moment: Moment) -> Segments:
        draft = None
        if not prompt.stands_alone:
            # Memory would outvote a negative point, so the tracked mask is corrected as on a lone picture.
            if instance not in self._tracks:
                raise ValueError(f"Instance {instance} needs a point or a box before it can be corrected.")
            draft = self._follow(features, [instance], moment)
            if draft.scores <= 0:
                return draft
        segments = self._network.decode(features, self._network.without_memory(features), prompt, draft)
        (memory,), (pointer,) = self._network.memorise(features, segments, prompted=True)
        frame = self._frame if moment.is_frame else self._frame - 1
        self._tracks[instance] = Track(frame, moment.time_s, moment.time_s, [memory], [pointer])
        return segments

    def _scene(self, found: list[tuple[list[int], Segments]], shape: tuple[int, ...]) -> Scene:
        count = self._instances
        scene = Scene(
            np.zeros((count, *shape), bool),
            np.zeros((count, self._network.token_width), np.float32),
            np.zeros(count, bool),
            np.zeros(count, np.float32),
        )
        if found:
            instances = [n for group, _ in found for n in group]
            logits, tokens, scores = (torch.cat(part) for part in zip(*(s for _, s in found), strict=True))
            # The background is one more layer, at zero. Only a byte for each pixel leaves the device.
            layers = F.pad(logits, (0, 0, 0, 0, 1, 0))[None].contiguous(memory_format=torch.channels_last)
            owner = to_numpy(F.interpolate(layers, shape, mode="bilinear")[0].max(0).indices.to(torch.uint8))
            for layer, instance in enumerate(instances, 1):
                np.equal(owner, layer, out=scene.mask[instance])
            scene.token[instances] = to_numpy(tokens.where(scores[:, None] > 0, 0))
            scene.present[instances] = to_numpy(scores > 0)
            scene.score[instances] = to_numpy(scores.sigmoid())
        return scene
