"""`cases.csv`: what the user knows of each operation, in a row for each video."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from surgtwin.inputs.tables.reader import Row, read_table
from surgtwin.inputs.text import Problems, folded

CASES_FILE = "cases.csv"
_LONGEST_ALIAS = 60
_MISSING = re.compile(r"|[-–?]|n/?a|nan|#[a-z/0]+[!?]?", re.IGNORECASE)
"""As people and spreadsheets write it."""


def read_aliases(path: Path, videos: Collection[str]) -> dict[str, str]:
    """Return the aliases by video. A row of a video that is not among `videos` keeps its name as typed."""
    if not path.exists():
        return {}
    problems, known = Problems(path), _by_folded_name(videos)
    aliases, owners = dict[str, str](), dict[str, str]()
    for row in read_table(path, ["video"], ["alias"], problems).rows:
        if not (alias := row.text("alias")):
            continue
        if not (video := _video(row, known)):
            problems.add(row.line, f"the alias {alias!r} has no video.")
        elif not file_stem(alias) or len(alias) > _LONGEST_ALIAS:
            problems.add(
                row.line, f"an alias needs a letter or a digit, and at most {_LONGEST_ALIAS} in all."
            )
        elif aliases.setdefault(video, alias) != alias:
            problems.add(row.line, f"{video} has the alias {aliases[video]!r} already.")
        elif (owner := owners.setdefault(folded(file_stem(alias)), video)) != video:
            problems.add(row.line, f"{alias!r} cannot be told from the alias of {owner}. Change one.")
    problems.raise_if_any()
    return aliases


def read_cases(path: Path, videos: Collection[str]) -> dict[str, dict[str, str | float]]:
    """Return each column's values by video, without the missing ones. A column of numbers gives floats."""
    if not path.exists():
        return {}
    problems, known, videos = Problems(path), _by_folded_name(videos), set(videos)
    table, columns = read_table(path, ["video"], ["alias"], problems), {}
    for name in (name for name in table.header if name and name != "video"):
        if name in columns:
            problems.add(table.header_line, f"there are two columns called {name}.")
        rows = [
            row
            for row in table.rows
            if _video(row, known) in videos and not _MISSING.fullmatch(row.text(name))
        ]
        # A record number such as 00417 is no quantity.
        is_numeric = name != "alias" and all(
            row.is_number(name) and not re.match(r"0\d|\d{16}", row.text(name)) for row in rows
        )
        values = columns[name] = dict[str, str | float]()
        for row in rows:
            with problems.at(row.line):
                value = row.number(name) if is_numeric else row.text(name)
                if values.setdefault(video := _video(row, known), value) != value:
                    raise ValueError(f"{video} has another {name} in an earlier row.")
    problems.raise_if_any()
    return columns


def _by_folded_name(videos: Collection[str]) -> dict[str, str]:
    return {folded(video): video for video in videos}


def _video(row: Row, known: Mapping[str, str]) -> str:
    """Return the video that a row names, with or without its file's ending; or else the name as typed."""
    typed = row.text("video")
    return known.get(folded(typed)) or known.get(folded(Path(typed).stem), typed)


def file_stem(title: str) -> str:
    """Return a title in a form that is safe in every file name and every link."""
    return re.sub(r"[^\w-]+", "-", title).strip("-")
