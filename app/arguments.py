"""Checks of the arguments that the Python interface takes."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from surgtwin.inputs import SettingsError
from surgtwin.inputs.text import composed, unknown

Names = str | Iterable[str]
"""One name, or several."""
PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def as_names(argument: str, given: Names | None) -> list[str]:
    """Return names as a list, which is empty for None. An empty selection must not come to mean all."""
    if given is None:
        return []
    if not (names := [given] if isinstance(given, str) else list(given)):
        raise SettingsError(f"{argument} is empty. Name at least one, or leave the argument out.")
    return [composed(str(name)) for name in names]


def as_paths(given: Paths) -> list[Path]:
    """Return one path or several as a list, and raise unless they all exist."""
    paths = [Path(each).expanduser() for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    if absent := [path for path in paths if not path.exists()]:
        raise SettingsError(f"There is no {absent[0]}.")
    return paths


def one_of(what: str, given: Any, *known: Any) -> Any:
    """Return `given`, or raise with the nearest of the `known` values."""
    if given not in known:
        raise SettingsError(unknown(what, str(given), [str(each) for each in known if each is not None]))
    return given


def within(argument: str, given: float | None, least: float, most: float) -> None:
    """Raise unless a number, if one is given, lies within its bounds."""
    if given is not None and not least <= given <= most:
        raise SettingsError(f"{argument} = {given} must be from {least:g} to {most:g}.")
