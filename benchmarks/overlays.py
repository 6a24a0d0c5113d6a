"""What recorders draw on and around an endoscope's picture, added to any frames."""

import io

import av
import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

TEXT = "MUSTER Erika 12.08.1964"
"""A stock name, as on sample forms."""


def text(x, y, size, colour=(255, 255, 255, 255), seconds=range(10**6)):
    """Positions and sizes are shares of the picture."""

    def draw(layer, second):
        if second in seconds:
            font = ImageFont.load_default(size * layer.height)
            ImageDraw.Draw(layer).text((x * layer.width, y * layer.height), TEXT, colour, font)

    return draw


def inset(x, y, width, height, speed=5):
    """A photograph of a face, which moves by `speed` pixels a second as a room camera's picture would."""
    photograph = Image.fromarray(skimage.data.astronaut())

    def draw(layer, second):
        left = 60 + speed * abs(second % 24 - 12)
        face = photograph.crop((left, 20, left + 260, 230))
        size = round(width * layer.width), round(height * layer.height)
        layer.paste(face.resize(size), (round(x * layer.width), round(y * layer.height)))

    return draw


OVERLAYS = {
    "text in the border": text(0.005, 0.01, 0.025),
    "text across the rim": text(0.02, 0.88, 0.05),
    "text over the picture": text(0.3, 0.5, 0.05),
    "small green text": text(0.4, 0.3, 0.025, (60, 255, 60, 255)),
    "large text": text(0.1, 0.4, 0.12),
    "half-transparent text": text(0.3, 0.7, 0.05, (255, 255, 255, 128)),
    "text for 12 s": text(0.3, 0.5, 0.05, seconds=range(7, 19)),
    "inset in the border": inset(0, 0, 0.09, 0.13),
    "inset across the rim": inset(0.72, 0.02, 0.27, 0.3),
    "inset at the side": inset(0, 0.35, 0.22, 0.3),
    "inset over the picture": inset(0.4, 0.55, 0.25, 0.3),
    "still inset": inset(0.3, 0, 0.25, 0.3, speed=0),
}


def with_overlay(frames, draw):
    """Return the frames with the overlay, after H.264, and where the overlay lies in each."""
    covered = []
    with av.open(file := io.BytesIO(), "w", "mp4") as video:
        height, width, _ = frames[0].shape
        stream = video.add_stream(
            "libx264", 1, {"crf": "26", "preset": "veryfast"}, width=width, height=height
        )
        for second, rgb in enumerate(frames):
            draw(layer := Image.new("RGBA", (width, height)), second)
            covered.append(np.asarray(layer)[..., 3] > 30)
            picture = Image.alpha_composite(Image.fromarray(rgb).convert("RGBA"), layer)
            video.mux(stream.encode(av.VideoFrame.from_image(picture.convert("RGB"))))
        video.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], np.array(covered)
