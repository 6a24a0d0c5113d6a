"""SAM 2's answer to a prompt on one frame. The frame is encoded once, and each click only decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.imaging.content_box import WHOLE, content_box, window
from surgtwin.methods.tracking.cropping import cropped, cropped_prompt, with_border
from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.methods.tracking.schedule import PromptSchedule, as_prompt
from surgtwin.review.prompts import PageMark
from surgtwin.review.session import ReviewSession
from surgtwin.stages.base.context import Context
from surgtwin.stages.masks import Masks

if TYPE_CHECKING:
    from surgtwin.models.sam2.encoder import ImageFeatures


class PreviewRequest(BaseModel):
    """Holds one instance's marks on one frame, of which there may be none, and what leads up to them."""

    instance: str
    marks: Sequence[PageMark]
    is_followed: bool
    """Whether one of the user's earlier prompts has started a track that reaches this frame."""
    is_proposed: bool
    """Whether the prompter may find it here."""


class Previewer:
    """Runs SAM 2 on single frames for the review page, and caches the latest frames' image features."""

    def __init__(self, study: StudyFolder) -> None:
        self._study, self._one_at_a_time = study, Lock()
        self._features = lru_cache(maxsize=8)(self._encode)

    def prepare(self, session: ReviewSession, row: int) -> None:
        """Encode a frame ahead of time, so that the first click on it is answered quickly."""
        with self._one_at_a_time:
            self._features(session, row)

    def mask(self, session: ReviewSession, row: int, request: PreviewRequest) -> np.ndarray:
        """Return the mask that tracking would give an instance: (height, width) bool, at working size."""
        nothing = np.zeros(session.sampler.size[::-1], bool)
        marks = [mark.as_mark(session.instances) for mark in request.marks]
        if request.instance not in session.instances:
            return nothing
        if (prompt := as_prompt(marks, session.sampler.source.size)) is None:
            return nothing
        with self._one_at_a_time:
            if not prompt.stands_alone:
                return (
                    self._tracked_again(session, row, request, prompt)
                    if "masks" in session.results
                    else nothing
                )
            features, box = self._features(session, row)
            inside = nothing[window(box, nothing.shape)].shape
            outline = self._stage.network.outline(features, cropped_prompt(prompt, box), inside)
            return with_border(outline, box, nothing.shape)

    def _tracked_again(
        self, session: ReviewSession, row: int, request: PreviewRequest, prompt: Prompt
    ) -> np.ndarray:
        """Track one step, from the mask in the frame before, with whatever negative points there are.

        This frame's own mask would not do, since it may hold a correction that has been changed since.
        """
        results, number, rgb = (
            session.results,
            session.instances.index(request.instance),
            session.picture(row),
        )
        box, images = self._content(rgb), []
        if request.is_followed and row and (before := session.tracked(row - 1, request.instance)).any():
            time_s = session.sampler.timeline.time_s[row - 1]
            images.append(
                PromptedImage(session.picture(row - 1), time_s, {number: Prompt(mask=before)}, content=box)
            )
        *_, image = PromptSchedule(results["prompts"], results.get("sightings")).images(row, rgb, box)
        proposing = image.proposing - {number} | ({number} if request.is_proposed else set())
        images.append(
            replace(image, prompts={number: prompt} if prompt.negatives else {}, proposing=proposing)
        )
        *_, frame = self._stage.new_tracker().track(map(cropped, images))
        return with_border(frame.mask[number], box, rgb.shape)

    def _encode(self, session: ReviewSession, row: int) -> tuple[ImageFeatures, np.ndarray]:
        """Return the features of what the tracker sees of a frame, and the box around that."""
        box = self._content(rgb := session.picture(row))
        return self._stage.network.features([rgb[window(box, rgb.shape)]]), box

    def _content(self, rgb: np.ndarray) -> np.ndarray:
        return content_box(rgb) if self._stage.network.profile.crops else WHOLE

    @cached_property
    def _stage(self) -> Masks:
        return Masks.configure(Context(self._study, download=True), "")
