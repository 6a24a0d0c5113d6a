"""One file of COCO, LabelMe or CVAT for images, with its images beside it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import read_annotations
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.skipped import skipped_in
from surgtwin.inputs.datasets.labelled_image import Contents, with_drawn_classes
from surgtwin.inputs.text import shown


def read_annotation_file(path: Path, *folders: Path) -> Contents:
    """Read one file. Its images are looked for in `folders`, beside it, and in images/ and frames/."""
    annotations = read_annotations(path)
    if not all(annotation.is_complete for annotation in annotations):
        raise InputError(f"{shown(path)} annotates a video. Bring it in with `surgtwin import-prompts`.")
    folders = (*folders, path.parent, path.with_name("images"), path.with_name("frames"))
    pairs = []
    for annotation in (annotation for annotation in annotations if annotation.is_usable):
        # Path.is_file would raise for a name that is too long.
        if not (file := next(filter(os.path.isfile, _places(path, annotation, folders)), None)):
            raise InputError(f"{shown(path)} names the picture {annotation.source}, which is not beside it.")
        pairs.append((file, annotation))
    return Contents(with_drawn_classes(pairs), [path], skipped=skipped_in(annotations))


def _places(path: Path, annotation: FrameAnnotation, folders: Sequence[Path]) -> Iterator[Path]:
    names = [annotation.source]
    if annotation.clock == "frame" and path.suffix.casefold() == ".xml":
        # CVAT exports a video's frames with no folder of the video's name, and often as .PNG.
        names.append(annotation.source.split("/", 1)[-1])
        names += [name.removesuffix(".png") + ".PNG" for name in names]
    return (folder / name for name in names for folder in folders)
