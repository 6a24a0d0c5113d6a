"""The report's pages and pictures. Pictures that are still right are not drawn again."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.inputs.text import percent
from surgtwin.inputs.video.file_names import visible
from surgtwin.methods.time_series import clock
from surgtwin.outputs.folder import OutputFolder
from surgtwin.storage_schema.store import Store

_HERE = Path(__file__).parent


class ReportFolder(OutputFolder):
    """Writes a report's pages, images and assets into its folder."""

    def __init__(self, root: Path, store: Store | None = None) -> None:
        super().__init__(root, "report", store, is_handed_on=True)
        self._pages = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_HERE / "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._pages.filters |= {"clock": clock, "phase_title": phase_title, "percent": percent}
        assets = {f"assets/{asset.name}": asset.read_bytes() for asset in visible(_HERE / "assets")}
        self.check(["index.html", *assets])
        for name, content in assets.items():
            self.write(name, content)

    def page(self, file: str, template: str, **values: Any) -> None:
        """Fill a template and write it."""
        self.write(file, self._pages.get_template(template).render(values).encode())

    def strip(self, key: str, name: str, draw: Callable[[], Sequence[Image.Image]]) -> str:
        """Write pictures of one size side by side, and return the file as pages refer to it."""
        if not self.keep(file := f"pictures/{key}/{name}.jpg"):
            panels = draw()
            strip = Image.new("RGB", (len(panels) * panels[0].width, panels[0].height))
            for number, panel in enumerate(panels):
                strip.paste(panel, (number * panel.width, 0))
            strip.save(content := io.BytesIO(), "JPEG", quality=80)
            self.write(file, content.getvalue())
        return file
