"""`surgtwin.segments` and `surgtwin.cases`: a row for each stretch of one phase, and for each operation."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from surgtwin.evaluation.operations import cohort
from surgtwin.evaluation.operations.instruments import IDLE_S, InstrumentUse
from surgtwin.inputs.cases import CASES_FILE, read_cases
from surgtwin.inputs.concepts.phase_texts import phase_title, spoken
from surgtwin.inputs.video.source import Timeline
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.segments import LEVEL, Segments
from surgtwin.methods.time_series import lasts_s
from surgtwin.tables.listing import Listing

DOUBTFUL = 0.15
"""The doubt from which an operation is called doubtful."""
PARTLY = 0.1
"""The unlabelled share above which an operation's labels do not tell how long its phases last."""
_PATH = "tip_path_widths_with_camera_motion"
_ABOUT = ["source", "model", "mode", "split", "stand_in", "stale"]
_SEGMENT = ["phase", "start_s", "end_s", "duration_s", "probability", "start_low_s", "start_high_s"]

MEANINGS = {
    "source": "Where the phases come from: a person's labels, or the model.",
    "mode": (
        "Whether the model reads later frames (offline) or not (online). Either way, segments are decoded "
        "with the whole operation known."
    ),
    "split": "How the model's training used the video; or else where the settings list it.",
    "probability": "The mean calibrated probability of the phase over the segment.",
    "start_low_s, start_high_s": f"An interval that is meant to hold {LEVEL:.0%} of the true starts.",
    "duration_s": "Recorded time, without any gap in the recording.",
    "unlabelled_share": "The share of the frames that its labels give no phase. They are in no segment.",
    "predicted_share": "The share of its labels that began as a model's predictions, and were accepted.",
    "PHASE_start_s, PHASE_duration_s": (
        "When the phase first starts, and how long it lasts in all, as far as it is labelled. With an "
        f"unlabelled_share above {PARTLY}, they are not compared with the cohort, and a phase that is not "
        "labelled has no duration."
    ),
    "INSTRUMENT_in_view_s": "Its time in view.",
    "INSTRUMENT_exchanges": (
        "How often it took over from an instrument with which it is seldom seen together."
    ),
    f"INSTRUMENT_{_PATH}": (
        "How far its tip moved in the picture from frame to frame, in picture widths. It includes the "
        "camera's motion, and grows with the frame rate."
    ),
    "idle_s": f"Time inside the body with no instrument in view for {IDLE_S} s or more.",
    "outside_s": "Time that seems to be shot outside the body. The screen errs towards too much.",
    "doubt, doubtful": (
        f"The share of frames that the model expects to have wrong, and whether that is {DOUBTFUL} or more."
    ),
    "unlike_training": (
        "How it differs from the operations that the model learnt from. Its probabilities may then be wrong."
    ),
    "cohort_distance, unusual, why": (
        f"The largest robust z-score among its times, whether that is {cohort.UNUSUAL} or more, and which "
        "times stand out."
    ),
    "stand_in, stale": "Whether it rests on a stand-in model, and whether a run would compute it again.",
}


def segments(study: str | os.PathLike[str], model: str | None = None, *, labels: bool = True) -> pd.DataFrame:
    """Return a row for each stretch of one phase: `video`, `phase`, `start_s`, `end_s` and more.

    A video's labels count where it has any, unless `labels` is false; `source` says which it is. `model`
    reads what `evaluate` or `export` computed with another model. `attrs["columns"]` explains the rest.
    """
    return Operations(Listing(study, model), labels).segments()


def cases(study: str | os.PathLike[str], model: str | None = None, *, labels: bool = True) -> pd.DataFrame:
    """Return a row for each operation: its phases' times, its instruments' use, and how unusual it is.

    The columns of `cases.csv` come last. The arguments and `attrs` are as for `segments`.
    """
    return Operations(Listing(study, model), labels).cases()


class Operation:
    """Summarises one video from whichever results and labels it has."""

    def __init__(self, listing: Listing, name: str, uses_labels: bool) -> None:
        self.name, self._listing = name, listing
        self._results = listing.open(name, ("phase", "masks", "outside"))
        first = next(iter(self._results.values()))
        self.frames = Timeline(first["time_s"], first["source_frame"])
        self._labels = listing.labels(name, self.frames) if uses_labels else None
        self._phase = None if self._labels else self._results.get("phase")
        self.phases: Sequence[str] = (
            self._phase["phase"].tolist() if self._phase else listing.procedure.phases
        )

    @cached_property
    def segments(self) -> Segments | None:
        """Return its segments: by its labels, or else by the model; or None if it has neither."""
        if self._labels:
            return Segments.of(self.frames.time_s, self._labels.phase_at(self.frames.number))
        return self._course.segments if self._course else None

    @cached_property
    def is_partly_labelled(self) -> bool:
        """Return whether its labels leave out too much to tell how long its phases last."""
        return bool(self._labels and self._labels.unlabelled_share > PARTLY)

    def about(self, stages: Sequence[str]) -> dict[str, Any]:
        """Return where its phases come from, and the state of those of the `stages` that it is read from."""
        model = self._results["phase"].attrs.get("model") if "phase" in self._results else None
        read = [stage for stage in stages if stage in self._results and (stage != "phase" or self._phase)]
        return {
            "source": "labels" if self._labels else "model" if self._course else "",
            "model": model if self._course else "",
            "mode": self._course.mode if self._course else "",
            "split": self._listing.split(self.name, model),
            "stand_in": any("stand_in" in self._results[stage].attrs for stage in read),
            "stale": self._listing.is_stale(self.name, read),
        }

    def row(self) -> tuple[dict[str, Any], dict[str, float]]:
        """Return its row of `cases`, and its times by the words that the cohort's sentences start with."""
        lasts = lasts_s(self.frames.time_s)
        row = {"video": self.name, **self.about(list(self._results)), "duration_s": lasts.sum()}
        times_s = {"The operation takes": row["duration_s"]}
        row["unlabelled_share"] = self._labels.unlabelled_share if self._labels else np.nan
        row["predicted_share"] = sum(self._labels.predicted_shares.values(), 0.0) if self._labels else np.nan
        if found := self.segments:
            starts, totals = found.at_first(found.start_s, len(self.phases)), found.totals_s(len(self.phases))
            for phase, start_s, total_s in zip(self.phases, starts, totals, strict=True):
                row[f"{phase}_start_s"] = start_s
                row[f"{phase}_duration_s"] = np.nan if self.is_partly_labelled and not total_s else total_s
                times_s[f"{phase_title(phase)} takes"] = np.nan if self.is_partly_labelled else total_s
        is_outside = self._results["outside"]["outside"] if "outside" in self._results else None
        if masks := self._results.get("masks"):
            names = masks["instance"].tolist()
            chosen = [n for n, name in enumerate(names) if self._listing.procedure.is_instrument(name)]
            use = InstrumentUse([names[n] for n in chosen], self.frames.time_s, masks["present"][:, chosen])
            width = masks["x"][[0, -1]].sum() + 1
            # The masks of 0.1.0 have no tips.
            paths = (
                use.tip_paths(masks["tip"][:, chosen]) / width
                if "tip" in masks
                else np.full(len(chosen), np.nan)
            )
            for name, in_view_s, exchanges, path in zip(
                use.names, use.in_view_s, use.exchanges, paths, strict=True
            ):
                row |= {
                    f"{name}_in_view_s": in_view_s,
                    f"{name}_exchanges": exchanges,
                    f"{name}_{_PATH}": path,
                }
                times_s[f"The {spoken(name)} is in view for"] = in_view_s
            row["idle_s"] = times_s["No instrument is in view for"] = use.idle_s(
                False if is_outside is None else is_outside
            )
        row["outside_s"] = np.nan if is_outside is None else lasts @ is_outside
        return row, times_s

    def doubts(self) -> dict[str, Any]:
        """Return how far the model's phases can be trusted. Labels leave no doubt."""
        doubt = 1 - self._course.confidence.mean(dtype=float) if self._course else np.nan
        unlike = self._phase.attrs.get("unlike_training", "") if self._phase else ""
        return {"doubt": doubt, "doubtful": bool(doubt >= DOUBTFUL), "unlike_training": unlike}

    @cached_property
    def _course(self) -> PredictedCourse | None:
        return PredictedCourse.stored(self._phase) if self._phase else None


class Operations:
    """Makes the tables of a study's operations."""

    def __init__(self, listing: Listing, uses_labels: bool = True, *, with_columns: bool = True) -> None:
        """`with_columns` adds those of `cases.csv` to `cases`."""
        self._listing, self._with_columns = listing, with_columns
        self._operations = [Operation(listing, name, uses_labels) for name in listing.videos]

    def __iter__(self) -> Iterator[Operation]:
        return iter(self._operations)

    def segments(self) -> pd.DataFrame:
        """Return the table that `surgtwin.segments` describes."""
        rows, lacking = [], []
        for each in self:
            if not each.segments:
                lacking.append(each.name)
                continue
            about = each.about(["phase"]).values()
            for phase, *numbers in zip(*asdict(each.segments).values(), strict=True):
                rows.append((each.name, each.phases[phase], *numbers, *about))
        self._listing.warn_of(lacking, "have neither labels nor predicted phases")
        return self._finished(pd.DataFrame(rows, columns=["video", *_SEGMENT, *_ABOUT]))

    def cases(self) -> pd.DataFrame:
        """Return the table that `surgtwin.cases` describes."""
        if not (parts := [(*each.row(), each.doubts()) for each in self]):
            return pd.DataFrame(columns=["video", *_ABOUT, "duration_s"])
        rows, times_s, doubts = map(pd.DataFrame, zip(*parts, strict=True))
        table = self._finished(pd.concat([rows, doubts, cohort.distances(times_s)], axis=1))
        root = self._listing.store.root.parent
        for name, values in (
            read_cases(root / CASES_FILE, self._listing.videos).items() if self._with_columns else ()
        ):
            table[f"cases_{name}" if name in table else name] = table["video"].map(values)
        return table

    def _finished(self, table: pd.DataFrame) -> pd.DataFrame:
        self._listing.warn_of(
            table.loc[table["stale"].astype(bool), "video"].unique().tolist(), "have stale rows"
        )
        (table := table.round(3)).attrs["columns"] = MEANINGS
        return table
