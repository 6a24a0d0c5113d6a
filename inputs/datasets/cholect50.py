"""CholecT50: which instruments are in each frame and, in some releases, a box around each one's tip."""

from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.datasets.folders import Tree, image_size, images_by_stem
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage
from surgtwin.inputs.labels.triplets import TRIPLETS, CholecT50File
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.source import Size

_INSTRUMENTS = tuple(dict.fromkeys(triplet.instrument for triplet in TRIPLETS))
"""In the order of their numbers."""
_CLASSES = frozenset(_INSTRUMENTS)


def find(tree: Tree) -> list[Path]:
    """Return the label files, of which each video has one."""
    return [file for file in tree.files(r"vid\d+\.json") if file.parent.name.casefold() == "labels"]


def read(tree: Tree, files: list[Path], held_out: bool) -> Contents:
    """Read every labelled frame. The download does not say which videos are for training."""
    return Contents([image for file in files for image in _video(file)], files, "leave out")


def _video(path: Path) -> list[LabelledImage]:
    video, rows_of = path.stem, CholecT50File.read(path).annotations
    frames = images_by_stem(path.parent.parent / "videos" / video)
    if missing := [number for number in rows_of if f"{number:06}" not in frames]:
        raise InputError(
            f"{shown(path)} labels {len(missing):,} frames that have no image, such as "
            f"videos/{video}/{missing[0]:06}.png. Put videos/ beside labels/, or remove this label file."
        )
    files = {number: frames[f"{number:06}"] for number in sorted(rows_of)}
    if not files:
        return []
    size = image_size(files[min(files)])
    return [_labelled(file, f"{video}/{file.name}", size, rows_of[number]) for number, file in files.items()]


def _labelled(file: Path, source: str, size: Size, rows: list[list[float]]) -> LabelledImage:
    # An instrument has a row for each thing that it does, all with the same box.
    boxes = dict.fromkeys((found, tuple(row[3:7])) for row in rows if (found := _instrument(row)))
    shapes, unplaced = [], set()
    for number, (name, (left, top, width, height)) in enumerate(boxes):
        # The box is in fractions of the image, and is all −1 where none was drawn.
        if width > 0 and height > 0 and -width < left < 1 and -height < top < 1:
            corners = (max(left, 0), max(top, 0), min(left + width, 1), min(top + height, 1))
            box = tuple(round(share * side, 2) for share, side in zip(corners, (*size, *size), strict=True))
            shapes.append(Shape(name, number, box))
        else:
            unplaced.add(name)
    return LabelledImage(file, FrameAnnotation(source, size, shapes), _CLASSES, frozenset(unplaced))


def _instrument(row: list[float]) -> str | None:
    triplet, instrument = row[:2]
    if 0 <= instrument < len(_INSTRUMENTS):
        return _INSTRUMENTS[int(instrument)]
    return TRIPLETS[int(triplet)].instrument if triplet >= 0 else None
