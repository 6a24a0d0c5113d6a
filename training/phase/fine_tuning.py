"""The first step of the paper recipes of TeCNO and ASFormer: a backbone learns the phases."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.methods.time_series import spans
from surgtwin.models.encoders.backbone import Backbone
from surgtwin.models.phase.dt_former import sinusoids
from surgtwin.models.phase.network import Batch
from surgtwin.models.published import TECNO_COLOURS
from surgtwin.training.phase import augmentation
from surgtwin.training.phase.videos import FrameIndex, LabelledVideo, TrainingVideos
from surgtwin.training.task import TrainingTask, median_frequency_weights

_AT_ONCE = 64
_HISTORY_FRAMES = 30


class _BackboneTask(TrainingTask):
    def __init__(self, backbone: Backbone, videos: TrainingVideos) -> None:
        super().__init__()
        self.backbone, self._videos = backbone.requires_grad_(True), videos
        self._targets = FrameIndex(videos.train)
        self.examples, self.validation_videos = len(self._targets), len(videos.val)

    def _features(self, video: LabelledVideo) -> Tensor:
        device = next(self.parameters()).device
        pictures = (video.values("rgb", np.array(rows)) for rows in spans(0, len(video), _AT_ONCE))
        return torch.cat([self.backbone(torch.tensor(rgb, device=device)) for rgb in pictures])


class TeCNOFineTuningTask(_BackboneTask):
    """Fine-tunes a backbone as TeCNO's frame model, on each frame's phase and tools.

    It has two linear heads, whose losses are weighted by learned uncertainties.
    """

    def __init__(
        self, backbone: Backbone, videos: TrainingVideos, phases: int, tools: Sequence[np.ndarray]
    ) -> None:
        """`tools` has (frames, tools) labels for each training video, or is empty if the study has none."""
        super().__init__(backbone, videos)
        backbone.colours = TECNO_COLOURS
        self._tools = [each[video.labelled] for each, video in zip(tools, videos.train, strict=False)]
        self.fc_phase = nn.Linear(backbone.width, phases)
        self.fc_tool = nn.Linear(backbone.width, tools[0].shape[1]) if tools else None
        self.log_vars = nn.Parameter(torch.zeros(2 if tools else 1))
        self.phase_weights = nn.Buffer(
            median_frequency_weights([each.truth for each in videos.train], phases)
        )

    def batch(self, numbers: Sequence[int]) -> Batch:
        train, targets = self._videos.train, [self._targets[number] for number in numbers]
        pictures = [
            augmentation.shift_scale_rotate(torch.tensor(train[n].frame(row)["rgb"])) for n, row in targets
        ]
        batch = {
            "rgb": torch.stack(pictures),
            "phase": torch.tensor([train[n].truth[row] for n, row in targets]),
        }
        if self._tools:
            batch["tools"] = torch.tensor(np.stack([self._tools[n][row] for n, row in targets])).float()
        return batch

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch of frames to the uncertainty-weighted sum of the phase and tool losses."""
        features = self.backbone(batch["rgb"])
        losses = [F.cross_entropy(self.fc_phase(features).float(), batch["phase"], self.phase_weights)]
        if self.fc_tool:
            losses.append(F.binary_cross_entropy_with_logits(self.fc_tool(features).float(), batch["tools"]))
        return (torch.exp(-self.log_vars) * torch.stack(losses) + self.log_vars).sum()

    def accuracy(self, video: int) -> float:
        held_out = self._videos.val[video]
        return float(
            np.mean(self.fc_phase(self._features(held_out)).argmax(1).numpy(force=True) == held_out.truth)
        )


class LoViTFineTuningTask(_BackboneTask):
    """Fine-tunes a backbone as LoViT does, on frames from the whole operation so far.

    Their features feed a transformer, which is discarded after the training.
    """

    def __init__(self, backbone: Backbone, videos: TrainingVideos, phases: int) -> None:
        super().__init__(backbone, videos)
        width = 512
        self.embed = nn.Linear(backbone.width, width)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, norm_first=True)
                for _ in range(2)
            )
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, phases))

    def batch(self, numbers: Sequence[int]) -> Batch:
        targets = [(self._videos.train[n], row) for n, row in map(self._targets.__getitem__, numbers)]
        clips = [
            augmentation.crop({"rgb": torch.tensor(video.values("rgb", history(row)))})
            for video, row in targets
        ]
        return {
            "rgb": torch.stack([augmentation.flip(each["rgb"]) for each in clips]),
            "phase": torch.tensor([video.truth[row] for video, row in targets]),
        }

    def forward(self, batch: Batch) -> Tensor:
        """Map (batch, 30, 3, side, side) histories to the mean cross-entropy of their last frames."""
        features = self.backbone(batch["rgb"].flatten(0, 1)).unflatten(0, (-1, _HISTORY_FRAMES))
        return F.cross_entropy(self._classify(features).float(), batch["phase"])

    def accuracy(self, video: int) -> float:
        held_out = self._videos.val[video]
        features = self._features(held_out)
        histories = (np.stack([history(row) for row in rows]) for rows in spans(0, len(held_out), _AT_ONCE))
        predicted = torch.cat([self._classify(features[torch.tensor(rows)]).argmax(1) for rows in histories])
        return float(np.mean(predicted.numpy(force=True) == held_out.truth))

    def _classify(self, features: Tensor) -> Tensor:
        tokens = self.embed(features)
        return self.head(
            self.layers(tokens + sinusoids(_HISTORY_FRAMES, tokens.shape[-1], tokens.device))[:, -1]
        )


def history(row: int) -> np.ndarray:
    """Return 30 evenly spaced rows, from the video's first to this one."""
    return np.linspace(0, row, _HISTORY_FRAMES).round().astype(int)
