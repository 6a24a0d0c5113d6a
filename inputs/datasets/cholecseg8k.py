"""CholecSeg8k: clips of Cholec80, with a grey value for the class of each pixel."""

from itertools import groupby
from pathlib import Path

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.datasets.folders import Tree, images_by_stem
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.file_names import in_order
from surgtwin.inputs.video.picture_folder import read_picture
from surgtwin.inputs.video.source import Size

STEP = 10
"""One frame in this many is read. At 25 frames a second, the others add little."""

# By grey value in the watershed mask. The borders between regions are 255, and a few pixels are 0.
_BACKGROUND = 50
_NAMES = {
    11: "abdominal_wall",
    21: "liver",
    13: "gastrointestinal_tract",
    12: "fat",
    31: "grasper",
    23: "connective_tissue",
    24: "blood",
    25: "cystic_duct",
    32: "hook",
    22: "gallbladder",
    33: "hepatic_vein",
    5: "liver_ligament",
}
_CLASSES = frozenset(_NAMES.values())


def find(tree: Tree) -> list[Path]:
    """Return the watershed masks."""
    return tree.files(r".*_endo_watershed_mask\.png")


def read(tree: Tree, files: list[Path], held_out: bool) -> Contents:
    """Read every tenth frame of each clip, with one mask for each class in view. It has no splits."""
    images, masks = [], []
    for clip, of_clip in groupby(files, lambda file: file.parent):
        frames = images_by_stem(clip)
        for mask in in_order(list(of_clip))[::STEP]:
            stem = mask.stem.casefold().removesuffix("_watershed_mask")
            if stem not in frames:
                raise InputError(f"{shown(mask)} has no {stem}.png beside it. Unpack CholecSeg8k again.")
            source = f"{clip.parent.name}/{clip.name}/{frames[stem].name}"
            images.append(LabelledImage(frames[stem], _annotation(mask, source), _CLASSES))
            masks.append(mask)
    return Contents(images, masks, "leave out")


def _annotation(mask: Path, source: str) -> FrameAnnotation:
    picture = read_picture(mask)
    channel = picture.getchannel("R")
    counts, grey = channel.histogram(), np.asfortranarray(channel)
    if sum(counts[value] for value in (_BACKGROUND, *_NAMES)) < grey.size / 2:
        raise InputError(
            f"{shown(mask)} lacks CholecSeg8k's grey values. Use the masks as they were published."
        )
    shapes = [
        Shape(name, 0, mask=RunLength.of(grey == value)) for value, name in _NAMES.items() if counts[value]
    ]
    return FrameAnnotation(source, Size(*picture.size), shapes)
