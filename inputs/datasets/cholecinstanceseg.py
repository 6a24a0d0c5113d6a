"""CholecInstanceSeg: a LabelMe file for each frame, with the outlines of all its instruments."""

from collections import defaultdict
from itertools import chain, groupby
from pathlib import Path

from pydantic import BaseModel, FiniteFloat

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import reading
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.datasets.cholecseg8k import STEP
from surgtwin.inputs.datasets.folders import Tree, image_size, images_by_stem
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage
from surgtwin.inputs.datasets.splits import part_of
from surgtwin.inputs.text import read_text, shown
from surgtwin.inputs.video.source import Size

_CLASSES = frozenset({"grasper", "bipolar", "hook", "scissors", "clipper", "irrigator", "snare"})


class _Outline(BaseModel):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    group_id: int | None = None


class _File(BaseModel):
    """Holds less than LabelMe writes: many files have no size, and some name a folder of their authors'."""

    shapes: list[_Outline]
    imageWidth: int | None = None
    imageHeight: int | None = None


def find(tree: Tree) -> list[Path]:
    """Return the annotation files, which are named after the dataset, the video and the frame."""
    return tree.files(r"(t50|t80|seg8k)_vid(eo)?\d+_\d+\.json")


def read(tree: Tree, files: list[Path], held_out: bool) -> Contents:
    """Read a part's frames. Of those that are from CholecSeg8k's clips, every tenth is read."""
    image_of: dict[Path, Path | None] = {}
    for folder, group in groupby(part_of(files, tree.root, held_out), lambda file: file.parent):
        frames = images_by_stem(folder.parent / "img_dir", folder / "img_dir", folder)
        for number, file in enumerate(group):
            if number % STEP == 0 or not file.name.casefold().startswith("seg8k"):
                image_of[file] = frames.get(file.stem.casefold())
    if bare := [file for file, image in image_of.items() if not image]:
        raise InputError(
            f"{tree.root.name} has no image for {len(bare):,} of {len(image_of):,} frames, such as "
            f"{shown(bare[0])}. CholecInstanceSeg comes without its images. Copy them from CholecT50, "
            f"Cholec80 and CholecSeg8k into img_dir/ beside each ann_dir/, named like {bare[0].stem}.png, "
            "or remove the folders that you have no images for."
        )
    images = [_labelled(file, image) for file, image in image_of.items() if image]
    return Contents(images, list(image_of), "tool")


def _labelled(path: Path, image: Path) -> LabelledImage:
    with reading(path):
        file = _File.model_validate_json(read_text(path))
        width, height = file.imageWidth, file.imageHeight
        size = Size(width, height) if width and height else image_size(image)
        polygons = defaultdict(list)
        for outline in file.shapes:
            if len(outline.points) >= 3:
                polygons[outline.label, outline.group_id].append(list(chain.from_iterable(outline.points)))
        shapes = [Shape(*key, mask=RunLength.of_polygons(size, parts)) for key, parts in polygons.items()]
    video = path.stem.split("_")[1]
    return LabelledImage(image, FrameAnnotation(f"{video}/{image.name}", size, shapes), _CLASSES)
