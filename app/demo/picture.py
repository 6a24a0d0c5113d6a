"""A contact sheet of one video: frames, masks laid over them, and depth."""

from collections.abc import Sequence

import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from surgtwin.painting import colours, heat, overlaid

_WIDTH = 400
_CAPTION = 28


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
        masks, names = frame["masks/mask"].to_numpy(), frame["masks/instance"].to_numpy().tolist()
        legend = [(names[n], colour) for n, colour in enumerate(colours(len(names))) if masks[n].any()]
        depth = "disparity" + (" (from a stand-in model)" if "stand_in" in results["depth"].attrs else "")
        panels = (
            (rgb, [(heading, "white")]),
            (overlaid(rgb, masks), legend),
            (heat(frame["depth/disparity"].to_numpy()), [(depth, "white")]),
        )
        for number, (panel, caption) in enumerate(panels):
            left, top = column * _WIDTH, number * (size[1] + _CAPTION)
            sheet.paste(panel.resize(size, Image.Resampling.LANCZOS), (left, top + _CAPTION))
            x = left + 44.0
            for text, colour in caption:
                pen.text((x, top + 6), text, colour, font)
                x += pen.textlength(text, font) + 14
    return sheet
