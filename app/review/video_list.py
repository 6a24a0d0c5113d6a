"""The page's list of videos: what is done, and how much a label of each would teach."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from surgtwin.flows.plan import make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.labels.reader import phases_of
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.training_videos import free_videos
from surgtwin.inputs.video.source import Timeline
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.labelling import teaching_value
from surgtwin.review.session import TWIN, twin_state
from surgtwin.stages.base.context import Context
from surgtwin.stages.frames import Sampler
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.columns import Columns
from surgtwin.storage_schema.keys import Address


class VideoList:
    """Describes every video of a study. What has not changed is not read again."""

    def __init__(self) -> None:
        self._values: dict[Address, float] = {}
        self._shares: dict[tuple[str, Path, int], float] = {}

    def describe(self, study: StudyFolder, videos: list[str]) -> list[dict[str, Any]]:
        """Return the state of each video's twin, its labelled share, and the value of its label."""
        plan, split = make_plan(study, TWIN, videos, checks_files=False), study.settings.split
        parts = dict.fromkeys(split.val, "val") | dict.fromkeys(split.test, "test")
        teachers = set(split.train or free_videos(study))
        return [
            twin_state(plan, video)
            | self._labelled(study, video)
            | {
                "name": video,
                "is_prompted": _is_prompted(study, video),
                "part": parts.get(video, "train" if video in teachers else ""),
                "value": self._value(study, video),
            }
            for video in videos
        ]

    def _labelled(self, study: StudyFolder, video: str) -> dict[str, Any]:
        try:
            if not (file := study.labels_file(video)).exists():
                return {"labelled": 0}
            if (key := (video, file, file.stat().st_mtime_ns)) not in self._shares:
                labels = phases_of(study, video, frames := _frames(study, video))
                self._shares[key] = float(labels.covers(frames.number).mean()) if labels else 0
            return {"labelled": self._shares[key]}
        except InputError as error:
            return {"labelled": 0, "label_problem": str(error)}

    def _value(self, study: StudyFolder, video: str) -> float | None:
        if (address := study.store.index(video).get("phase")) and address not in self._values:
            with suppress(StoreError):
                self._values[address] = teaching_value(
                    PredictedCourse.stored(Columns(study.store.path(address)))
                )
        return self._values.get(address) if address else None


def _is_prompted(study: StudyFolder, video: str) -> bool:
    with suppress(InputError):  # It has two such files.
        return study.prompts_file(video).exists()
    return True


def _frames(study: StudyFolder, video: str) -> Timeline:
    """Return a video's sampled frames. A stored result gives them much sooner than the recording."""
    context = Context(study)
    for stage, address in study.store.index(video).items():
        if stage != "prompts" and address.content == context.content(video):
            with suppress(StoreError):
                if "source_frame" in (result := Columns(study.store.path(address))):
                    return Timeline(result["time_s"], result["source_frame"])
    return Sampler.of(context, video).timeline
