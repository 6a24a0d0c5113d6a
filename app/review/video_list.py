"""The page's list of videos: which are tracked, and which are labelled."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from surgtwin.evaluation.label_remarks import LabelChecks
from surgtwin.flows.plan import make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.training_videos import free_videos
from surgtwin.review.session import TWIN, twin_state


def describe_videos(study: StudyFolder, videos: Sequence[str]) -> list[dict[str, Any]]:
    """Return the state of each video's twin, its labelled share, and its part in the split."""
    plan, split = make_plan(study, TWIN, videos, checks_files=False), study.settings.split
    parts = dict.fromkeys(split.train or free_videos(study), "train")
    parts |= dict.fromkeys(split.val, "val") | dict.fromkeys(split.test, "test")
    labels = LabelChecks(study)
    return [
        twin_state(plan, video)
        | _labelled(labels.of(video) or {})
        | {"name": video, "is_prompted": _is_prompted(study, video), "part": parts.get(video, "")}
        for video in videos
    ]


def _is_prompted(study: StudyFolder, video: str) -> bool:
    with suppress(InputError):  # It has two such files.
        return study.prompts_file(video).exists()
    return True


def _labelled(checked: dict[str, Any]) -> dict[str, Any]:
    """Return a video's labelled share; or else the problems of its label files, if it has any."""
    if "unlabelled_share" in checked:
        return {"labelled": 1 - checked["unlabelled_share"]}
    return {"labelled": 0, "label_problem": "\n".join(checked.get("problems", ()))}
