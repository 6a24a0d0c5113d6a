"""A study's twins as PyTorch datasets, for a training loop of your own."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch.utils.data import Dataset

from surgtwin.arguments import Names, as_names, one_of
from surgtwin.flows.frame_cache import readable_frames
from surgtwin.flows.staleness import find_stale
from surgtwin.inputs import SettingsError
from surgtwin.inputs.labels.reader import phases_of
from surgtwin.inputs.text import unknown
from surgtwin.methods.coordinates import Inputs, timeline_of
from surgtwin.methods.model_inputs.base import Fields, stages_to_open
from surgtwin.methods.model_inputs.clips import CLIP_STAGES, ClipFormat, ClipInput
from surgtwin.methods.model_inputs.sequences import SequenceInput, stages_of
from surgtwin.stages.base.registry import load_study
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.reader import open_result
from surgtwin.training.phase.videos import FrameIndex

UNLABELLED = -100
"""The phase of a frame without a label. torch's cross-entropy leaves such frames out."""

_OPEN_VIDEOS = 128


class _StudyDataset(Dataset[dict[str, Any]]):
    """Holds paths and labels, and no open file, so that it can be sent to a loader's workers."""

    def __init__(
        self, root: str | os.PathLike[str], videos: Names | None, split: str | None, stages: Sequence[str]
    ) -> None:
        study = load_study(root)
        if split and videos is not None:
            raise SettingsError("Give either videos or a split, not both.")
        if split and not (
            videos := getattr(study.settings.split, one_of("split", split, "train", "val", "test"))
        ):
            raise SettingsError(f"surgtwin.toml: [split] {split} lists no videos.")
        known = study.videos or study.store.videos()
        self.videos: list[str] = as_names("videos", videos) or known
        self.phases: list[str] = list(study.settings.procedure.phases)
        if unknown_videos := [name for name in self.videos if name not in {*known, *study.store.videos()}]:
            raise SettingsError(unknown("video", unknown_videos[0], known))

        indexes = {video: study.store.index(video) for video in self.videos}
        stale = find_stale(study, indexes)
        decodable = readable_frames(study, indexes) if "frames" in stages else {}
        self._openers: list[dict[str, Callable[[], xr.Dataset]]] = []
        for video, index in indexes.items():
            outdated = index if video in stale.replaced else stale.reasons.get(video, {})
            openers = {
                s: partial(open_result, study.store.path(at)) for s, at in index.items() if s not in outdated
            }
            if (step := decodable.get(video)) and step.job:
                openers["frames"] = partial(step.job.stage.open_result, study.store, step.address)
            if lacking := [stage for stage in stages if stage not in openers]:
                raise StoreError(
                    f"{video} has no current {lacking[0]}. Call study.run(to={list(stages)}) first."
                )
            self._openers.append({stage: openers[stage] for stage in stages})

        attributes = (result.attrs for result in self._open(0).values()) if self._openers else ()
        if stand_in := next(filter(None, (each.get("stand_in") for each in attributes)), None):
            warnings.warn(f"These results rest on a stand-in: {stand_in}", stacklevel=3)

        self._phase = []
        for video, own in zip(self.videos, self._openers, strict=True):
            frames = timeline_of(own[stages[0]]())
            self._phase.append(phase := np.full(len(frames.number), UNLABELLED))
            if labels := phases_of(study, video, frames):
                covered = labels.covers(frames.number)
                phase[covered] = labels.phase_at(frames.number[covered])

    def _open(self, video: int) -> Inputs:
        return {stage: opener() for stage, opener in self._openers[video].items()}

    def _item(self, video: int, fields: Fields, time_s: Any, phase: Any) -> dict[str, Any]:
        arrays = {**fields, "time_s": time_s, "phase": phase}
        return {name: torch.tensor(value) for name, value in arrays.items()} | {"video": self.videos[video]}


class ClipDataset(_StudyDataset):
    """Gives, for each frame of some videos, the clip that ends there, as DT Former reads it.

    A clip has `frames` frames that lie `step_s` apart, each the content box squashed to `side` × `side`.
    An item holds `video`, `time_s` and `phase`, and for each of `reads`:

    - `frames`: `rgb`, (frames, 3, side, side) uint8.
    - `masks`: `label_map`, (frames, side, side) uint8, which is 0 or else 1 + the instance's position;
      and the last frame's `mask_token`, (instances, 256), and `present`, (instances,).
    - `depth`: `disparity`, (frames, side, side) float32 from 0 to 1; and the last frame's `encoder_token`
      and `decoder_token`.
    """

    def __init__(
        self,
        study: str | os.PathLike[str],
        videos: Names | None = None,
        *,
        split: str | None = None,
        reads: Names = ("masks", "depth"),
        frames: int = 16,
        step_s: float = 4.0,
        side: int = 224,
    ) -> None:
        stages = tuple(one_of("stage of a clip", each, *CLIP_STAGES) for each in as_names("reads", reads))
        if min(frames, step_s, side) <= 0:
            raise SettingsError("frames, step_s and side must be above 0.")
        super().__init__(study, videos, split, stages_to_open(stages))
        self._form, self._frames = ClipFormat(stages, frames, step_s, side), FrameIndex(self._phase)
        self._opened: dict[int, ClipInput] = {}

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, number: int) -> dict[str, Any]:
        video, row = self._frames[range(len(self))[number]]
        if video not in self._opened:
            if len(self._opened) >= _OPEN_VIDEOS:
                del self._opened[next(iter(self._opened))]
            self._opened[video] = ClipInput(self._open(video), self._form)
        source = self._opened[video]
        clip = self._form.clip(source.frame, source.time_s, row)
        fields = {name: each.astype("f4") if each.dtype == "f2" else each for name, each in clip.items()}
        return self._item(video, fields, source.time_s[row], self._phase[video][row])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}


class OperationDataset(_StudyDataset):
    """Gives each of some videos whole, as a vector for each frame.

    An item holds `video`, and along the frames `time_s`, `phase` and `feature`, (frames, width) float32.
    `reads` lists the vector's parts, as a module under `[models]` does. Operations differ in length, so a
    `DataLoader` needs `batch_size=None`.
    """

    def __init__(
        self,
        study: str | os.PathLike[str],
        videos: Names | None = None,
        *,
        split: str | None = None,
        reads: Names = ("twin",),
    ) -> None:
        self._parts = as_names("reads", reads)
        super().__init__(study, videos, split, stages_of(self._parts))

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, number: int) -> dict[str, Any]:
        source = SequenceInput(self._open(number), self._parts)
        return self._item(number, {"feature": source.vectors}, source.time_s, self._phase[number])
