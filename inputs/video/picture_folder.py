"""A recording kept as a folder of numbered pictures."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.source import Size, Timeline


class PictureFolder:
    """Reads numbered pictures as a recording. A picture's time is its number over `numbering_fps`."""

    def __init__(self, files: Mapping[int, Path], numbering_fps: float) -> None:
        numbers = sorted(files)
        self._files = [files[number] for number in numbers]
        self.timeline = Timeline(np.array(numbers) / numbering_fps, np.array(numbers, np.int64))
        self.size = Size(*read_picture(self._files[0]).size)

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """Yield the pictures at `positions` of the timeline, as (height, width, 3) uint8 RGB of `size`."""
        for position in positions:
            picture = read_picture(path := self._files[position])
            if picture.size != self.size:
                raise InputError(
                    f"{shown(path)} is {picture.width}×{picture.height}, but the first picture is "
                    f"{self.size.width}×{self.size.height}. All must have one size."
                )
            yield np.asarray(picture.resize(size, Image.Resampling.BICUBIC))


def read_picture(path: Path) -> Image.Image:
    """Read a picture file as upright 8-bit RGB, or raise InputError."""
    try:
        with Image.open(path) as picture:
            Size(*picture.size).check(path)
            upright = ImageOps.exif_transpose(picture)
            if upright.mode.startswith("I;16"):  # Pillow would clip these to white, not scale them.
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return upright.convert("RGB")
    except (OSError, SyntaxError, ValueError, MemoryError, Image.DecompressionBombError) as error:
        raise InputError(f"{shown(path)} cannot be read as a picture: {error}.") from None
