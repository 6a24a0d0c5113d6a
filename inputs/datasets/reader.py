"""Reads a dataset of any known layout, telling which it is from its files."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.skipped import listing
from surgtwin.inputs.datasets import (
    cholecinstanceseg,
    cholecseg8k,
    cholect50,
    endoscapes,
    labelme_folder,
    yolo,
)
from surgtwin.inputs.datasets.annotation_file import read_annotation_file
from surgtwin.inputs.datasets.class_names import with_study_names
from surgtwin.inputs.datasets.folders import Tree
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage
from surgtwin.inputs.datasets.yolo_layout import YAML_SUFFIXES, find_layout, read_layout
from surgtwin.inputs.text import shown
from surgtwin.storage_schema.digests import sha256

# Each module has `find`, which lists its annotation files in a tree, and `read`, which reads them.
_PUBLIC = {
    "Endoscapes": endoscapes,
    "CholecSeg8k": cholecseg8k,
    "CholecInstanceSeg": cholecinstanceseg,
    "CholecT50": cholect50,
}
_ACCEPTED = f"""Give one of these, unpacked:
- one file of COCO, LabelMe or CVAT for images, with its images beside it;
- the folder of one of {", ".join(_PUBLIC)};
- a folder of LabelMe files with their images;
- a YOLO dataset: its YAML file, or a folder with data.yaml, classes.txt or obj.names."""


class Dataset(NamedTuple):
    """Holds a dataset's images, labelled with the study's names."""

    images: list[LabelledImage]
    left_out: list[str]
    """The dataset's classes that were dropped because the study has no such name."""
    digest: str
    """The SHA-256 of the one annotation file, or one over the names and contents of all that were read."""
    skipped: list[str]
    """Lines that tell the user what was not understood."""


def read_dataset(
    path: Path, known: Sequence[str], mapping: Mapping[str, str], *, held_out: bool = False
) -> Dataset:
    """Read the dataset in a folder or a file, and give its classes the names in `known`.

    `mapping` renames classes, and an empty name leaves one out. Of a dataset with splits, the training part
    is read, or with `held_out` the validation and test parts. One without splits is read whole either way.
    """
    contents = _read_folder(path, held_out) if path.is_dir() else _read_file(path, held_out)
    skipped = listing(contents.skipped)
    if skipped and not any(shape.is_drawn for image in contents.images for shape in image.annotation.shapes):
        raise InputError("\n".join([f"No shape in {shown(path)} is understood.", *skipped]))
    images, left_out = with_study_names(contents, known, mapping)
    if contents.files == [path]:
        return Dataset(images, left_out, sha256(path), skipped)
    digests = "".join(f"{sha256(file)} {file.name}\n" for file in contents.files)
    return Dataset(images, left_out, hashlib.sha256(digests.encode(errors="replace")).hexdigest(), skipped)


def _read_file(path: Path, held_out: bool) -> Contents:
    suffix = path.suffix.casefold()
    if not path.exists():
        raise InputError(f"{shown(path)} does not exist. {_ACCEPTED}")
    if suffix in YAML_SUFFIXES:
        folder = path.parent.resolve()
        return yolo.read(read_layout(folder / path.name), folder, held_out)
    if suffix == ".json" and endoscapes.has_its_classes(path):
        return endoscapes.read_file(path)
    if suffix in (".json", ".xml"):
        return read_annotation_file(path)
    raise InputError(f"{shown(path)} is not a known kind of dataset. {_ACCEPTED}")


def _read_folder(path: Path, held_out: bool) -> Contents:
    tree = Tree(path.resolve())
    public = {name: files for name, module in _PUBLIC.items() if (files := module.find(tree))}
    if len(public) > 1:
        raise InputError(
            f"{shown(tree.root)} holds {' and '.join(public)}. Give the folder of one at a time."
        )
    if public:
        name, files = public.popitem()
        return _PUBLIC[name].read(tree, files, held_out)
    layout = find_layout(tree)
    # LabelMe's users also keep a classes.txt, so its files outrank that, though not a YAML file.
    is_yaml = layout is not None and layout.file.suffix.casefold() in YAML_SUFFIXES
    if not is_yaml and (contents := labelme_folder.read(tree, held_out)):
        return contents
    if layout:
        return yolo.read(layout, tree.root, held_out)
    if len(of_cvat := tree.files(r"annotations\.xml")) == 1:
        return read_annotation_file(of_cvat[0])
    raise InputError(f"{shown(tree.root)} is not a known kind of dataset. {_ACCEPTED}")
