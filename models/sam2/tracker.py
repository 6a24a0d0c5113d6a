"""Follows prompted instances forwards through a video, one picture at a time.

Instances are tracked independently and only compete for pixels in the output. Nothing depends on a later
picture or a later prompt.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from surgtwin.models.device import to_numpy
from surgtwin.models.sam2.memory import Track
from surgtwin.models.sam2.network import Features, Sam2, Segments
from surgtwin.models.sam2.prompt import Prompt

Prompts = Mapping[int, Prompt | None]
"""By instance number. None says that the instance is gone until it is prompted again."""


class Scene(NamedTuple):
    mask: np.ndarray
    """(instances, height, width) bool, never overlapping."""
    token: np.ndarray
    """(instances, 256) float32; zero where absent."""
    present: np.ndarray
    """(instances,) bool."""
    score: np.ndarray
    """(instances,) float32: the probability of being in view; zero where not tracked."""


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
    def step(self, rgb: np.ndarray, prompts: Prompts) -> Scene:
        """Track into the next frame, a (height, width, 3) uint8 picture, with the prompts made on it."""
        live = self._drop_gone(prompts)
        found: list[tuple[list[int], Segments]] = []
        if live or self._tracks:
            features = self._network.encode(rgb)
            if followed := sorted(self._tracks.keys() - live.keys()):
                found.append((followed, self._follow(features, followed)))
            found += [([n], self._anchor(features, n, prompt, self._frame)) for n, prompt in live.items()]
        self._frame += 1
        return self._scene(found, rgb.shape[:2])

    @torch.inference_mode()
    def prompt_between(self, rgb: np.ndarray, prompts: Prompts) -> None:
        """Take prompts that were made on a picture between the last frame and the next."""
        if live := self._drop_gone(prompts):
            features = self._network.encode(rgb)
            for instance, prompt in live.items():
                self._anchor(features, instance, prompt, self._frame - 1)

    def _drop_gone(self, prompts: Prompts) -> dict[int, Prompt]:
        self._tracks = {n: track for n, track in self._tracks.items() if prompts.get(n, track) is not None}
        return {n: prompt for n, prompt in sorted(prompts.items()) if prompt is not None}

    def _follow(self, features: Features, instances: list[int]) -> Segments:
        tracks = [self._tracks[n] for n in instances]
        segments = self._network.decode(features, self._network.recall(features, tracks, self._frame))
        memories, pointers = self._network.memorise(features, segments, prompted=False)
        for track, memory, pointer in zip(tracks, memories, pointers, strict=True):
            track.follow(memory, pointer)
        return segments

    def _anchor(self, features: Features, instance: int, prompt: Prompt, frame: int) -> Segments:
        draft = None
        if not prompt.stands_alone:
            # Memory would outvote a negative point, so the tracked mask is corrected as on a lone picture.
            if instance not in self._tracks:
                raise ValueError(f"Instance {instance} needs a point or a box before it can be corrected.")
            draft = self._follow(features, [instance])
            if draft.scores <= 0:
                return draft
        segments = self._network.decode(features, self._network.without_memory(features), prompt, draft)
        (memory,), (pointer,) = self._network.memorise(features, segments, prompted=True)
        self._tracks[instance] = Track(frame, [memory], [pointer])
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
            highest, owner = F.interpolate(logits[None], shape, mode="bilinear")[0].max(0)
            own = torch.arange(len(instances), device=owner.device)[:, None, None] == owner
            scene.mask[instances] = to_numpy(own & (highest > 0))
            scene.token[instances] = to_numpy(tokens.where(scores[:, None] > 0, 0))
            scene.present[instances] = to_numpy(scores > 0)
            scene.score[instances] = to_numpy(scores.sigmoid())
        return scene
