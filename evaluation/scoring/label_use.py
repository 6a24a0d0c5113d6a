"""How much of the scored videos has labels, and how much of those began as some model's predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.text import percent

TITLE = "Videos that are partly labelled, or whose labels began as predictions, in percent"
_FROM = "from "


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
            | {_FROM + model: share for model, share in each.predicted_shares.items()}
            for video, each in self.labels.items()
            if each.unlabelled_share or each.predicted_shares
        }
        return 100 * pd.DataFrame.from_dict(rows, orient="index", dtype=float).fillna(0).rename_axis("video")

    @property
    def notes(self) -> list[str]:
        """Return sentences on the whole set. They name no video, since they reach the report."""
        frames = {video: len(each.phase) for video, each in self.labels.items()}
        shares = self.table / 100
        labelled = pd.Series(frames, dtype=float).mul(
            1 - shares.get("unlabelled", pd.Series(dtype=float)), fill_value=1
        )
        notes = []
        for column, own in shares.loc[:, shares.any()].items():
            where = f"in {(own > 0).sum()} of {len(frames)} video{'s' * (len(frames) > 1)}"
            if column == "unlabelled":
                share = percent(1 - labelled.sum() / sum(frames.values()))
                notes.append(
                    f"{share} of the frames, {where}, are unlabelled, and are left out of every score."
                )
            else:
                share = percent((own * labelled).sum() / labelled.sum())
                notes.append(
                    f"{share} of the labelled frames, {where}, began as predictions of "
                    f"{str(column).removeprefix(_FROM)} and were accepted. Such labels flatter that "
                    "model, and any that errs as it does."
                )
        return notes
