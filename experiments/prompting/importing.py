"""`surgtwin import-prompts`: other tools' annotations become rows of `prompts/NAME.csv`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.annotations.files import SUFFIXES, read_sheets, relabelled
from surgtwin.inputs.annotations.sheet import Shape, Sheet
from surgtwin.inputs.limits import LEAST_FPS, MOST_FPS
from surgtwin.inputs.prompt_edits import Revision
from surgtwin.inputs.prompts import Mark, picture_at
from surgtwin.inputs.recording import PICTURE_SUFFIXES, visible
from surgtwin.inputs.study import Study
from surgtwin.models.sides import by_entry, categories


@dataclass(frozen=True)
class Imported:
    revision: Revision
    added: int
    """Prompts, which may have several rows each."""
    kept: int
    """Prompts that were left out, because the file has another for that instance and picture."""


def import_prompts(
    study: Study,
    paths: Sequence[Path],
    video: str | None,
    mapping: Mapping[str, str],
    numbering_fps: float | None,
) -> dict[str, Imported]:
    """Adds to what the videos have. Nothing is written unless every file can be used."""
    study.require([video] if video else [])
    if numbering_fps is not None and not LEAST_FPS <= numbering_fps <= MOST_FPS:
        raise SettingsError(f"--numbering-fps must lie between {LEAST_FPS} and {MOST_FPS}.")
    files = [file for path in paths for file in (_in_folder(path) if path.is_dir() else [path])]
    instances = study.settings.procedure.instances
    known = list(dict.fromkeys([*instances, *categories(instances)]))
    sheets = relabelled([sheet for each in collect(read_sheets, files) for sheet in each], known, mapping)
    if not any(sheet.shapes for sheet in sheets):
        raise InputError("These files hold no shapes to import.")
    by_video = _by_video(sheets, study.videos, video)
    merged = collect(lambda name: _Video(study, name, numbering_fps).merge(by_video[name]), by_video)
    for each in merged:
        if each.added:
            each.revision.save()
    return dict(zip(by_video, merged, strict=True))


def _in_folder(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.casefold() in SUFFIXES]


def video_of(source: str, videos: Iterable[str]) -> str | None:
    """The video that a file is; or that a picture's folder names, or its own name before the frame number."""
    path, by_words = PurePosixPath(source), {_words(video): video for video in videos}
    if path.suffix.casefold() not in PICTURE_SUFFIXES:
        uploaded = re.sub(r"^[0-9a-f]{8}-", "", path.stem)  # Label Studio puts this before a name.
        return next((by_words[w] for w in map(_words, (source, path.stem, uploaded)) if w in by_words), None)
    before_number = _words(_numbered(source)[0])
    inside = sorted((words for words in by_words if words in before_number), key=len, reverse=True)
    return next(
        (by_words[w] for w in (*map(_words, path.parent.parts[::-1]), *inside) if w in by_words), None
    )


def _words(name: str) -> str:
    """With spaces around each, so that video1 is not found in video10."""
    return " ".join(["", *re.findall(r"[^\W_]+", name.casefold()), ""])


def _numbered(picture: str) -> tuple[str, int | None]:
    """What a picture's name has before its last number, and that number. Roboflow adds a hash to names."""
    stem = re.sub(r"_\w{3,4}\.rf\.\w+$", "", PurePosixPath(picture).stem)
    match = re.fullmatch(r"(.*?)(\d+)\D*", stem)
    return (match[1], int(match[2])) if match else (stem, None)


def _by_video(sheets: Sequence[Sheet], videos: Sequence[str], only: str | None) -> dict[str, list[Sheet]]:
    named = {source: video_of(source, videos) for source in {sheet.source for sheet in sheets}}
    grouped: dict[str | None, list[Sheet]] = defaultdict(list)
    for sheet in sheets:
        grouped[named[sheet.source]].append(sheet)
    if only and only in grouped:
        return {only: grouped[only]}
    if not (strays := grouped.pop(None, [])) and not only:
        return {name: each for name, each in grouped.items() if name}
    origins = {_origin(sheet): sheet.source for sheet in (sheets if only else strays)}
    if only and len(origins) == 1 and not grouped:
        return {only: strays}
    found = ", ".join(repr(source) for source in list(origins.values())[:10])
    if only:
        raise SettingsError(f"The annotations are of other videos than {only}: {found}.")
    raise SettingsError(f"No video of the study matches {found}. Say which one is meant with --video.")


def _origin(sheet: Sheet) -> object:
    """The same for all sheets of one video."""
    return (
        (PurePosixPath(sheet.source).parent, _numbered(sheet.source)[0])
        if sheet.is_complete
        else sheet.source
    )


class _Video:
    def __init__(self, study: Study, name: str, numbering_fps: float | None) -> None:
        recording = study.recording(name)
        self._name, self._source = name, recording.open()
        self._numbering_fps = numbering_fps or recording.numbering_fps
        self._revision = Revision.read(study, name)
        self._instances = study.settings.procedure.instances
        self._families = categories(self._instances)
        self._tracks: dict[object, str] = {}
        """The instance of each of a video format's tracks that is in view."""

    def merge(self, sheets: Sequence[Sheet]) -> Imported:
        source, file = self._source, self._revision.file
        old = list(zip(file.place(source.timeline, source.size), file.marks, strict=True))
        taken = {(picture, mark.instance) for picture, mark in old}
        by_picture: dict[int, list[Sheet]] = defaultdict(list)
        for picture, sheet in zip(collect(self._picture, sheets), sheets, strict=True):
            # A tool that counts more finely than the video may end a track on its last picture.
            drawn = {shape.key for each in by_picture[picture] for shape in each.shapes}
            picture += any(shape.is_gone and shape.key in drawn for shape in sheet.shapes)
            if picture < len(source.timeline.time_s):
                by_picture[picture].append(sheet)

        marks, in_view, added, kept = list(file.marks), set[str](), 0, 0
        for picture, here in sorted(by_picture.items()):
            try:
                shapes = self._named(here)
            except ValueError as problem:
                raise InputError(f"{here[0].source}{_at(here[0])}: {problem}") from None
            if any(sheet.is_complete for sheet in here):
                shapes |= {name: Shape(name, None) for name in in_view - shapes.keys()}
            for instance, shape in shapes.items():
                (in_view.discard if shape.is_gone else in_view.add)(instance)
                new = set(_marks(self._revision.when(source, picture), instance, shape))
                if (picture, instance) not in taken:
                    marks, added = [*marks, *new], added + 1
                kept += (picture, instance) in taken and not new <= set(file.marks)
        return Imported(self._revision.changed(marks, source), added, kept)

    def _picture(self, sheet: Sheet) -> int:
        try:
            if not sheet.is_relative and sheet.size != self._source.size:
                sizes = "{}×{}, but {} is {}×{}".format(*sheet.size, self._name, *self._source.size)
                raise InputError(f"The annotations were made on a picture of {sizes}.")
            if sheet.clock != "name":
                return picture_at(self._source.timeline, sheet.clock, sheet.when)
            if (number := _numbered(sheet.source)[1]) is None:
                raise ValueError("its name has no number, so its time is unknown.")
            if self._numbering_fps is None:
                raise SettingsError(
                    f"Give --numbering-fps, the rate that the number in {sheet.source} counts in: "
                    "the video's own for frame numbers from 0, or 1 for seconds."
                )
            return picture_at(self._source.timeline, "time_s", number / self._numbering_fps)
        except ValueError as problem:
            raise InputError(f"{sheet.source}: {problem}") from None

    def _named(self, sheets: Sequence[Sheet]) -> dict[str, Shape]:
        """By instance. A track keeps its name until it leaves."""
        drawn = [shape.fitted(sheet.size, self._source.size) for sheet in sheets for shape in sheet.shapes]
        left = {self._tracks.pop(s.key): s for s in drawn if s.is_gone and s.key in self._tracks}
        in_view = [shape for shape in drawn if shape.pixels(self._source.size).any()]
        names: dict[object, str] = {s.key: s.label for s in in_view if s.label in self._instances}
        names |= self._tracks
        for family in {shape.label for shape in in_view if shape.key not in names}:
            new = [shape for shape in in_view if shape.label == family and shape.key not in names]
            names |= self._by_side(new, set(names.values()))
        if not any(sheet.is_complete for sheet in sheets):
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
        sides = by_entry([shape.pixels(self._source.size) for shape in shapes], free)
        return {shape.key: free[side] for shape, side in zip(shapes, sides, strict=True)}


def _joined(first: Shape, second: Shape) -> Shape:
    """An instrument behind tissue is often drawn in pieces."""
    if first.box and second.box:
        raise ValueError(f"there are two boxes of {first.label}, and an instance is one object.")
    mask = first.mask | second.mask if first.mask and second.mask else first.mask or second.mask
    return replace(first, box=first.box or second.box, points=first.points + second.points, mask=mask)


def _at(sheet: Sheet) -> str:
    return "" if sheet.clock == "name" else f", {sheet.clock} = {sheet.when:.10g}"


def _marks(when: float, instance: str, shape: Shape) -> Iterator[Mark]:
    if shape.is_gone:
        yield Mark(when, instance, "gone")
    if shape.mask:
        yield Mark(when, instance, "mask", mask=shape.mask)
    if shape.box:
        yield Mark(when, instance, "box", shape.box)
    yield from (Mark(when, instance, "point", point) for point in shape.points)
