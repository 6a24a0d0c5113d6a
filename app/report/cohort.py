"""The first page: all operations' timelines side by side, their durations, and the cases that stand out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from surgtwin.drawing import phase_colours
from surgtwin.evaluation.operations.cohort import FEWEST
from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.methods.phases.segments import Segments
from surgtwin.methods.time_series import clock, lasts_s
from surgtwin.tables.operations import Operations

_TICKS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)


@dataclass(frozen=True)
class Cohort:
    """Holds the summaries of a report's operations, by video."""

    phases: Sequence[str]
    """Those of the settings, and any others of the model's."""
    segments: Mapping[str, Segments]
    """With positions among `phases`."""
    cases: pd.DataFrame
    """Indexed by video."""
    columns: Mapping[str, Mapping[str, str | float]]
    """Those of `cases.csv` that may be shown."""
    partly_labelled: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """When each recording starts and ends whose phases' durations are not known."""

    @classmethod
    def of(
        cls, operations: Operations, phases: Sequence[str], columns: Mapping[str, Mapping[str, str | float]]
    ) -> Self:
        """Summarise the operations."""
        known, segments, partly = list(map(phase_title, phases)), {}, {}
        for each in operations:
            if each.is_partly_labelled:
                time_s = each.frames.time_s
                partly[each.name] = float(time_s[0]), float(time_s[-1] + lasts_s(time_s)[-1])
            if each.segments:
                known += [title for title in map(phase_title, each.phases) if title not in known]
                positions = np.array([known.index(phase_title(name)) for name in each.phases])
                segments[each.name] = replace(each.segments, phase=positions[each.segments.phase])
        return cls(known, segments, operations.cases().set_index("video"), columns, partly)

    @cached_property
    def tones(self) -> dict[str, str]:
        """Return each phase's colour."""
        return dict(zip(self.phases, phase_colours(len(self.phases)), strict=True))

    @cached_property
    def totals_s(self) -> pd.DataFrame:
        """Return how long each phase (column) lasts in each operation, unless it is partly labelled."""
        whole = [video for video in self.segments if video not in self.partly_labelled]
        rows = [self.segments[video].totals_s(len(self.phases)) for video in whole]
        return pd.DataFrame(rows, whole, list(self.phases), dtype=float)

    def case(self, video: str) -> dict[str, Any]:
        """Return a video's row of `cases`, without what is not known."""
        return (
            {str(name): value for name, value in self.cases.loc[video].items() if pd.notna(value)}
            if video in self.cases.index
            else {}
        )

    def usual(self, values: pd.Series) -> str:
        """Return the median of some times and the range of their middle half, if there are enough of them."""
        if values.count() < FEWEST:
            return ""
        low, median, high = map(clock, values.quantile([0.25, 0.5, 0.75]))
        return f"{median} ({low} to {high})"

    def flags(self, video: str) -> list[tuple[str, str]]:
        """Return each way in which an operation stands out, as a word and a sentence."""
        case, found = self.case(video), []
        if case.get("unusual"):
            found.append(("unusual", case["why"]))
        if case.get("doubtful"):
            found.append(
                ("doubtful", f"The model expects to be wrong about {case['doubt']:.0%} of the time.")
            )
        if unlike := case.get("unlike_training"):
            found.append(
                ("unfamiliar", f"It is unlike the operations that the model has learnt from. {unlike}")
            )
        return found

    def entry(self, video: str) -> dict[str, Any]:
        """Return what an operation's row shows, and the values that it can be sorted and grouped by."""
        case, found = self.case(video), self.segments.get(video)
        values = {
            "length": case.get("duration_s"),
            "distance from the cohort": case.get("cohort_distance"),
            "doubt": case.get("doubt"),
        }
        whole_s = (found.start_s[0], found.end_s[-1]) if found else (0, 0)
        start_s, end_s = self.partly_labelled.get(video, whole_s)
        return {
            "bars": list(
                zip(
                    (self.tones[self.phases[n]] for n in found.phase),
                    found.start_s - start_s,
                    found.end_s - found.start_s,
                    strict=True,
                )
            )
            if found
            else [],
            "span_s": float(end_s - start_s),
            "length_s": case.get("duration_s"),
            "is_labelled": case.get("source") == "labels",
            "is_partly_labelled": video in self.partly_labelled,
            "flags": self.flags(video),
            "measures": values | (dict(self.totals_s.loc[video]) if video in self.totals_s.index else {}),
            "columns": {name: column.get(video) for name, column in self.columns.items()},
        }

    def durations(self) -> list[dict[str, Any]]:
        """Return for each phase its usual duration, its axis, and each operation's place on that."""
        plots = []
        for phase in self.phases:
            if len(times_s := self.totals_s[phase][self.totals_s[phase] > 0]):
                longest = 1.03 * times_s.max()
                plots.append(
                    {
                        "phase": phase,
                        "usual": self.usual(times_s),
                        "box": (100 * times_s.quantile([0.25, 0.5, 0.75]) / longest).tolist(),
                        "ticks": ticks(0, longest),
                        "dots": [(video, each, 100 * each / longest) for video, each in times_s.items()],
                    }
                )
        return plots


def ticks(start_s: float, end_s: float, most: int = 7) -> list[tuple[str, float]]:
    """Return round times within a span, each with its place in percent."""
    step_s = next((each for each in _TICKS_S if each * most >= end_s - start_s), 4 * 3600)
    times_s = np.arange(np.ceil(start_s / step_s) * step_s, end_s - 0.06 * (end_s - start_s), step_s)
    return [(clock(each), 100 * (each - start_s) / (end_s - start_s)) for each in times_s]
