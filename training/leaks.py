"""Whether a model has learnt from a video, under whatever name and in whatever encoding."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Literal

from surgtwin.inputs.cards import ModelCard
from surgtwin.inputs.text import folded
from surgtwin.stages.base.context import Context

_SAME_LENGTH_S = 10
"""Encoding a video again, or sampling it, changes its length by less."""
_DATASET_NAME = r"(?<![^\W\d_])vid(?:eo)?[\W_]?0*(\d+)"


def operation_of(name: str) -> str:
    """Return one name for all names of an operation. Cholec80's `video68` is CholecT50's `VID68`."""
    return re.sub(rf"^{_DATASET_NAME}$", r"video\1", folded(name))


def operations_in(picture: PurePosixPath) -> set[str]:
    """Return the operations of public datasets that a picture's path names. Its last number is its frame."""
    before_frame = re.sub(r"\d+\D*$", "", picture.stem)
    return {f"video{n}" for n in re.findall(_DATASET_NAME, folded(f"{picture.parent}/{before_frame}"))}


def part_of_training(context: Context, card: ModelCard, video: str) -> Literal["train", "val"] | None:
    """Return how a model's training used a video, if it did.

    A file that has only the name of a training video may be that video encoded again. It counts as that video
    if it has replaced it in this study, or unless its length is known to differ.
    """
    contents = {context.content(video), *context.store.contents_once_called(video)}

    def is_among(videos: Iterable[tuple[str, str]]) -> bool:
        return any(
            content in contents or (operation_of(name) == operation_of(video) and is_as_long(name))
            for name, content in videos
        )

    def is_as_long(name: str) -> bool:
        then, now = card.lengths_s.get(name), context.length_s(video)
        return not (then and now) or abs(now - then) <= _SAME_LENGTH_S

    if is_among(card.train.items()) or operation_of(video) in card.example_operations:
        return "train"
    return "val" if is_among(card.val.items()) else None
