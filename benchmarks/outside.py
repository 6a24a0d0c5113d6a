"""How many real frames are hidden as outside the body, and how many ordinary photographs are not."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from footage import data
from surgtwin.inputs.settings import Privacy
from surgtwin.inputs.video.file_names import PICTURE_SUFFIXES
from surgtwin.inputs.video.picture_folder import read_picture
from surgtwin.methods.imaging import outside
from surgtwin.methods.imaging.content_box import content_box, window
from surgtwin.models.encoders.vision_language import VisionLanguage
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement


def as_through_a_scope(photo: Image.Image) -> Image.Image:
    """Close, round, soft and warm."""
    side = 0.7 * min(photo.size)
    left, top = (photo.width - side) / 2, (photo.height - side) / 3
    close = photo.resize((480, 480), box=(left, top, left + side, top + side)).filter(
        ImageFilter.GaussianBlur(3)
    )
    y, x = np.ogrid[-1:1:480j, -1:1:480j]
    lit = (x**2 + y**2 < 1.2) * (1 - 0.4 * (x**2 + y**2))
    return Image.fromarray((np.asarray(close) * lit[..., None] * [1, 0.85, 0.75]).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="A folder of ordinary photographs.")
    photos = sorted(
        p for p in parser.parse_args().photos.rglob("*") if p.suffix.casefold() in PICTURE_SUFFIXES
    )
    encoder = VisionLanguage(hub.download(Privacy().model), Placement.choose())
    scenes = encoder.embed_texts(outside.SCENES)

    def report(title: str, pictures: Iterable[Image.Image]) -> None:
        contents = (rgb[window(content_box(rgb), rgb.shape)] for rgb in map(np.asarray, pictures))
        hidden = [
            outside.is_outside(
                outside.probability(encoder.embed_pictures([rgb])[0], scenes), outside.redness(rgb)
            )
            for rgb in contents
        ]
        print(f"{title}: {sum(hidden)} of {len(hidden)} hidden", flush=True)

    report("CholecT50", map(read_picture, sorted(data().glob("cholect50-boxes/*/*.jpg"))[::2]))
    report("Endoscapes", map(read_picture, sorted(data().glob("endoscapes-run/frames/*.jpg"))[::4]))
    report("Photographs", map(read_picture, photos))
    report("Photographs as through a scope", map(as_through_a_scope, map(read_picture, photos)))


if __name__ == "__main__":
    main()
