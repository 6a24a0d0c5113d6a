"""Whether a model has learnt from a video, under whatever name and in whatever encoding."""

import re
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal

from surgtwin.inputs.card_fields import UnnamedVideo
from surgtwin.inputs.cards import ModelCard
from surgtwin.inputs.text import folded
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.keys import fingerprint

_SAME_LENGTH_S = 10
"""Encoding a video again, or sampling it, changes its length by less."""
_DATASET_NAME = r"(?<![^\W\d_])vid(?:eo)?[\W_]?0*(\d+)"


Part = Literal["train", "val"]


@lru_cache(maxsize=2**16)
def operation_of(name: str) -> str:
    """Return one name for all names of an operation. Cholec80's `video68` is CholecT50's `VID68`."""
    return re.sub(rf"^{_DATASET_NAME}$", r"video\1", folded(name))


def number_of(name: str) -> int | None:
    """Return the number of a video that is named like those of Cholec80 or CholecT50, and else None."""
    found = re.fullmatch(r"video(\d{1,3})", operation_of(name))
    return int(found[1]) if found else None


def operations_in(picture: PurePosixPath) -> set[str]:
    """Return the operations of public datasets that a picture's path names. Its last number is its frame."""
    before_frame = re.sub(r"\d+\D*$", "", picture.stem)
    return {f"video{n}" for n in re.findall(_DATASET_NAME, folded(f"{picture.parent}/{before_frame}"))}


def part_of_training(context: Context, card: ModelCard, video: str) -> Part | None:
    """Return how a model's training used a video, if it did.

    A file that has only the name of a training video may be that video encoded again. It counts as that video
    if it has replaced it in this study, or unless its length is known to differ.
    """
    contents = {context.content(video), *context.store.contents_once_called(video)}
    operation, marks, number = operation_of(video), set(map(_mark, contents)), number_of(video)

    def is_as_long(then: float | None) -> bool:
        now = context.length_s(video)
        return not (then and now) or abs(now - then) <= _SAME_LENGTH_S

    def is_among(part: Part) -> bool:
        return any(
            content in contents or (operation_of(name) == operation and is_as_long(card.lengths_s.get(name)))
            for name, content in getattr(card, part).items()
        ) or any(
            each.mark in marks or (number is not None and each.number == number and is_as_long(each.length_s))
            for each in card.unnamed
            if each.part == part
        )

    if is_among("train") or operation in card.example_operations:
        return "train"
    return "val" if is_among("val") else None


def without_names(card: ModelCard) -> tuple[UnnamedVideo, ...]:
    """Return all that a model has learnt from or was validated on, in a form that may leave the site.

    A name is not even digested, since trying likely names would undo that.
    """
    found, parts = list(card.unnamed), tuple[Part, ...](("train", "val"))
    for part in parts:
        for name, content in getattr(card, part).items():
            number = number_of(name)
            length_s = 0 if number is None else round(card.lengths_s.get(name, 0))
            found.append(UnnamedVideo(part, _mark(content), number, length_s))
    numbers = set(map(number_of, card.example_operations)) - {None}
    found += [UnnamedVideo("train", number=number) for number in numbers]
    return tuple(sorted(set(found), key=lambda each: (each.part, each.mark, each.number or 0)))


def _mark(content: str) -> str:
    return fingerprint(["learnt from", content])
