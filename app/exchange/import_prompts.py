"""`surgtwin import-prompts`: other tools' annotations become rows of `prompts/NAME.csv`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.annotated_video import AnnotatedVideo, annotations_in
from surgtwin.inputs.annotations.files import relabelled
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.sources import numbered, video_of
from surgtwin.inputs.prompts.edits import PromptRevision
from surgtwin.inputs.prompts.file import Mark
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.tracking.sides import assign_sides, categories, category_of
from surgtwin.stages.base.context import Context


@dataclass(frozen=True)
class Imported:
    """Holds one video's prompt file after an import, and counts the prompts added and left out."""

    revision: PromptRevision
    added: int
    """Prompts, which may have several rows each."""
    left_out: int
    """Prompts that were left out, because the file has another for that instance and picture."""


def import_prompts(
    study: StudyFolder,
    paths: Sequence[Path],
    video: str | None,
    mapping: Mapping[str, str],
    numbering_fps: float | None,
) -> dict[str, Imported]:
    """Add the annotations in `paths` to the videos' prompts, and return the outcome for each video.

    Nothing is written unless every file can be used.
    """
    study.require([video] if video else [])
    known = list(category_of(study.settings.procedure.instances))
    annotations = relabelled(annotations_in(paths), known, mapping)
    if not any(annotation.shapes for annotation in annotations):
        raise InputError("These files hold no shapes to import.")
    by_video = _by_video(annotations, study.videos, video)
    merged = collect(lambda name: _Video(study, name, numbering_fps).merge(by_video[name]), by_video)
    for each in merged:
        if each.added:
            each.revision.save()
    for name, each in zip(by_video, merged, strict=True):
        if Context(study).has_prompter and not each.revision.file.hands_over:
            console.print(
                f"The prompter now finds only the prompted instances of {name}. "
                "A row of kind auto lets it fill in the rest."
            )
    return dict(zip(by_video, merged, strict=True))


def _by_video(
    annotations: Sequence[FrameAnnotation], videos: Sequence[str], only: str | None
) -> dict[str, list[FrameAnnotation]]:
    named = {source: video_of(source, videos) for source in {annotation.source for annotation in annotations}}
    grouped: dict[str | None, list[FrameAnnotation]] = defaultdict(list)
    for annotation in annotations:
        grouped[named[annotation.source]].append(annotation)
    if only and only in grouped:
        return {only: grouped[only]}
    if not (unmatched := grouped.pop(None, [])) and not only:
        return {name: each for name, each in grouped.items() if name}
    origins = {_origin(annotation): annotation.source for annotation in (annotations if only else unmatched)}
    if only and len(origins) == 1 and not grouped:
        return {only: unmatched}
    found = ", ".join(repr(source) for source in list(origins.values())[:10])
    if only:
        raise SettingsError(f"The annotations are of other videos than {only}: {found}.")
    raise SettingsError(f"No video of the study matches {found}. Say which one is meant with --video.")


def _origin(annotation: FrameAnnotation) -> object:
    """Return a value that is the same for all annotations of one video."""
    return (
        (PurePosixPath(annotation.source).parent, numbered(annotation.source)[0])
        if annotation.is_complete
        else annotation.source
    )


class _Video:
    def __init__(self, study: StudyFolder, name: str, numbering_fps: float | None) -> None:
        self._video = AnnotatedVideo(name, study.recording(name), numbering_fps)
        self._source = self._video.source
        self._revision = PromptRevision.read(study, name)
        self._instances = study.settings.procedure.instances
        self._families = categories(self._instances)
        self._tracks: dict[object, str] = {}
        """The instance of each of a video format's tracks that is in view."""

    def merge(self, annotations: Sequence[FrameAnnotation]) -> Imported:
        source, file = self._source, self._revision.file
        old = list(zip(file.place(source.timeline, source.size), file.marks, strict=True))
        taken = {(picture, mark.instance) for picture, mark in old}
        by_picture: dict[int, list[FrameAnnotation]] = defaultdict(list)
        for picture, annotation in zip(collect(self._video.picture, annotations), annotations, strict=True):
            # A tool that counts more finely than the video may end a track on its last picture.
            drawn = {shape.key for each in by_picture[picture] for shape in each.shapes}
            picture += any(shape.is_gone and shape.key in drawn for shape in annotation.shapes)
            if picture < len(source.timeline.time_s):
                by_picture[picture].append(annotation)

        marks, in_view, added, kept = list(file.marks), set[str](), 0, 0
        for picture, here in sorted(by_picture.items()):
            try:
                shapes = self._named(here)
            except ValueError as problem:
                raise InputError(f"{here[0].source}{_at(here[0])}: {problem}") from None
            if any(annotation.is_complete for annotation in here):
                shapes |= {name: Shape(name, None) for name in in_view - shapes.keys()}
            for instance, shape in shapes.items():
                (in_view.discard if shape.is_gone else in_view.add)(instance)
                new = set(_marks(self._revision.when(source, picture), instance, shape))
                if (picture, instance) not in taken:
                    marks, added = [*marks, *new], added + 1
                kept += (picture, instance) in taken and not new <= set(file.marks)
        return Imported(self._revision.changed(marks, source), added, kept)

    def _named(self, annotations: Sequence[FrameAnnotation]) -> dict[str, Shape]:
        """Return the shapes on one frame by instance. A track keeps its name until it leaves."""
        drawn = [
            shape.fitted(annotation.size, self._source.size)
            for annotation in annotations
            for shape in annotation.shapes
        ]
        left = {self._tracks.pop(s.key): s for s in drawn if s.is_gone and s.key in self._tracks}
        in_view = [shape for shape in drawn if shape.pixels(self._source.size).any()]
        names: dict[object, str] = {s.key: s.label for s in in_view if s.label in self._instances}
        names |= self._tracks
        for family in {shape.label for shape in in_view if shape.key not in names}:
            new = [shape for shape in in_view if shape.label == family and shape.key not in names]
            names |= self._by_side(new, set(names.values()))
        if not any(annotation.is_complete for annotation in annotations):
            untracked = {shape.key for shape in drawn if not shape.is_tracked}
            self._tracks = {key: name for key, name in names.items() if key not in untracked}

        named: dict[str, Shape] = {}
        for shape in in_view:
            instance = names[shape.key]
            named[instance] = _joined(named[instance], shape) if instance in named else shape
        return {instance: shape for instance, shape in left.items() if instance not in names.values()} | named

    def _by_side(self, shapes: Sequence[Shape], taken: set[str]) -> dict[object, str]:
        members = self._families[shapes[0].label]
        free = {side: name for name, side in members.items() if name not in taken}
        if len(shapes) > len(free):
            raise ValueError(f"there are more than {len(members)} of {shapes[0].label} in view.")
        sides = assign_sides([shape.pixels(self._source.size) for shape in shapes], free)
        return {shape.key: free[side] for shape, side in zip(shapes, sides, strict=True)}


def _joined(first: Shape, second: Shape) -> Shape:
    """Return two shapes of one instance as one. An instrument behind tissue is often drawn in pieces."""
    if first.box and second.box:
        raise ValueError(f"there are two boxes of {first.label}, and an instance is one object.")
    mask = first.mask | second.mask if first.mask and second.mask else first.mask or second.mask
    return replace(first, box=first.box or second.box, points=first.points + second.points, mask=mask)


def _at(annotation: FrameAnnotation) -> str:
    return "" if annotation.clock == "name" else f", {annotation.clock} = {annotation.when:.10g}"


def _marks(when: float, instance: str, shape: Shape) -> Iterator[Mark]:
    if shape.is_gone:
        yield Mark(when, instance, "gone")
    if shape.mask:
        yield Mark(when, instance, "mask", mask=shape.mask)
    if shape.box:
        yield Mark(when, instance, "box", shape.box)
    yield from (Mark(when, instance, "point", point) for point in shape.points)
