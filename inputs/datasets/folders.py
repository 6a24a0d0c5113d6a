"""Finds the files in a dataset's folder, however it was unpacked."""

import os
import re
from pathlib import Path

from PIL import ExifTags, Image

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.file_names import is_picture_file
from surgtwin.inputs.video.source import Size


class Tree:
    """Lists the files below a folder once, without hidden ones and those that macOS adds to archives."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._names: dict[Path, list[str]] = {}
        for place, children, names in os.walk(root, followlinks=True):
            folder = Path(place)
            children[:] = sorted(name for name in children if _is_worth_entering(folder / name))
            self._names[folder] = sorted(name for name in names if not name.startswith("."))

    def files(self, pattern: str) -> list[Path]:
        """Return the files whose whole name matches a regular expression in any case, in a fixed order."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [folder / name for folder, names in self._names.items() for name in filter(matches, names)]

    def images(self) -> list[Path]:
        """Return all image files, in a fixed order."""
        return list(filter(is_picture_file, self.files(".*")))


def _is_worth_entering(folder: Path) -> bool:
    is_loop = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return not (folder.name.startswith(".") or folder.name == "__MACOSX" or is_loop)


def images_by_stem(*folders: Path) -> dict[str, Path]:
    """Return the images in some folders, by their names in lower case and without the suffix.

    An earlier folder outranks a later one, and a folder that does not exist is passed over.
    """
    files = (file for folder in folders[::-1] for file in sorted(folder.glob("[!.]*"), key=str))
    return {file.stem.casefold(): file for file in files if is_picture_file(file)}


def source_name(image: Path, root: Path) -> str:
    """Return an image's POSIX path below the last folder that it shares with `root`."""
    return "/".join(step for step in Path(os.path.relpath(image, root)).parts if step != "..")


def image_size(file: Path) -> Size:
    """Return the size of an image when it is upright, without decoding it."""
    try:
        with Image.open(file) as image:
            # Asked for EXIF that is not in its header, a PNG decodes itself to look further.
            orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
            size = Size(*image.size[::-1]) if orientation in (5, 6, 7, 8) else Size(*image.size)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{shown(file)} cannot be read as a picture: {error}.") from None
    size.check(file)
    return size
