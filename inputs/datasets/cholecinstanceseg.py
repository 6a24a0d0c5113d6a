"""CholecInstanceSeg: a LabelMe file for each frame, with the outlines of all its instruments."""

from itertools import groupby
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import reading
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.labelme import LabelMeFile
from surgtwin.inputs.annotations.run_length import picture_size
from surgtwin.inputs.annotations.skipped import in_file, skipped_in
from surgtwin.inputs.datasets.cholecseg8k import STEP
from surgtwin.inputs.datasets.folders import Tree, image_size, images_by_stem
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage
from surgtwin.inputs.datasets.splits import part_of
from surgtwin.inputs.text import read_text, shown

_CLASSES = frozenset({"grasper", "bipolar", "hook", "scissors", "clipper", "irrigator", "snare"})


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
    return Contents(images, list(image_of), "tool", skipped_in(image.annotation for image in images))


def _labelled(path: Path, image: Path) -> LabelledImage:
    """Read a frame's file. Many have no size, and some name a folder of their authors' for the image."""
    with reading(path):
        file = LabelMeFile.model_validate_json(read_text(path))
        width, height = file.imageWidth, file.imageHeight
        size = picture_size(width, height) if width and height else image_size(image)
    annotation = FrameAnnotation(f"{path.stem.split('_')[1]}/{image.name}", size, file.objects(size))
    return LabelledImage(image, in_file(shown(path), annotation), _CLASSES)
