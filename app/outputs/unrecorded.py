"""Recognises the outputs of surgtwin 0.1, which kept no journal, so that they too can be replaced."""

import re
from collections.abc import Iterator
from pathlib import Path

from surgtwin.storage_schema.durable import read_json
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.outputs import DURATIONS, RECORD, SIGNATURE

_REPORT = re.compile(
    r"(surgtwin-report\.txt|(index|video-\d+|neurons-\d+)\.html|assets/(report\.css|video\.js)"
    r"|pictures/[0-9a-f]{24}/s?[\d-]+\.jpg|surgtwin-report\.partial)"
)
_TABLES = {
    "scores": "summary averages phases videos confusion",
    "robustness": "figures drift",
    "explanations-*": "encoder concepts selection sequence faithfulness errors ties",
}
_EXPORTS = {"-phase.txt": "phases", ".coco.json": "coco", ".mp4": "mp4"}


def files_of_first_release(root: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each such file of a folder, with the kind of its output and the content ID of its one video."""
    for name, kind, content in (*_report(root), *_tables(root), *_export(root)):
        if (root / name).is_file():
            yield name, kind, content


def _report(root: Path) -> Iterator[tuple[str, str, str]]:
    if any((root / f"surgtwin-report.{ending}").exists() for ending in ("txt", "partial")):
        names = (path.relative_to(root).as_posix() for path in root.rglob("*"))
        yield from ((name, "report", "") for name in names if _REPORT.fullmatch(name))


def _tables(root: Path) -> Iterator[tuple[str, str, str]]:
    for pattern, tables in _TABLES.items():
        for file in root.glob(f"{pattern}.json"):
            if (found := read_json(file, notes=list)) and found.keys().isdisjoint(SIGNATURE):
                endings = (".json", ".md", *(f"-{table}.csv" for table in tables.split()))
                yield from ((file.stem + ending, file.stem, "") for ending in endings)


def _export(root: Path) -> Iterator[tuple[str, str, str]]:
    found = read_json(root / RECORD, ending=str, results=dict)
    if found.get("ending") in _EXPORTS and found.keys().isdisjoint(SIGNATURE):
        kind, ending = f"{_EXPORTS[found['ending']]} export", found["ending"]
        yield from ((name, kind, "") for name in (RECORD, *[DURATIONS] * ("phase" in kind)))
        for video, path in found["results"].items():
            yield Path(video).name + ending, kind, Address.parse(path).content
