"""The choices that a score depends on. Papers differ in each, often by more than their models do."""

from dataclasses import dataclass
from typing import Literal, get_args

from surgtwin.inputs import SettingsError
from surgtwin.inputs.text import unknown

Relaxed = Literal["published", "corrected"]
Average = Literal["video", "phase", "cells", "pooled"]
Absent = Literal["skip", "penalise", "reward", "zero"]

TOLERANCE_S = 10

AVERAGES: dict[Average, str] = {
    "video": "phases within each video, then videos",
    "phase": "videos within each phase, then phases",
    "cells": "all pairs of video and phase at once",
    "pooled": "counts pooled over videos, then phases",
}
ABSENT: dict[Absent, str] = {
    "skip": "a phase absent from the truth is left out",
    "penalise": "an absent phase scores 0 if predicted, and is else left out",
    "reward": "an absent phase scores 0 if predicted, and else 100",
    "zero": "undefined values count as 0",
}


@dataclass(frozen=True)
class Protocol:
    """Says how scores are computed: the relaxed boundaries, the order of averaging, and absent phases."""

    relaxed: Relaxed | None = None
    average: Average = "video"
    absent: Absent = "skip"

    @classmethod
    def choose(cls, relaxed: Relaxed | None, average: Average | None, absent: Absent) -> "Protocol":
        """Return the protocol for a user's options, and raise if one is unknown.

        Relaxed scores exist to be compared with papers, so by default they average as papers do.
        """
        for what, given, kind in (
            ("relaxed", relaxed, Relaxed),
            ("average", average, Average),
            ("absent", absent, Absent),
        ):
            if given is not None and given not in get_args(kind):
                raise SettingsError(unknown(f"value of {what}", str(given), get_args(kind)))
        return cls(relaxed, average or ("phase" if relaxed else "video"), absent)

    @property
    def boundaries(self) -> str:
        """Return in words whether the boundaries between phases are strict or relaxed, and in which form."""
        if self.relaxed is None:
            return "strict"
        form = "script as published" if self.relaxed == "published" else "corrected"
        return f"relaxed by {TOLERANCE_S} s ({form})"

    def __str__(self) -> str:
        return f"{self.boundaries}; {AVERAGES[self.average]}; {ABSENT[self.absent]}"
