"""`surgtwin import-prompts`: other tools' annotations become rows of `prompts/NAME.csv`."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from surgtwin.exchange.instance_names import InstanceNamer
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.annotated_video import AnnotatedVideo, annotations_in
from surgtwin.inputs.annotations.files import relabelled
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.skipped import listing, skipped_in
from surgtwin.inputs.annotations.sources import numbered, video_of
from surgtwin.inputs.prompts.edits import PromptRevision
from surgtwin.inputs.prompts.file import Mark
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.tracking.sides import category_of
from surgtwin.stages.base.context import Context


@dataclass(frozen=True)
class Imported:
    """Holds one video's prompt file after an import, and counts the prompts added and left out."""

    revision: PromptRevision
    added: int
    """Prompts, which may have several rows each."""
    left_out: int
    """Prompts that were left out, because the file has another for that instance and sampled frame."""
    thinned: int
    """Prompts that were left out, because the annotations have several for an instance and sampled frame."""
    skipped: Sequence[Shape]
    has_prompts: bool
    """Whether the annotations gave any prompt, new or not."""


class _Prompt(NamedTuple):
    picture: int
    instance: str
    shape: Shape


def import_prompts(
    study: StudyFolder,
    paths: Sequence[Path],
    video: str | None,
    mapping: Mapping[str, str],
    numbering_fps: float | None,
) -> dict[str, Imported]:
    """Add the annotations in `paths` to the videos' prompts, and return the outcome for each video.

    Shapes that are not understood are listed and skipped. Nothing is written unless every file can be used.
    """
    study.require([video] if video else [])
    found = annotations_in(paths)
    annotations = relabelled(found, list(category_of(study.settings.procedure.instances)), mapping)
    is_any_drawn = any(shape.is_drawn for annotation in annotations for shape in annotation.shapes)
    by_video = _by_video(annotations, study.videos, video) if is_any_drawn else {}
    merged = collect(lambda name: _merged(study, name, by_video[name], numbering_fps), by_video)
    skipped = listing(chain(skipped_in(found), *(each.skipped for each in merged)))
    if not any(each.has_prompts for each in merged):
        raise InputError("\n".join(["These files hold no shapes to import.", *skipped]))
    for each in merged:
        if each.added:
            each.revision.save()
    for line in skipped:
        console.print(line)
    for name, each in zip(by_video, merged, strict=True):
        if each.thinned:
            console.print(
                f"{name} keeps one prompt for each instance and sampled frame. Left out: {each.thinned:,}."
            )
        if Context(study).has_prompter and each.has_prompts and not each.revision.file.hands_over:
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


def _merged(
    study: StudyFolder, name: str, annotations: Sequence[FrameAnnotation], numbering_fps: float | None
) -> Imported:
    """Return a video's prompts together with those that its annotations give. Its own outrank the others."""
    video = AnnotatedVideo(name, study.recording(name), numbering_fps)
    source, revision = video.source, PromptRevision.read(study, name)
    # A stray picture of another size is skipped. If none fits, the annotations are refused.
    fitting = [each for each in annotations if not video.size_problem(each)] or annotations
    strays = [
        Shape("", None, problem=f"it was {problem}", place=each.place)
        for each in annotations
        if (problem := video.size_problem(each))
    ]
    namer = InstanceNamer(study.settings.procedure.instances, source.size)
    found = [
        _Prompt(picture, instance, shape)
        for picture, here in _by_picture(video, fitting)
        for instance, shape in namer.on_picture(here).items()
    ]
    samples = source.timeline.sample(study.settings.frames.fps).tolist()
    prompts, file = _thinned(found, samples), revision.file

    old = list(zip(file.place(source.timeline, source.size), file.marks, strict=True))
    on_picture = {(picture, mark.instance) for picture, mark in old}
    on_frame = {(bisect_left(samples, at), m.instance) for at, m in old if m.kind not in ("gone", "auto")}
    own, marks, added, left_out = set(file.marks), list(file.marks), 0, 0
    for picture, instance, shape in prompts:
        new = set(_marks(revision.when(source, picture), instance, shape))
        if (picture, instance) in on_picture or (
            shape.is_drawn and (bisect_left(samples, picture), instance) in on_frame
        ):
            left_out += not new <= own
        else:
            marks += new
            added += 1
    thinned, skipped = len(found) - len(prompts), strays + namer.skipped
    return Imported(revision.changed(marks, source), added, left_out, thinned, skipped, bool(found))


def _by_picture(
    video: AnnotatedVideo, annotations: Sequence[FrameAnnotation]
) -> list[tuple[int, list[FrameAnnotation]]]:
    """Return the position of each annotated picture in the recording, in order, with its annotations."""
    by_picture: dict[int, list[FrameAnnotation]] = defaultdict(list)
    for picture, annotation in zip(collect(video.picture, annotations), annotations, strict=True):
        # A tool that counts more finely than the video may end a track on its last picture.
        if ended := {shape.key for shape in annotation.shapes if shape.is_gone}:
            picture += any(s.key in ended for each in by_picture.get(picture, ()) for s in each.shapes)
        if picture < len(video.source.timeline.time_s):
            by_picture[picture].append(annotation)
    return sorted(by_picture.items())


def _thinned(prompts: Sequence[_Prompt], samples: Sequence[int]) -> list[_Prompt]:
    """Return at most one of the ordered prompts for each instance and sampled frame, and a `gone` after it.

    A frame is given the prompts since the frame before, and each starts the track afresh, so the last is
    kept. If that lies between the two, and the track goes on from a prompt on the frame before, none is.
    """
    groups = defaultdict(list)
    for prompt in prompts:
        groups[prompt.instance, bisect_left(samples, prompt.picture)].append(prompt)
    sampled = set(samples)
    on_frame = {key for key, (*_, last) in groups.items() if last.picture in sampled and last.shape.is_drawn}
    kept = []
    for (instance, frame), group in groups.items():
        drawn = [prompt for prompt in group if prompt.shape.is_drawn]
        is_unbroken = (instance, frame - 1) in on_frame and drawn == group[: len(drawn)]
        if (instance, frame) in on_frame or not is_unbroken:
            kept += drawn[-1:]
        if group[-1].shape.is_gone:
            kept.append(group[-1])
    return kept


def _marks(when: float, instance: str, shape: Shape) -> Iterator[Mark]:
    if shape.is_gone:
        yield Mark(when, instance, "gone")
    if shape.mask:
        yield Mark(when, instance, "mask", mask=shape.mask)
    if shape.box:
        yield Mark(when, instance, "box", shape.box)
    yield from (Mark(when, instance, "point", point) for point in shape.points)
