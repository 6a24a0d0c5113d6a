"""A prompts result as the tracker takes it: image by image."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.prompts.file import Mark
from surgtwin.inputs.video.source import Size
from surgtwin.methods.coordinates import source_size
from surgtwin.methods.tracking.prompts import Detection, Point, Prompt, PromptedImage
from surgtwin.methods.tracking.sides import categories, category_of
from surgtwin.storage_schema.keys import fingerprint

if TYPE_CHECKING:
    import xarray as xr

_MARK = ("mark_picture", "mark_instance", "mark_kind", "mark_position", "mark_mask")
_OBJECT = ("outline", "logit", "sureness", "token", "point")
_ROWS = 32


class PromptSchedule:
    """Gives the tracker the user's prompts and the prompter's detections, frame by frame."""

    def __init__(self, prompts: xr.Dataset, sightings: xr.Dataset | None = None) -> None:
        self._result, self._size = prompts, source_size(prompts)
        self._instances: list[str] = prompts["instance"].to_numpy().tolist()
        self._time_s, self._marked_s = prompts["time_s"].to_numpy(), prompts["picture_time_s"].to_numpy()
        self._sightings, self._proposing = sightings, prompts["proposing"].to_numpy()
        self._of_block = lru_cache(len(_OBJECT))(self._read_block)
        names, category = list(categories(self._instances)), category_of(self._instances)
        self._category = [names.index(category[instance]) for instance in self._instances]
        self._marks: dict[int, dict[int, list[Mark]]] = defaultdict(lambda: defaultdict(list))
        """By the frame that they first affect, and by their picture."""
        columns = (prompts[name].to_numpy().tolist() for name in _MARK)
        for picture, instance, kind, position, mask in zip(*columns, strict=True):
            if kind != "auto":
                time_s, known = float(self._marked_s[picture]), tuple(filter(np.isfinite, position))
                mark = Mark(time_s, instance, kind, known, RunLength.parse(mask) if mask else None)
                self._marks[int(np.searchsorted(self._time_s, time_s))][picture].append(mark)

    @property
    def has_marks(self) -> bool:
        """Say whether the user has marked anything, besides handing over to the prompter."""
        return bool(self._marks)

    def images(self, row: int, rgb: np.ndarray, content: np.ndarray) -> Iterator[PromptedImage]:
        """Yield the prompted images that lie between the frame before and this one, then the frame itself."""
        on_frame = {}
        for picture, marks in sorted(self._marks.get(row, {}).items()):
            prompts = {
                self._instances.index(name): as_prompt((m for m in marks if m.instance == name), self._size)
                for name in {mark.instance for mark in marks}
            }
            if self._marked_s[picture] == self._time_s[row]:
                on_frame = prompts
            else:
                between = self._result["rgb"][picture].to_numpy()
                yield PromptedImage(between, self._marked_s[picture], prompts, False, content=content)
        proposing = frozenset(np.flatnonzero(self._proposing[row]).tolist())
        yield PromptedImage(rgb, self._time_s[row], on_frame, True, self._detections(row), proposing, content)

    def by_user(self, row: int) -> np.ndarray:
        """Return (instances,) bool: which the user prompted on a frame, or since the one before."""
        marks = (mark for marks in self._marks.get(row, {}).values() for mark in marks)
        return np.isin(self._instances, [mark.instance for mark in marks if mark.kind != "gone"])

    def past(self, row: int) -> str:
        """Return a fingerprint of all the prompts and detections that the frames before `row` are given."""
        marks = sorted(m for at, each in self._marks.items() if at < row for ms in each.values() for m in ms)
        detections = None if self._sightings is None else self._sightings.attrs["key"]
        rows = [(mark.when, mark.instance, mark.kind, mark.position, str(mark.mask)) for mark in marks]
        return fingerprint([rows, detections, hashlib.sha256(self._proposing[:row].tobytes()).hexdigest()])

    def _detections(self, row: int) -> list[Detection]:
        if self._sightings is None or not self._proposing[row].any():
            return []
        outline, logit, sureness, token, point = (
            self._of_block(name, row // _ROWS)[row % _ROWS] for name in _OBJECT
        )
        return [
            Detection(
                outline == n + 1, token[n], logit[n, self._category], sureness[n], point[n] / self._size
            )
            for n in np.flatnonzero(np.isfinite(point[:, 0]))
        ]

    def _read_block(self, name: str, block: int) -> np.ndarray:
        assert self._sightings is not None
        return self._sightings[name][block * _ROWS : (block + 1) * _ROWS].to_numpy()


def as_prompt(marks: Iterable[Mark], size: Size) -> Prompt | None:
    """Return the prompt that one instance's marks on one picture make, or None if they say it is gone.

    Positions in source pixels become fractions of `size`.
    """
    points: dict[str, list[Point]] = defaultdict(list)
    mask = None
    for mark in sorted(marks):
        points[mark.kind] += _points(mark.position, size)
        mask = mark.mask.pixels() if mark.mask else mask
    box = (points["box"][0], points["box"][1]) if "box" in points else None
    return None if "gone" in points else Prompt(tuple(points["point"]), tuple(points["negative"]), box, mask)


def _points(position: Iterable[float], size: Size) -> list[Point]:
    return [(x, y) for x, y in (np.reshape(list(position), (-1, 2)) / size).tolist()]
