"""One COCO or LabelMe file, with its images beside it."""

from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import read_annotations
from surgtwin.inputs.datasets.labelled_image import Contents, with_drawn_classes
from surgtwin.inputs.text import shown


def read_annotation_file(path: Path, *folders: Path) -> Contents:
    """Read one file. Its images are looked for in `folders`, beside it, and in images/ and frames/."""
    annotations = read_annotations(path)
    if not all(annotation.is_complete for annotation in annotations):
        raise InputError(f"{shown(path)} annotates a video. Bring it in with `surgtwin import-prompts`.")
    folders = (*folders, path.parent, path.with_name("images"), path.with_name("frames"))
    pairs = []
    for annotation in annotations:
        files = (folder / annotation.source for folder in folders)
        if not (file := next(filter(Path.is_file, files), None)):
            raise InputError(f"{shown(path)} names the picture {annotation.source}, which is not beside it.")
        pairs.append((file, annotation))
    return Contents(with_drawn_classes(pairs), [path])
