"""What the page can ask of its server."""

import io
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from PIL import Image

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.edits import Stretch
from surgtwin.inputs.study import StudyFolder
from surgtwin.review.jobs import Jobs
from surgtwin.review.phases import labels_for_page, phases_for_page, prediction_for_page, save_labels
from surgtwin.review.preview import Previewer, PreviewRequest
from surgtwin.review.prompts import PageMark, prompts_for_page, save_prompts
from surgtwin.review.retraining import Retraining, explaining
from surgtwin.review.session import ReviewSession, signature_of
from surgtwin.review.video_list import describe_videos
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import load_study

_OPEN_SESSIONS = 4
_THUMBNAIL = (240, 240)
_TARGETS = {"track": "quality", "predict": "phase"}


class _Sessions:
    """Keeps the videos that were opened last."""

    def __init__(self, root: Path) -> None:
        self._root, self._open, self._lock = root, dict[str, ReviewSession](), Lock()

    def get(self, video: str, *, anew: bool = False) -> ReviewSession:
        # Opening one takes a while, in which the others must still answer.
        session = (not anew and self._open.get(video)) or ReviewSession(load_study(self._root), video)
        with self._lock:
            known = self._open.pop(video, session)
            self._open[video] = session if anew else known
            if len(self._open) > _OPEN_SESSIONS:
                del self._open[next(iter(self._open))]
        return session


def routes(study: StudyFolder, jobs: Jobs) -> APIRouter:
    """Return the routes under `/api`. Those that read or write a user's files look for them afresh."""
    api, root = APIRouter(prefix="/api"), study.root
    sessions, previewer = _Sessions(root), Previewer(study)
    retraining: Retraining | None = None

    @api.get("/study")
    def names() -> Any:
        return {"name": root.name, "videos": load_study(root).videos}

    @api.get("/videos")
    def videos(video: str | None = None) -> Response:
        now = load_study(root)
        return JSONResponse(describe_videos(now, [video] if video else now.videos))

    @api.get("/video")
    def overview(video: str) -> Response:
        session = sessions.get(video, anew=True)
        return JSONResponse(
            session.overview()
            | {
                "is_test": video in session.study.settings.split.test,
                "phases": phases_for_page(session.study),
                "prompts": prompts_for_page(session),
                "labels": labels_for_page(session),
                "prediction": prediction_for_page(session, retraining.before(video) if retraining else None),
            }
        )

    @api.get("/picture")
    def picture(video: str, row: int) -> Response:
        return _jpeg(Image.fromarray(sessions.get(video).picture(row)))

    @api.post("/read-ahead")
    def read_ahead(video: str, row: int) -> None:
        sessions.get(video).read_ahead(row)

    @api.get("/thumbnail")
    def thumbnail(video: str, row: int) -> Response:
        (image := Image.fromarray(sessions.get(video).picture(row))).thumbnail(_THUMBNAIL)
        return _jpeg(image)

    @api.get("/depth")
    def depth(video: str, row: int) -> Response:
        return _jpeg(sessions.get(video).depth(row))

    @api.get("/owners")
    def label_map(video: str, row: int) -> Response:
        return _bytes(sessions.get(video).label_map(row))

    @api.get("/outline")
    def outline(video: str, row: int, label: Annotated[int, Query(ge=1, le=255)]) -> str:
        return sessions.get(video).outline(row, label)

    @api.post("/encode")
    def encode(video: str, row: int) -> None:
        previewer.prepare(sessions.get(video), row)

    @api.post("/preview")
    def preview(video: str, row: int, request: PreviewRequest) -> Response:
        return _bytes(previewer.mask(sessions.get(video), row, request))

    def unchanged(video: str, signature: str) -> tuple[StudyFolder, ReviewSession]:
        now, session = load_study(root), sessions.get(video)
        now.require([video])
        if not signature == session.signature == signature_of(Context(now), video):
            raise InputError(
                f"The recording of {video}, [frames] or [procedure] phases has changed since it was opened. "
                "Nothing was saved. Restore that, or open the video again."
            )
        return now, session

    @api.put("/prompts")
    def prompts(video: str, signature: str, marks: list[PageMark], version: str = "") -> Any:
        return save_prompts(*unchanged(video, signature), marks, version)

    @api.put("/labels")
    def labels(video: str, signature: str, stretches: list[Stretch], version: str = "") -> Any:
        return save_labels(*unchanged(video, signature), stretches, version)

    @api.post("/job")
    def start(kind: Literal["track", "predict", "retrain", "explain"], video: str) -> Any:
        nonlocal retraining
        (now := load_study(root)).require([video])
        if kind == "retrain":
            jobs.start(kind, video, (new := Retraining(now)).commands(video))
            retraining = new
        elif kind == "explain":
            jobs.start(kind, video, explaining(now))
        else:
            jobs.start(kind, video, [["run", str(root), f"--to={_TARGETS[kind]}", f"--video={video}"]])
        return jobs.state()

    api.get("/job")(jobs.state)
    api.delete("/job")(jobs.stop)

    @api.get("/changes")
    def changes() -> Any:
        if not retraining:
            raise InputError("The model has not been trained from this page.")
        return retraining.summary(load_study(root))

    return api


def _jpeg(picture: Image.Image) -> Response:
    picture.save(content := io.BytesIO(), "JPEG", quality=92)
    return Response(content.getvalue(), media_type="image/jpeg")


def _bytes(pixels: np.ndarray) -> Response:
    return Response(pixels.tobytes(), media_type="application/octet-stream")
