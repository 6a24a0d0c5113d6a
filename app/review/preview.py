"""SAM 2's answer to a prompt on one frame. The frame is encoded once, and each click only decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.imaging.content_box import WHOLE, content_box, window
from surgtwin.methods.tracking.cropping import cropped_prompt, with_border
from surgtwin.methods.tracking.schedule import as_prompt
from surgtwin.review.session import PageMark, ReviewSession
from surgtwin.stages.base.context import Context
from surgtwin.stages.masks import Masks

if TYPE_CHECKING:
    from surgtwin.models.sam2.encoder import ImageFeatures
    from surgtwin.models.sam2.network import Sam2


class Previewer:
    """Runs SAM 2 on single frames for the review page, and caches the latest frames' image features."""

    def __init__(self, study: StudyFolder) -> None:
        self._study, self._one_at_a_time = study, Lock()
        self._features = lru_cache(maxsize=8)(self._encode)

    def prepare(self, session: ReviewSession, row: int) -> None:
        """Encode a frame ahead of time, so that the first click on it is answered quickly."""
        with self._one_at_a_time:
            self._features(session, row)

    def mask(self, session: ReviewSession, row: int, marks: Sequence[PageMark]) -> np.ndarray:
        """Return SAM 2's mask for one instance's marks on a frame: (height, width) bool, at working size."""
        nothing = np.zeros(session.sampler.size[::-1], bool)
        if (prompt := as_prompt(map(session.mark, marks), session.sampler.source.size)) is None:
            return nothing
        if not prompt.stands_alone:
            if not (tracked := session.tracked(row, marks[0].instance)).any():
                return nothing
            prompt = replace(prompt, mask=tracked)
        with self._one_at_a_time:
            features, box = self._features(session, row)
            inside = nothing[window(box, nothing.shape)].shape
            return with_border(
                self._network.outline(features, cropped_prompt(prompt, box), inside), box, nothing.shape
            )

    def _encode(self, session: ReviewSession, row: int) -> tuple[ImageFeatures, np.ndarray]:
        """Return the features of what the tracker sees of a frame, and the box around that."""
        rgb = session.picture(row)
        box = content_box(rgb) if self._network.profile.crops else WHOLE
        return self._network.features([rgb[window(box, rgb.shape)]]), box

    @cached_property
    def _network(self) -> Sam2:
        return Masks.configure(Context(self._study, download=True), "").network
