"""A contact sheet of one video: frames, masks laid over them, and depth."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont

_WIDTH = 400
_CAPTION = 28
_COLOURS = (
    "#3ddc84",
    "#4aa8ff",
    "#b18cff",
    "#00d8d8",
    "#ff8fc7",
    "#ffd23f",
    "#ff6b6b",
    "#ff9a3c",
    "#c6f24e",
    "#f45bff",
)
_FAR_TO_NEAR = np.array([(8, 6, 28), (70, 20, 110), (180, 55, 110), (250, 140, 70), (252, 245, 180)])


def contact_sheet(results: xr.DataTree, rows: Sequence[int]) -> Image.Image:
    """A column for each of the frames at `rows`."""
    _, height, width, _ = results["frames/rgb"].shape
    size = (_WIDTH, round(_WIDTH * height / width))
    sheet = Image.new("RGB", (_WIDTH * len(rows), 3 * (size[1] + _CAPTION)))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for column, row in enumerate(rows):
        frame = results.isel(frame=row)
        rgb = Image.fromarray(frame["frames/rgb"].to_numpy())
        heading = f"{float(frame['frames/time_s']):.0f} s"
        if "phase" in results.children:
            heading += f"   predicted: {frame['phase/phase'].to_numpy()[int(frame['phase/predicted'])]}"
        overlaid, legend = _overlay(rgb, frame["masks/mask"])
        depth = "disparity" + (" (from a stand-in model)" if "stand_in" in results["depth"].attrs else "")
        panels = (
            (rgb, [(heading, "white")]),
            (overlaid, legend),
            (_heat(frame["depth/disparity"].to_numpy()), [(depth, "white")]),
        )
        for number, (panel, caption) in enumerate(panels):
            left, top = column * _WIDTH, number * (size[1] + _CAPTION)
            sheet.paste(panel.resize(size, Image.Resampling.LANCZOS), (left, top + _CAPTION))
            x = left + 44.0
            for text, colour in caption:
                pen.text((x, top + 6), text, colour, font)
                x += pen.textlength(text, font) + 14
    return sheet


def _overlay(
    rgb: Image.Image, masks: xr.DataArray | xr.DataTree
) -> tuple[Image.Image, list[tuple[str, str]]]:
    picture, legend = rgb.copy(), []
    for number, (name, mask) in enumerate(zip(masks["instance"].to_numpy(), masks.to_numpy(), strict=True)):
        if mask.any():
            colour = _COLOURS[number % len(_COLOURS)]
            core = np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.MinFilter(5))) > 0
            opacity = np.where(core, 100, 255 * mask).astype(np.uint8)
            picture.paste(ImageColor.getrgb(colour), mask=Image.fromarray(opacity))
            legend.append((str(name), colour))
    return picture, legend


def _heat(disparity: np.ndarray) -> Image.Image:
    stops = np.linspace(0, 1, len(_FAR_TO_NEAR))
    return Image.fromarray(
        np.dstack([np.interp(disparity, stops, tone) for tone in _FAR_TO_NEAR.T]).astype(np.uint8)
    )
