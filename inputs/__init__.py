"""The user's files: settings, videos, prompts, labels and concept lists."""

from collections.abc import Callable, Iterable
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


class InputError(Exception):
    """A user's file cannot be used. The message says which, where and what to do."""


class SettingsError(InputError):
    """The settings or the command line are wrong, so no work can start."""


def collect(read: Callable[[In], Out], sources: Iterable[In]) -> list[Out]:
    """Return `read` of each source, or raise one InputError that lists every file's problems."""
    found, problems = [], []
    for source in sources:
        try:
            found.append(read(source))
        except SettingsError:
            raise
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return found
