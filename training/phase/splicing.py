"""Made-up operations, spliced from the features of real ones.

With a few operations to learn from, a sequence model recognises each by its look and recites its timing.
A spliced one keeps only the order of an operation's phases: their lengths vary, and the patient changes
every few frames.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.methods.time_series import segments
from surgtwin.models.phase.network import Batch
from surgtwin.training.phase.videos import LabelledVideo

_LOG_STRETCH = 0.4
_NOISE = 1.0
"""In standard deviations of a feature."""


@dataclass(frozen=True)
class Splicing:
    """Says how operations are spliced from snippets of the training videos."""

    snippet_s: float = 20
    blurs: bool = True
    """Whether two fillings of a phase are blended, and noise is added."""


class Splicer:
    """Makes up operations from snippets of the training videos' features."""

    def __init__(self, videos: Sequence[LabelledVideo], splicing: Splicing) -> None:
        self._splicing = splicing
        self._runs: dict[int, list[np.ndarray]] = defaultdict(list)
        """The features of each unbroken run of a phase, still on disk."""
        for video in videos:
            for start, stop in pairwise(segments(video.phase)):
                if video.phase[start] != UNLABELLED:
                    self._runs[video.phase[start]].append(video.frames["feature"][start:stop])
        self.centre, self.spread = _mean_and_deviation(videos)

    def spliced_operation(self, video: LabelledVideo) -> Batch:
        """Return a spliced operation with that video's order of phases, using torch's random numbers."""
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        snippet = math.ceil(self._splicing.snippet_s * len(video.time_s) / (np.ptp(video.time_s) + 1))
        bounds = segments(video.phase)
        phases = video.phase[bounds[:-1]]
        lengths = np.ceil(np.diff(bounds) * random.lognormal(0, _LOG_STRETCH, len(phases))).astype(int)
        fillings, blurs = [], self._splicing.blurs
        for phase, length, (start, stop) in zip(phases, lengths, pairwise(bounds), strict=True):
            if phase == UNLABELLED:  # Its phases are not known, so it can only be stretched.
                rows = np.linspace(start, stop - 1, length).round().astype(int)
                fillings.append(torch.tensor(video.frames["feature"][rows]))
                continue
            fillings.append(filling := self._fill(phase, length, snippet, random))
            if blurs:
                filling.lerp_(self._fill(phase, length, snippet, random), random.random() / 2)
        feature = torch.cat(fillings)
        if blurs:
            feature += _NOISE * self.spread * torch.randn(feature.shape)
        return {"feature": feature, "phase": torch.tensor(phases.repeat(lengths))}

    def _fill(self, phase: int, length: int, snippet: int, random: np.random.Generator) -> Tensor:
        pieces, runs = [], self._runs[phase]
        while length > 0:
            run = runs[random.integers(len(runs))]
            frames = min(snippet, length, len(run))
            start = random.integers(len(run) - frames + 1)
            pieces.append(run[start : start + frames])
            length -= frames
        return torch.tensor(np.concatenate(pieces))


def _mean_and_deviation(videos: Sequence[LabelledVideo]) -> tuple[Tensor, Tensor]:
    """Return each feature's mean and standard deviation. A feature that never varies is left unscaled."""
    frames = sum(map(len, videos))
    mean = sum(video.values("feature").sum(0, dtype=float) for video in videos) / frames
    deviation = np.sqrt(sum(np.square(video.values("feature") - mean).sum(0) for video in videos) / frames)
    spread = np.where(deviation > 1e-6 * np.abs(mean), deviation, 1)
    return torch.tensor(mean, dtype=torch.float32), torch.tensor(spread, dtype=torch.float32)
