"""`cases.csv`: what the user knows of each operation, in a row for each video."""

import re
from collections.abc import Collection
from pathlib import Path

from surgtwin.inputs.tables.reader import read_table
from surgtwin.inputs.text import Problems, folded

CASES_FILE = "cases.csv"
_LONGEST_ALIAS = 60


def read_aliases(path: Path, videos: Collection[str]) -> dict[str, str]:
    """Return the aliases by video. A row of a video that is not among `videos` keeps its name as typed."""
    if not path.exists():
        return {}
    problems, known = Problems(path), {folded(video): video for video in videos}
    aliases, owners = dict[str, str](), dict[str, str]()
    for row in read_table(path, ["video"], ["alias"], problems).rows:
        if not (alias := row.text("alias")):
            continue
        typed = row.text("video")
        video = known.get(folded(typed)) or known.get(folded(Path(typed).stem), typed)
        if not video:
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


def file_stem(title: str) -> str:
    """Return a title in a form that is safe in every file name and every link."""
    return re.sub(r"[^\w-]+", "-", title).strip("-")
