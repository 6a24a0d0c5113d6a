"""Checks the videos that a training has chosen, and says which they are where the settings do not."""

from collections.abc import Sequence

from surgtwin.flows.progress import console
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import listed
from surgtwin.training.split import check_distinct, check_split


def announce(context: Context, videos: Sequence[str], sentence: str) -> None:
    """Raise if a video is missing, or is held out under another name.

    Print `sentence`, with the videos that `[split]` does not list in place of its `{}`.
    """
    split = context.settings.split
    check_split(context, videos)
    if unlisted := sorted(set(videos).difference(split.train, split.val)):
        held_out = [video for video in split.val + split.test if video in context.study]
        everything = list(dict.fromkeys([*videos, *held_out]))
        check_distinct(context, everything, "The videos to learn from and [split] include")
        console.print(sentence.format(listed(unlisted)))
