"""Tells which of the study's instances each of another tool's shapes is, and when an instance is gone."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape, united
from surgtwin.inputs.video.source import Size
from surgtwin.methods.tracking.sides import assign_sides, categories

_ENOUGH_PIXELS = 500
"""Of a shape, to tell where it enters the picture."""


class InstanceNamer:
    """Names the shapes on one video's annotated pictures, which it is given in order."""

    def __init__(self, instances: Sequence[str], size: Size) -> None:
        self._instances, self._families, self._size = instances, categories(instances), size
        self._tracks: dict[object, str] = {}
        """The instance of each of a video format's tracks that is in view."""
        self._in_view: set[str] = set()
        self.skipped: list[Shape] = []
        """The shapes that were understood, but can be no prompt."""

    def on_picture(self, annotations: Sequence[FrameAnnotation]) -> dict[str, Shape]:
        """Return the shapes on the next picture by instance, with one for each instance that is gone.

        No instance is gone where a skipped shape may be of it.
        """
        skipped_before, place = len(self.skipped), annotations[0].place
        shapes = [self._fitted(shape, each) for each in annotations for shape in each.shapes]
        ended = {self._tracks.pop(s.key) for s in shapes if s.is_gone and s.key in self._tracks}
        drawn = [shape for shape in shapes if shape.is_drawn]
        names = self._names(drawn, place)
        named = self._by_instance(drawn, names, place)

        doubted = {shape.label for shape in (*shapes, *self.skipped[skipped_before:]) if shape.problem}
        if any(annotation.is_complete for annotation in annotations):
            ended |= self._in_view
        else:
            untracked = {shape.key for shape in drawn if not shape.is_tracked}
            self._tracks = {key: name for key, name in names.items() if key not in untracked}
        gone = ended.difference(names.values(), *(self._families.get(label, [label]) for label in doubted))
        self._in_view = (self._in_view - gone) | named.keys()
        return {name: Shape(name, None) for name in sorted(gone)} | named

    def _fitted(self, shape: Shape, annotation: FrameAnnotation) -> Shape:
        try:
            return shape.fitted(annotation.size, self._size)
        except ValueError as problem:
            self._skip([shape], str(problem), annotation.place)
            return self.skipped[-1]

    def _names(self, drawn: Sequence[Shape], place: str) -> dict[object, str]:
        """Return the instance of each object in view, by its key. A track keeps its name until it leaves."""
        names = {shape.key: shape.label for shape in drawn if shape.label in self._instances} | self._tracks
        for family in sorted({shape.label for shape in drawn if shape.key not in names}):
            new = [shape for shape in drawn if shape.label == family and shape.key not in names]
            members = self._families[family]
            free = {side: name for name, side in members.items() if name not in names.values()}
            if len(new) > len(free):
                self._skip(new, f"there are more than {len(members)} of {family} in view.", place)
                continue
            sides = assign_sides([_coarse(shape.pixels(self._size)) for shape in new], free)
            names |= {shape.key: free[side] for shape, side in zip(new, sides, strict=True)}
        return names

    def _by_instance(self, drawn: Sequence[Shape], names: dict[object, str], place: str) -> dict[str, Shape]:
        """Return each instance's shapes as one. An instrument behind tissue is often drawn in pieces."""
        pieces = defaultdict(list)
        for shape in (shape for shape in drawn if shape.key in names):
            pieces[names[shape.key]].append(shape)
        for name, shapes in pieces.items():
            if len({shape.box for shape in shapes if shape.box}) > 1:
                problem = f"there are two boxes of {name}, and an instance is one object."
                self._skip([shape for shape in shapes if shape.box], problem, place)
                pieces[name] = [shape for shape in shapes if not shape.box]
        return {name: united(shapes)[0] for name, shapes in pieces.items() if shapes}

    def _skip(self, shapes: Iterable[Shape], problem: str, place: str) -> None:
        self.skipped += [Shape(shape.label, shape.identity, problem=problem, place=place) for shape in shapes]


def _coarse(mask: np.ndarray) -> np.ndarray:
    """Return a (height, width) mask on a coarser grid, if it is large. Its side is then found sooner."""
    step = max(1, math.isqrt(np.count_nonzero(mask) // _ENOUGH_PIXELS))
    coarse = mask[step // 2 :: step, step // 2 :: step]
    return coarse if coarse.any() else mask
