"""The page's list of videos: what is done, and how much a label of each would teach."""

from contextlib import suppress
from typing import Any

from surgtwin.evaluation.label_remarks import LabelChecks
from surgtwin.flows.plan import make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.training_videos import free_videos
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.labelling import teaching_value
from surgtwin.review.session import TWIN, twin_state
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.columns import Columns
from surgtwin.storage_schema.keys import Address


class VideoList:
    """Describes every video of a study. What has not changed is not read again."""

    def __init__(self) -> None:
        self._values: dict[Address, float] = {}

    def describe(self, study: StudyFolder, videos: list[str]) -> list[dict[str, Any]]:
        """Return the state of each video's twin, its labelled share, and the value of its label."""
        plan, split = make_plan(study, TWIN, videos, checks_files=False), study.settings.split
        parts = dict.fromkeys(split.val, "val") | dict.fromkeys(split.test, "test")
        teachers, labels = set(split.train or free_videos(study)), LabelChecks(study)
        return [
            twin_state(plan, video)
            | _labelled(labels.of(video) or {})
            | {
                "name": video,
                "is_prompted": _is_prompted(study, video),
                "part": parts.get(video, "train" if video in teachers else ""),
                "value": self._value(study, video),
            }
            for video in videos
        ]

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


def _labelled(checked: dict[str, Any]) -> dict[str, Any]:
    """Return a video's labelled share; or else the problems of its label files, if it has any."""
    if "unlabelled_share" in checked:
        return {"labelled": 1 - checked["unlabelled_share"]}
    return {"labelled": 0, "label_problem": "\n".join(checked.get("problems", ()))}
