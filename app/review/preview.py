"""SAM 2's answer to a prompt on one frame. The frame is encoded once, and each click only decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from surgtwin.inputs.study import Study
from surgtwin.review.desk import Desk, PageMark
from surgtwin.stages.context import Context
from surgtwin.stages.masks import Masks
from surgtwin.stages.script import as_prompt

if TYPE_CHECKING:
    from surgtwin.models.sam2.encoder import Features
    from surgtwin.models.sam2.network import Sam2


class Previewer:
    def __init__(self, study: Study) -> None:
        self._study, self._one_at_a_time = study, Lock()
        self._features = lru_cache(maxsize=8)(self._encode)

    def prepare(self, desk: Desk, row: int) -> None:
        with self._one_at_a_time:
            self._features(desk, row)

    def mask(self, desk: Desk, row: int, marks: Sequence[PageMark]) -> np.ndarray:
        """Of the marks of one instance, at working size."""
        nothing = np.zeros(desk.sampler.size[::-1], bool)
        if (prompt := as_prompt(map(desk.mark, marks), desk.sampler.source.size)) is None:
            return nothing
        if not prompt.stands_alone:
            if not (tracked := desk.tracked(row, marks[0].instance)).any():
                return nothing
            prompt = replace(prompt, mask=tracked)
        with self._one_at_a_time:
            return self._network.outline(self._features(desk, row), prompt, nothing.shape)

    def _encode(self, desk: Desk, row: int) -> Features:
        return self._network.encode([desk.picture(row)])[0]

    @cached_property
    def _network(self) -> Sam2:
        return Masks.configure(Context(self._study, download=True), "").network
