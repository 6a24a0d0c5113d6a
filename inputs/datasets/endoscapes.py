"""Endoscapes: COCO files of five structures and of instruments, as masks and as boxes."""

import json
import re
from dataclasses import replace
from pathlib import Path

from surgtwin.inputs.annotations.files import reading
from surgtwin.inputs.annotations.frame_annotation import Shape
from surgtwin.inputs.card_fields import TOOL
from surgtwin.inputs.datasets.annotation_file import read_annotation_file
from surgtwin.inputs.datasets.folders import Tree
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage
from surgtwin.inputs.datasets.splits import part_of
from surgtwin.inputs.text import read_text

_CLASSES = frozenset({"cystic_plate", "calot_triangle", "cystic_artery", "cystic_duct", "gallbladder", TOOL})
# These operations are also in Cholec80 or CholecT50, under other numbers, by CAMMA's list of overlaps.
_CHOLEC_NUMBERS = {1: 67, 2: 68, 3: 70, 4: 71, 7: 72, 10: 96, 33: 110, 121: 66, 127: 103}


def find(tree: Tree) -> list[Path]:
    """Return the files of boxes and of masks. Those in other folders, such as all/, only repeat them."""
    return [
        file
        for file in tree.files(r"annotation_coco\.json")
        if re.fullmatch(r"(train|val|test)(_seg)?", file.parent.name.casefold()) and has_its_classes(file)
    ]


def has_its_classes(path: Path) -> bool:
    """Return whether a JSON file lists exactly Endoscapes' six categories."""
    with reading(path):
        content = json.loads(read_text(path))
    try:
        return {category["name"] for category in content["categories"]} == _CLASSES
    except (KeyError, TypeError):
        return False


def read(tree: Tree, files: list[Path], held_out: bool) -> Contents:
    """Read each frame of a part once: with its masks if it has any, and otherwise with its boxes."""
    files = part_of(files, tree.root, held_out)
    by_name: dict[str, LabelledImage] = {}
    skipped: list[Shape] = []
    for file in sorted(files, key=lambda file: not file.parent.name.casefold().endswith("_seg")):
        # train/ has all the frames of train_seg/, and as real files where the archive may have links.
        all_frames = file.parent.with_name(file.parent.name.removesuffix("_seg"))
        contents = read_file(file, all_frames)
        skipped += contents.skipped
        for image in contents.images:
            by_name.setdefault(image.file.name, replace(image, classes=_CLASSES))
    return Contents(list(by_name.values()), files, "leave out", skipped)


def read_file(path: Path, *folders: Path) -> Contents:
    """Read one COCO file that has Endoscapes' categories. Its images may also lie in `folders`."""
    contents = read_annotation_file(path, *folders)
    images = [_with_cholec_name(_without_tool_boxes(image)) for image in contents.images]
    return contents._replace(images=images, unknown_class="leave out")


def _without_tool_boxes(image: LabelledImage) -> LabelledImage:
    """Keep only that a boxed instrument is in view. Its box takes in the shaft, and so is mostly tissue."""
    if all(shape.mask for shape in image.annotation.shapes if shape.label == TOOL):
        return image
    others = [shape for shape in image.annotation.shapes if shape.label != TOOL]
    return replace(image, annotation=replace(image.annotation, shapes=others), unplaced=frozenset({TOOL}))


def _with_cholec_name(image: LabelledImage) -> LabelledImage:
    """Turn the source `4_22450.jpg` into `video71/4_22450.jpg`, so that a test video is known as one."""
    match = re.fullmatch(r"(\d+)_\d+", image.file.stem)
    if not match or not (number := _CHOLEC_NUMBERS.get(int(match[1]))):
        return image
    source = f"video{number}/{image.annotation.source}"
    return replace(image, annotation=replace(image.annotation, source=source))
