"""How much of the scored videos has labels, and how much of those began as some model's predictions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from surgtwin.inputs.labels.rows import PhaseLabels

TITLE = "Videos that are partly labelled, or whose labels began as predictions, in percent"


@dataclass(frozen=True)
class LabelUse:
    """Holds the labels that scores rest on, by video."""

    labels: Mapping[str, PhaseLabels] = field(default_factory=dict)

    @property
    def has_predictions(self) -> bool:
        """Return whether any of the labels began as a prediction."""
        return any(each.predicted_shares for each in self.labels.values())

    @cached_property
    def table(self) -> pd.DataFrame:
        """Return a row for each video that needs a word: its unlabelled frames, and its labels by model."""
        rows = {
            video: {"unlabelled": each.unlabelled_share}
            | {f"from {model}": share for model, share in each.predicted_shares.items()}
            for video, each in self.labels.items()
            if each.unlabelled_share or each.predicted_shares
        }
        return 100 * pd.DataFrame.from_dict(rows, orient="index", dtype=float).fillna(0).rename_axis("video")

    @property
    def notes(self) -> list[str]:
        """Return sentences on the whole set. They name no video, since they reach the report."""
        frames, labelled, partly = 0, 0.0, 0
        predicted, videos = dict[str, float](), Counter[str]()
        for each in self.labels.values():
            frames, partly = frames + len(each.phase), partly + bool(each.unlabelled_share)
            labelled += (own := len(each.phase) * (1 - each.unlabelled_share))
            videos.update(each.predicted_shares.keys())
            for model, share in each.predicted_shares.items():
                predicted[model] = predicted.get(model, 0) + share * own
        notes = [
            f"{percent(count / labelled)} of the labelled frames, in {videos[model]} of the "
            f"{len(self.labels)} videos, began as predictions of {model} and were accepted. Such labels "
            "flatter that model, and any that errs as it does."
            for model, count in sorted(predicted.items())
        ]
        if partly:
            notes[:0] = [
                f"{percent(1 - labelled / frames)} of the frames, in {partly} of the {len(self.labels)} "
                "videos, are unlabelled, and are left out of every score."
            ]
        return notes


def percent(share: float) -> str:
    """Return a share as `12%`. Only nothing is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 - 1e-9 else f"{share:.0%}"
