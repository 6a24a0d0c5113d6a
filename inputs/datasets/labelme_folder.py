"""A folder of LabelMe files, with their images."""

import json
import os
from dataclasses import replace
from itertools import groupby
from pathlib import Path, PurePosixPath

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import reading
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.labelme import read_labelme
from surgtwin.inputs.annotations.skipped import in_file, skipped_in
from surgtwin.inputs.datasets.folders import Tree, images_by_stem, source_name
from surgtwin.inputs.datasets.labelled_image import Contents, with_drawn_classes
from surgtwin.inputs.datasets.splits import part_of
from surgtwin.inputs.text import read_text, shown


def read(tree: Tree, held_out: bool) -> Contents | None:
    """Read the LabelMe files of a part, and pass over other JSON files. Return None if there are none."""
    annotations = {file: found for file in tree.files(r".*\.json") if (found := _annotation(file))}
    files, pairs = part_of(list(annotations), tree.root, held_out), []
    for folder, group in groupby(files, lambda file: file.parent):
        others = (base / name for base in (folder, folder.parent) for name in ("images", "frames", "img_dir"))
        nearby = images_by_stem(folder, *others)
        for file in (file for file in group if annotations[file].is_usable):
            image = _image(file, annotations[file].source.replace("\\", "/"), nearby)
            source = source_name(image, tree.root)
            pairs.append((image, replace(annotations[file], source=source)))
    skipped = skipped_in(annotations[file] for file in files)
    return Contents(with_drawn_classes(pairs), files, skipped=skipped) if files else None


def _annotation(path: Path) -> FrameAnnotation | None:
    with reading(path):
        content = json.loads(read_text(path))
        is_labelme = isinstance(content, dict) and "shapes" in content
        return in_file(shown(path), read_labelme(content)[0]) if is_labelme else None


def _image(path: Path, named: str, nearby: dict[str, Path]) -> Path:
    """Return the image that a file names or, since files get moved, one of that name that lies nearby."""
    if os.path.isfile(path.parent / named):  # noqa: PTH113 (Path.is_file would raise for a long name)
        return path.parent / named
    if not (image := nearby.get(PurePosixPath(named).stem.casefold()) or nearby.get(path.stem.casefold())):
        raise InputError(f"{shown(path)} names the picture {named}, which is not beside it.")
    return image
