"""Text files and the names in them, as people type them."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from surgtwin.inputs import InputError

_MOST_PROBLEMS = 20


def shown(path: Path) -> str:
    """A file as messages name it: `prompts/case07.csv`."""
    return f"{path.parent.name}/{path.name}"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{shown(path)} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{shown(path)} cannot be read: {error.strerror}.") from None


def first_problem(error: ValidationError) -> str:
    """Where a JSON file departs from its form, and how."""
    first = error.errors()[0]
    place = ".".join(str(step) for step in first["loc"] if "[" not in str(step))  # Not the name of a type.
    return f"{place} {first['msg']}".strip()


def plain(name: str) -> str:
    """A name without case or punctuation, so that `Left Grasper` equals `left_grasper`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    by_plain = {plain(candidate): candidate for candidate in known}
    return next(
        (by_plain[near] for near in difflib.get_close_matches(plain(name), by_plain, 1, likeness)), None
    )


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """A sentence about a name that is not known, offering the nearest one that is."""
    names = list(known)
    if near := nearest(name, names):
        return f"{name!r} is not a known {what}. Did you mean {near!r}?"
    return f"{name!r} is not a known {what}. Known: {', '.join(names[:_MOST_PROBLEMS]) or 'none'}."


def choose(what: str, name: str, known: Iterable[str]) -> str:
    """The known name that `name` spells. Raises ValueError if there is none."""
    by_plain = {plain(candidate): candidate for candidate in known}
    if plain(name) not in by_plain:
        raise ValueError(unknown(what, name, by_plain.values()))
    return by_plain[plain(name)]


class Problems:
    """Collects what is wrong with one file, so that a single error lists it all."""

    def __init__(self, path: Path) -> None:
        self._file = shown(path)
        self._found: list[tuple[int, str]] = []

    def add(self, line: int, problem: object) -> None:
        self._found.append((line, f"{self._file}, line {line}: {problem}"))

    def raise_if_any(self) -> None:
        messages = [message for _, message in sorted(self._found)]
        if len(messages) > _MOST_PROBLEMS:
            messages[_MOST_PROBLEMS:] = [f"... and {len(messages) - _MOST_PROBLEMS} more."]
        if messages:
            raise InputError("\n".join(messages))
