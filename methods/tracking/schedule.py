"""A prompts result as the tracker takes it: image by image."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.prompts.file import Mark
from surgtwin.inputs.video.source import Size
from surgtwin.methods.coordinates import source_size
from surgtwin.methods.tracking.prompts import Detections, Point, Prompt, PromptedImage
from surgtwin.methods.tracking.sides import categories
from surgtwin.storage_schema.keys import fingerprint

if TYPE_CHECKING:
    import xarray as xr

_MARK = ("mark_picture", "mark_instance", "mark_kind", "mark_position", "mark_mask")


class PromptSchedule:
    """Gives the tracker the user's prompts and the prompter's detections, frame by frame."""

    def __init__(self, prompts: xr.Dataset) -> None:
        self._result, self._size = prompts, source_size(prompts)
        self._instances: list[str] = prompts["instance"].to_numpy().tolist()
        self._time_s, self._marked_s = prompts["time_s"].to_numpy(), prompts["picture_time_s"].to_numpy()
        self._proposing, self._proposal, self._sure = (
            prompts[name].to_numpy() for name in ("proposing", "proposal", "sure")
        )
        self._sides = [
            {self._instances.index(instance): side for instance, side in members.items()}
            for members in categories(self._instances).values()
        ]
        self._marks: dict[int, dict[int, list[Mark]]] = defaultdict(lambda: defaultdict(list))
        """By the frame that they first affect, and by their picture."""
        columns = (prompts[name].to_numpy().tolist() for name in _MARK)
        for picture, instance, kind, position, mask in zip(*columns, strict=True):
            if kind != "auto":
                time_s, known = float(self._marked_s[picture]), tuple(filter(np.isfinite, position))
                mark = Mark(time_s, instance, kind, known, RunLength.parse(mask) if mask else None)
                self._marks[int(np.searchsorted(self._time_s, time_s))][picture].append(mark)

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
                yield PromptedImage(between, self._marked_s[picture], prompts, is_frame=False)
        yield PromptedImage(
            rgb, self._time_s[row], on_frame, detections=self._detections(row), content=content
        )

    def by_user(self, row: int) -> np.ndarray:
        """Return (instances,) bool: which the user prompted on a frame, or since the one before."""
        marks = (mark for marks in self._marks.get(row, {}).values() for mark in marks)
        return np.isin(self._instances, [mark.instance for mark in marks if mark.kind != "gone"])

    def past(self, row: int) -> str:
        """Return a fingerprint of all the prompts and detections that the frames before `row` are given."""
        marks = sorted(m for at, each in self._marks.items() if at < row for ms in each.values() for m in ms)
        arrays = b"".join(each[:row].tobytes() for each in (self._proposing, self._proposal, self._sure))
        rows = [(mark.when, mark.instance, mark.kind, mark.position, str(mark.mask)) for mark in marks]
        return fingerprint([rows, hashlib.sha256(arrays).hexdigest()])

    def _detections(self, row: int) -> list[Detections]:
        detections = []
        for sides, spots, sure in zip(self._sides, self._proposal[row], self._sure[row], strict=True):
            if free := frozenset(n for n in sides if self._proposing[row, n]):
                prompts = [
                    Prompt((point,), box=(first, last) if np.isfinite(first).all() else None)
                    for point, first, last in (_points(spot, self._size) for spot in spots)
                    if np.isfinite(point).all()
                ]
                detections.append(Detections(sides, free, prompts, int(sure.sum())))
        return detections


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
