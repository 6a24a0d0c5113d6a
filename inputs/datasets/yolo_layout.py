"""Finds a YOLO dataset's class names, and the images of its parts."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import reading
from surgtwin.inputs.datasets.folders import Tree
from surgtwin.inputs.datasets.splits import is_held_out
from surgtwin.inputs.text import read_text, shown
from surgtwin.inputs.video.file_names import is_picture_file, visible

YAML_SUFFIXES = (".yaml", ".yml")

_PARTS: TypeAdapter[dict[str, str | list[str] | None]] = TypeAdapter(dict[str, str | list[str] | None])


class _Yaml(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    names: list[str] | dict[int, str]
    path: str | None = None


class Layout(NamedTuple):
    """Holds what a YOLO dataset says about itself. Each place is a folder of images or a list of them."""

    file: Path
    """The file that has the class names."""
    names: dict[int, str]
    training: list[str]
    held_out: list[str]


def find_layout(tree: Tree) -> Layout | None:
    """Read the topmost data.yaml in a folder, or else the topmost classes.txt. Return None if it has none."""
    files = tree.files(r"data(set)?\.ya?ml") or tree.files(r"classes\.txt|obj\.names")
    if not files:
        return None
    depth = min(len(file.parts) for file in files)
    first, *others = (read_layout(file) for file in files if len(file.parts) == depth)
    for other in others:
        # LabelImg leaves a copy of classes.txt in each folder of labels, and that is one dataset.
        if other.names != first.names or (first.training and other.file.parent != first.file.parent):
            raise InputError(
                f"{shown(first.file)} and {shown(other.file)} describe two datasets. Give one at a time."
            )
    return first


def read_layout(path: Path) -> Layout:
    """Read a YAML file, or a file with a class name on each line and the lists like train.txt beside it."""
    if path.suffix.casefold() in YAML_SUFFIXES:
        names, parts = _read_yaml(path)
    else:
        names = dict(enumerate(_lines(path)))
        parts = {file.stem: [file.name] for file in visible(path.parent) if _is_list_of_a_part(file)}
    training, held_out = (
        [place for part, places in parts.items() if is_held_out(part) is kind for place in places]
        for kind in (False, True)
    )
    return Layout(path, names, training, held_out)


def _is_list_of_a_part(file: Path) -> bool:
    """Return whether a file such as test.txt lists images. It may instead hold the labels of test.jpg."""
    is_so_named = file.suffix.casefold() == ".txt" and is_held_out(file.stem) is not None
    return is_so_named and any(is_picture_file(Path(line)) for line in _lines(file))


def _read_yaml(path: Path) -> tuple[dict[int, str], dict[str, list[str]]]:
    with reading(path):
        try:
            content = yaml.safe_load(read_text(path))
        except (yaml.YAMLError, AttributeError, LookupError, RecursionError) as error:  # Tags: `!!bool a`.
            raise ValueError(f"it is not valid YAML: {error}") from None
        if not isinstance(content, dict) or "names" not in content:
            raise ValueError("it does not list the classes. Add a line such as `names: [grasper, hook]`.")
        if "kpt_shape" in content:
            raise ValueError("its labels are key points. Export boxes or polygons instead.")
        try:
            file = _Yaml.model_validate(content)
        except ValidationError:
            raise ValueError(
                "each class needs a name, as in `names: [grasper, hook]`, and `path` is one folder."
            ) from None
        parts = _PARTS.validate_python({k: v for k, v in content.items() if is_held_out(str(k)) is not None})
    names = dict(enumerate(file.names)) if isinstance(file.names, list) else file.names
    listed = {
        part: [places] if isinstance(places, str) else places for part, places in parts.items() if places
    }
    return names, {part: [str(Path(file.path or "", each)) for each in listed[part]] for part in listed}


def listed_images(layout: Layout, held_out: bool) -> tuple[list[Path], list[Path]]:
    """Return the images of the training part or of the others, and the text files that list them."""
    places = layout.held_out if held_out and layout.held_out else layout.training
    found = {place: _located(place, layout.file.parent) for place in places}
    missing = [place for place, path in found.items() if not path]
    # Roboflow names a test part whether or not there is one.
    if missing and (not held_out or len(missing) == len(found)):
        raise InputError(
            f"{shown(layout.file)} names {missing[0]}, which is not beside it. Correct the path."
        )
    paths = [path for path in found.values() if path]
    images = [image for path in paths for image in _images_in(path, layout.file.parent)]
    return list(dict.fromkeys(images)), [path for path in paths if path.is_file()]


def _images_in(path: Path, root: Path) -> Sequence[Path]:
    if path.is_dir():
        return Tree(path).images()
    images = []
    for line in _lines(path):
        image = _located(line, path.parent) or _located(line, root)
        if not image or not is_picture_file(image):
            raise InputError(
                f"{shown(path)} names the picture {line}, which is not beside it. "
                "Export the dataset with its images."
            )
        images.append(image)
    return images


def _located(place: str, folder: Path) -> Path | None:
    """Return the path that `place` names from `folder`, or else the longest end of it that lies there.

    Datasets keep the paths of the machine that made them. Roboflow's start with ../ and CVAT's with data/.
    """
    steps = PurePosixPath(place.replace("\\", "/")).parts
    paths = (folder.joinpath(*steps[start:]) for start in range(len(steps) or 1))
    return next(filter(os.path.exists, paths), None)  # Path.exists would raise in another user's home.


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
