"""The user's own masks, as the truth for the frames of a twin."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from surgtwin.evaluation.twin.tables import INSTRUMENTS, MaskScore
from surgtwin.inputs import InputError, collect
from surgtwin.inputs.annotated_video import AnnotatedVideo, annotations_in
from surgtwin.inputs.annotations.files import relabelled
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.skipped import listing, skipped_in
from surgtwin.inputs.annotations.sources import video_of
from surgtwin.inputs.card_fields import TOOL
from surgtwin.inputs.datasets.class_names import default_names
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.tracking.sides import category_of


class DrawnMasks:
    """Holds the masks that the user has drawn on the study's videos, and scores twins against them."""

    def __init__(
        self,
        study: StudyFolder,
        paths: Sequence[Path],
        mapping: Mapping[str, str],
        numbering_fps: float | None,
    ) -> None:
        self._study, self._numbering_fps, procedure = study, numbering_fps, study.settings.procedure
        category, found = category_of(procedure.instances), annotations_in(paths)
        labels = {shape.label for annotation in found for shape in annotation.shapes}
        defaults = default_names(sorted(labels), [*category, TOOL], mapping, "leave out")
        self.unknown_classes = [label for label, name in defaults.items() if not name]
        self.skipped = listing(skipped_in(found))
        self.unsampled = 0
        """How many of the images that were to be scored lie between the frames."""
        annotations = relabelled(found, [*category, TOOL], {**defaults, **mapping})
        drawn = dict.fromkeys(shape.label for each in annotations for shape in each.shapes if shape.mask)
        if paths and not drawn:
            advice = "These files hold no masks of the study's instances. Rename their classes with --map."
            raise InputError("\n".join([advice, *self.skipped]))

        # A row of the table is a set of labels. A file that names the graspers' sides is scored on them too.
        self._rows = {
            name: {name, *(n for n in category if category[n] == name)} for name in drawn if name != TOOL
        }
        instruments = {
            name
            for instance in filter(procedure.is_instrument, procedure.instances)
            for name in (instance, category[instance])
        }
        if instruments & drawn.keys() or TOOL in drawn:
            self._rows[INSTRUMENTS] = {TOOL, *instruments}
        self.by_video: dict[str | None, list[FrameAnnotation]] = defaultdict(list)
        for annotation in annotations:
            self.by_video[video_of(annotation.source, study.videos)].append(annotation)

    def scores(self, video: str, masks: xr.Dataset) -> Iterator[MaskScore]:
        """Yield a score for each drawn frame and category, except where the user's prompt made that mask."""
        if not (annotations := self.by_video.get(video)):
            return
        annotated = AnnotatedVideo(video, self._study.recording(video), self._numbering_fps)
        by_number: dict[int, list[FrameAnnotation]] = defaultdict(list)
        for picture, annotation in zip(collect(annotated.picture, annotations), annotations, strict=True):
            by_number[int(annotated.source.timeline.number[picture])].append(annotation)
        row_of = {number: row for row, number in enumerate(masks["source_frame"].to_numpy().tolist())}
        self.unsampled += len(by_number.keys() - row_of.keys())
        for number in sorted(by_number.keys() & row_of.keys()):
            frame = masks[["mask", "prompted_by"]].isel(frame=row_of[number]).load()
            for name, labels in self._rows.items():
                shapes = [
                    shape for each in by_number[number] for shape in each.shapes if shape.label in labels
                ]
                own = frame.isel(instance=np.isin(frame["instance"].to_numpy().tolist(), list(labels)))
                is_known = bool(shapes) or any(each.is_complete for each in by_number[number])
                if (
                    is_known
                    and all(shape.mask for shape in shapes)
                    and not (own["prompted_by"] == "user").any()
                ):
                    found, truth = own["mask"].to_numpy().any(0), _pixels(shapes, frame)
                    iou = (found & truth).sum() / (found | truth).sum() if truth.any() else np.nan
                    yield MaskScore(video, number, name, float(iou), bool(found.any() and not truth.any()))


def _pixels(shapes: Sequence[Shape], frame: xr.Dataset) -> np.ndarray:
    """Return what some masks of the source picture cover together, on a result's grid."""
    grid = np.ix_(*(frame[axis].to_numpy().round().astype(int) for axis in "yx"))
    blank = np.zeros((frame.sizes["y"], frame.sizes["x"]), bool)
    return np.any([blank, *(shape.mask.pixels()[grid] for shape in shapes if shape.mask)], axis=0)
