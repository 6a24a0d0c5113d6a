"""The probe videos, read one at a time, so that memory does not grow with their number."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.adaptation import EmbeddingSpace
from surgtwin.methods.surgx.auc import auc_table
from surgtwin.methods.surgx.cues import CUES, cues
from surgtwin.methods.time_series import look_back

_MOST_SAMPLED = 20_000


@dataclass(frozen=True)
class ExampleSelection:
    """Says how a neuron's example frames are chosen. The default is SurgX's."""

    selection: surgx.Selection = "video-threshold"
    sequence_frames: int = 10
    sequence_step_s: float = 5.0


@dataclass(frozen=True)
class ProbeSet:
    """Finds what each neuron responds to in the probe videos."""

    videos: Sequence[Inputs]
    """Each with its phase; its embeddings where they are needed; and its scene if it has one."""

    @property
    def sampled(self) -> slice:
        """Return the slice of each video's rows that keeps all the videos together within memory."""
        frames = sum(video["phase"].sizes["frame"] for video in self.videos)
        return slice(None, None, math.ceil(frames / _MOST_SAMPLED))

    def examples(
        self, methods: Sequence[ExampleSelection], space: EmbeddingSpace, layer: str = "activation"
    ) -> list[np.ndarray]:
        """Return, for each method, the (neurons, width) mean embedding of each neuron's example frames.

        It is NaN for a dead neuron. `layer` may be `logit`, for the output neurons.
        """
        sums: list[Any] = [0.0] * len(methods)
        counts: list[Any] = [0.0] * len(methods)
        for video, by_method in zip(self.videos, self.example_weights(methods, layer), strict=True):
            embedding = space.frames(video["embeddings"]["embedding"].to_numpy())
            for n, weights in enumerate(by_method):
                sums[n] += weights.T @ embedding
                counts[n] += weights.sum(0)[:, None]
        return [total / np.where(count > 0, count, np.nan) for total, count in zip(sums, counts, strict=True)]

    def example_weights(self, methods: Sequence[ExampleSelection], layer: str) -> Iterator[list[np.ndarray]]:
        """Yield for each video, by each method, how often each frame is among each neuron's examples."""
        floors = {
            each: surgx.floor(each, self._activations(layer)) for each in {m.selection for m in methods}
        }
        for video, activation in zip(self.videos, self._activations(layer), strict=True):
            rows = np.arange(len(time_s := video["phase"]["time_s"].to_numpy()))
            yield [
                surgx.example_weights(
                    surgx.select_frames(activation, method.selection, floors[method.selection]),
                    *look_back(time_s, rows, method.sequence_frames, method.sequence_step_s),
                )
                for method in methods
            ]

    def peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the time and the activation of each neuron's strongest frame in each video.

        Both are (neurons, videos). The time is NaN where the neuron is silent.
        """
        times, peaks = [], []
        for video, activation in zip(self.videos, self._activations("activation"), strict=True):
            peaks.append(activation.max(0))
            times.append(
                np.where(peaks[-1] > 0, video["phase"]["time_s"].to_numpy()[activation.argmax(0)], np.nan)
            )
        return np.stack(times, axis=1), np.stack(peaks, axis=1)

    def cue_auc(self, instances: int) -> np.ndarray:
        """Return the AUC of each neuron's activation against each cue, as (neurons, instances, cues).

        A video in which an instance is never tracked does not count for it, since it may just lack a prompt.
        """
        auc = np.full((self.videos[0]["phase"].sizes["neuron"], instances, len(CUES)), np.nan, np.float32)
        twinned, rows = [video for video in self.videos if "scene" in video], self.sampled
        activations = [video["phase"]["activation"][rows].to_numpy() for video in twinned]
        holds = [scene_cues(video)[rows].copy() for video in twinned]
        alike = defaultdict(list)
        for instance in range(instances):
            alike[tuple(n for n, each in enumerate(holds) if each[:, instance].any())].append(instance)
        for videos, group in alike.items():
            if videos:
                labels = np.concatenate([holds[n][:, group] for n in videos])
                table = auc_table(
                    np.concatenate([activations[n] for n in videos]), labels.reshape(len(labels), -1)
                )
                auc[:, group] = table.reshape(len(auc), len(group), -1)
        return auc

    def _activations(self, layer: str) -> Iterator[np.ndarray]:
        return (video["phase"][layer].to_numpy().clip(0) for video in self.videos)


def scene_cues(video: Inputs) -> np.ndarray:
    """Return the cues in a video's scene result, as (frames, instances, cues) bool."""
    return cues(*(video["scene"][name].to_numpy() for name in ("time_s", "area", "distance")))
