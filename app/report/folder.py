"""The report's folder. Pictures that are still right are kept, and all else that was in it goes."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from surgtwin.inputs import SettingsError
from surgtwin.inputs.recording import visible
from surgtwin.painting import clock
from surgtwin.storage_schema.durable import PARTIAL

_MARKER = "surgtwin-report.txt"
_HERE = Path(__file__).parent
_OURS = ("*.html", "assets/*", "pictures/*/*")


class Folder:
    def __init__(self, root: Path) -> None:
        if visible(root) and not (root / _MARKER).exists():
            raise SettingsError(f"{root} holds other files. Write the report to a new or empty folder.")
        self._root, self._written = root, set[Path]()
        loader = jinja2.FileSystemLoader(_HERE / "templates")
        self._pages = jinja2.Environment(
            loader=loader,
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._pages.filters["clock"] = clock
        self._write(_MARKER, b"Open index.html. `surgtwin report` replaces the pages and pictures here.\n")
        for asset in visible(_HERE / "assets"):
            self._write(f"assets/{asset.name}", asset.read_bytes())

    def page(self, file: str, template: str, **values: Any) -> None:
        self._write(file, self._pages.get_template(template).render(values).encode())

    def strip(self, key: str, name: str, draw: Callable[[], Sequence[Image.Image]]) -> str:
        """Pictures of one size, side by side. Returns the file, as pages refer to it."""
        if (path := self._root / (file := f"pictures/{key}/{name}.jpg")).exists():
            self._written.add(path)
            return file
        panels = draw()
        strip = Image.new("RGB", (len(panels) * panels[0].width, panels[0].height))
        for number, panel in enumerate(panels):
            strip.paste(panel, (number * panel.width, 0))
        strip.save(content := io.BytesIO(), "JPEG", quality=80)
        self._write(file, content.getvalue())
        return file

    def sweep(self) -> None:
        for path in {path for pattern in _OURS for path in self._root.glob(pattern)} - self._written:
            path.unlink()
        for folder in self._root.glob("pictures/*/"):
            if not any(folder.iterdir()):
                folder.rmdir()

    def _write(self, file: str, content: bytes) -> None:
        """Whole or not at all, but not synced: there are thousands, and they can be made again."""
        (path := self._root / file).parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(PARTIAL)).write_bytes(content)
        self._written.add(partial.replace(path))


def clear_report(root: Path) -> bool:
    """Returns whether there was one."""
    pages = [path for pattern in _OURS for path in root.glob(pattern)] if (root / _MARKER).exists() else []
    for path in (*pages, *(root.glob(f"*{PARTIAL}") if pages else ())):
        path.unlink()
    return bool(pages)
