"""Text files and the names in them, as people type them."""

from __future__ import annotations

import difflib
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_BYTES

if TYPE_CHECKING:
    from pydantic import ValidationError

SETTINGS_FILE = "surgtwin.toml"

_MOST_PROBLEMS = 100
_MOST_NAMES = 20
_COUNTED_IN = {".xlsx": "row", ".json": "entry", ".xml": "tag", ".eaf": "annotation"}


def shown(path: Path) -> str:
    """Return a path as messages name it: `prompts/case07.csv`, or `videos/2024/case07.mp4`."""
    top = max((n for n, name in enumerate(path.parts[:-1]) if name == "videos"), default=0)
    is_recording = top and Path(*path.parts[:top], SETTINGS_FILE).exists()
    return composed("/".join(path.parts[top:]) if is_recording else f"{path.parent.name}/{path.name}")


def composed(name: str) -> str:
    """Return a file's name as it is typed, in Unicode's NFC. macOS stores ü as u and two dots."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def folded(name: str) -> str:
    """Return a form of a name that is equal for all that Windows or macOS would take for one file."""
    return composed(name).casefold()


def read_text(path: Path) -> str:
    """Read a UTF-8 file, or raise InputError if it is unreadable, too large or in another encoding."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{shown(path)} is larger than the limit of {MOST_BYTES // 10**6} MB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{shown(path)} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{shown(path)} cannot be read: {error.strerror}.") from None


def first_problem(error: ValidationError) -> str:
    """Return where a JSON file first departs from its schema, and how."""
    first = error.errors()[0]
    place = ".".join(str(step) for step in first["loc"] if "[" not in str(step))  # Not the name of a type.
    return f"{place} {first['msg']}".strip()


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name without case or punctuation, so that `Left Grasper` equals `left_grasper`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """Return the known name that is most like `name`, or None if none reaches `likeness` (0 to 1)."""
    by_plain = {plain(candidate): candidate for candidate in known}
    return next(
        (by_plain[near] for near in difflib.get_close_matches(plain(name), by_plain, 1, likeness)), None
    )


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Return a sentence that says a name is not known, and offers the nearest one that is."""
    names = list(known)
    if near := nearest(name, names):
        return f"{name!r} is not a known {what}. Did you mean {near!r}?"
    return f"{name!r} is not a known {what}. Known: {', '.join(names[:_MOST_NAMES]) or 'none'}."


def choose(what: str, name: str, known: Collection[str]) -> str:
    """Return the known name that `name` spells, ignoring case and punctuation, or raise ValueError."""
    if name in known:
        return name
    by_plain = {plain(candidate): candidate for candidate in known}
    if plain(name) not in by_plain:
        raise ValueError(unknown(what, name, by_plain.values()))
    return by_plain[plain(name)]


def percent(share: float) -> str:
    """Return a share as `12%`. Only nothing is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 - 1e-9 else f"{share:.0%}"


class Problems:
    """Collects what is wrong with one file, so that a single error lists it all."""

    def __init__(self, path: Path) -> None:
        self._file = shown(path)
        self._unit = _COUNTED_IN.get(path.suffix.casefold(), "line")
        self._found: list[tuple[int, str]] = []
        self.count = 0

    def add(self, line: int, problem: object) -> None:
        """Note a problem on one line of the file."""
        self.count += 1
        if self.count <= 10 * _MOST_PROBLEMS:
            self._found.append((line, f"{self._file}, {self._unit} {line}: {problem}"))

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Catch a ValueError in the `with` block, and note it as a problem of that line."""
        try:
            yield
        except ValueError as problem:
            self.add(line, problem)

    def raise_if_any(self) -> None:
        """Raise InputError with the problems in the order of their lines, if there are any."""
        messages = [message for _, message in sorted(self._found)[:_MOST_PROBLEMS]]
        if self.count > _MOST_PROBLEMS:
            messages.append(f"... and {self.count - _MOST_PROBLEMS:,} more.")
        if messages:
            raise InputError("\n".join(messages))
