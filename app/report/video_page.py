"""One operation's page: its timeline, segments, instruments and key moments, with the reason for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from surgtwin.drawing import colours
from surgtwin.evaluation.explanations.sentences import FrameSentences, percent
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.methods.time_series import clock, lasts_s, runs
from surgtwin.outputs.images import RedactedVideo
from surgtwin.report.cohort import Cohort, ticks
from surgtwin.report.folder import ReportFolder

_PANEL = 400
_CURVE_POINTS = 600
_MOST_ERRORS = 300


class KeyMoment(NamedTuple):
    """Describes a frame that is worth a look."""

    time_s: float
    """When the segment or the doubt starts."""
    row: int
    kind: str
    title: str
    text: str


@dataclass(frozen=True)
class VideoPage:
    """Holds what one operation's page shows."""

    video: str
    title: str
    images: RedactedVideo
    cohort: Cohort
    sentences: Mapping[str, FrameSentences]
    """By model. The first is the one behind the cohort's phases."""

    def write(self, folder: ReportFolder, file: str, most_pictures: int, **values: Any) -> None:
        """Write the page.

        About `most_pictures` frames get a picture, and so does each of a model's errors.
        """
        inputs, case, rows = self.images.inputs, self.cohort.case(self.video), self._rows(most_pictures)
        folder.page(
            file,
            "video.html",
            name=self.title,
            case=case,
            columns=self.cohort.entry(self.video)["columns"],
            flags=self.cohort.flags(self.video),
            span_s=self._edges_s[[0, -1]].tolist(),
            ticks=ticks(self._edges_s[0], self._edges_s[-1]),
            tones=self.cohort.tones if self._shown is not None or self.sentences else {},
            lanes=self._lanes(),
            segments=self._segments(),
            instruments=self._instruments(case),
            key_moments=[(self._time(each.row), *each[2:]) for each in self._key_moments],
            instances=[(spoken(name), colour) for name, colour, _ in self._instances],
            panels=["Frame", *(stage.capitalize() for stage in ("masks", "depth") if stage in inputs)],
            shape=self.images.size(_PANEL),
            models=list(self.sentences),
            has_errors=bool(self._errors),
            origin=inputs["prompts"].attrs["origin"] if "masks" in inputs else "",
            stand_in=inputs["depth"].attrs.get("stand_in") if "depth" in inputs else "",
            moments=[self._moment(folder, row) for row in rows],
            errors=[
                [*self._edges_s[[start, stop]].tolist(), rows.index((start + stop) // 2)]
                for start, stop in self._errors
            ],
            **values,
        )

    @cached_property
    def _edges_s(self) -> np.ndarray:
        """Return when each frame starts, and when the last one ends."""
        time_s = self.images.time_s
        return np.r_[time_s, time_s[-1] + lasts_s(time_s)[-1]].round(3)

    @cached_property
    def _shown(self) -> np.ndarray | None:
        """Return the name of each frame's phase by the operation's segments. In a gap it is empty."""
        if not (found := self.cohort.segments.get(self.video)):
            return None
        return np.take([*self.cohort.phases, ""], found.phase_at(self.images.time_s))

    @property
    def _truth(self) -> np.ndarray | None:
        return self._shown if self.cohort.cases["source"].get(self.video) == "labels" else None

    @cached_property
    def _wrong(self) -> dict[str, np.ndarray]:
        """Return the frames that each model has wrong, if the operation has labels."""
        if (truth := self._truth) is None:
            return {}
        return {
            model: (np.take(each.phases, each.predicted) != truth) & (truth != "")
            for model, each in self.sentences.items()
        }

    @cached_property
    def _errors(self) -> list[list[int]]:
        """Return the runs of wrong frames in order; of very many, the longest."""
        found = {(start, stop) for wrong in self._wrong.values() for start, stop in runs(wrong)}
        return sorted(map(list, sorted(found, key=lambda each: (each[0] - each[1], each))[:_MOST_ERRORS]))

    @cached_property
    def _instances(self) -> list[tuple[str, str, np.ndarray]]:
        if (masks := self.images.inputs.get("masks")) is None:
            return []
        names, present = masks["instance"].to_numpy().tolist(), masks["present"].to_numpy().T
        return [lane for lane in zip(names, colours(len(names)), present, strict=True) if lane[2].any()]

    @cached_property
    def _key_moments(self) -> list[KeyMoment]:
        """Return where each segment starts and why, and where the model is in doubt."""
        model, found, moments = (
            next(iter(self.sentences.values()), None),
            self.cohort.segments.get(self.video),
            [],
        )
        for phase, start_s, end_s in (
            zip(found.phase, found.start_s, found.end_s, strict=True) if found else ()
        ):
            name, row, reason = (
                self.cohort.phases[phase],
                int(np.searchsorted(self.images.time_s, start_s)),
                "",
            )
            if model and name in model.phases:
                row, reason = model.boundary(start_s, end_s, model.phases.index(name))
            moments.append(KeyMoment(start_s, row, "start", f"{name} starts at {clock(start_s)}.", reason))
        for start, stop, row, why in model.doubts() if model else ():
            title = f"Doubt from {clock(self._edges_s[start])} to {clock(self._edges_s[stop])}."
            moments.append(KeyMoment(self._time(start), row, "doubt", title, why))
        return sorted(moments)

    def _lanes(self) -> list[tuple[str, str, list[tuple[str, str]]]]:
        """Return each lane's label, its kind, and its paths with their colours."""

        def ribbon(names: np.ndarray) -> list[tuple[str, str]]:
            return [
                (self.cohort.tones.get(name, "#8d8d8d"), self._path(names == name))
                for name in np.unique(names).tolist()
                if name
            ]

        lanes = []
        if self._shown is not None:
            lanes.append(("Phases" if self._truth is None else "Labelled phases", "", ribbon(self._shown)))
        for model, each in self.sentences.items():
            predicted = np.take(each.phases, each.predicted)
            if self._truth is not None or not np.array_equal(predicted, np.asarray(self._shown)):
                lanes.append((f"{model}{' (online)' * (not each.course.is_offline)}", "", ribbon(predicted)))
            if model in self._wrong:
                lanes.append(("errors", "thin errors", [("#cf3d3d", self._path(self._wrong[model]))]))
            if np.isfinite(each.confidence).all():
                lanes.append(("confidence", "thin curve", [("#9aa5b5", self._curve(each.confidence))]))
        lanes += [
            (spoken(name), "thin", [(colour, self._path(flags))]) for name, colour, flags in self._instances
        ]
        return lanes + [("hidden", "thin", [("#39404d", self._path(self.images.blank))])] * bool(
            self.images.blank.any()
        )

    def _segments(self) -> list[dict[str, Any]]:
        if not (found := self.cohort.segments.get(self.video)):
            return []
        totals_s = self.cohort.totals_s
        return [
            {
                "phase": (name := self.cohort.phases[found.phase[n]]),
                "start_s": found.start_s[n],
                "between": f"{clock(low)} to {clock(high)}"
                if (low := found.start_low_s[n]) < (high := found.start_high_s[n])
                else "",
                "duration_s": found.duration_s[n],
                "usual": self.cohort.usual(totals_s[name][totals_s[name] > 0]),
                "sure": "" if np.isnan(found.probability[n]) else percent(found.probability[n]),
            }
            for n in range(len(found))
        ]

    def _instruments(self, case: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [
            {
                "name": spoken(name),
                "colour": colour,
                "in_view_s": case[f"{name}_in_view_s"],
                "usual": self.cohort.usual(self.cohort.cases[f"{name}_in_view_s"]),
                "exchanges": int(case[f"{name}_exchanges"]),
            }
            for name, colour, _ in self._instances
            if f"{name}_in_view_s" in case
        ]

    def _rows(self, most: int) -> list[int]:
        """Return the frames to show: the key moments, the middle of each error, and evenly spaced ones."""
        length = len(self.images.time_s)
        chosen = {each.row for each in self._key_moments} | {
            (start + stop) // 2 for start, stop in self._errors
        }
        even = np.linspace(0, length - 1, most if length <= most else max(most // 3, most - len(chosen)))
        return sorted(chosen.union(even.round().astype(int).tolist()))

    def _moment(self, folder: ReportFolder, row: int) -> dict[str, Any]:
        return {
            "time": self._time(row),
            "middle": round(float(self._edges_s[row : row + 2].mean()), 3),
            "clock": clock(self.images.time_s[row]),
            "picture": folder.strip(self.images.key, str(row), partial(self._panels, row)),
            "truth": "" if self._truth is None else str(self._truth[row]),
            "in_view": [number for number, (*_, flags) in enumerate(self._instances) if flags[row]],
            "models": [
                {
                    "phase": each.phases[each.predicted[row]],
                    "verdict": each.prediction(row),
                    "reason": each.reason(row),
                    "remarks": each.remarks(row),
                    "neuron": int(each.top_neuron[row]),
                }
                for each in self.sentences.values()
            ],
        }

    def _time(self, row: int) -> float:
        return float(self._edges_s[row])

    def _panels(self, row: int) -> list[Image.Image]:
        images = self.images
        views = {"frames": images.frame, "masks": images.with_masks, "depth": images.depth}
        return [draw(row, _PANEL) for stage, draw in views.items() if stage in images.inputs]

    def _path(self, flags: np.ndarray) -> str:
        """Return an SVG path with a rectangle for each run, one unit high and one wide for each second."""
        edges_s = self._edges_s
        return "".join(
            f"M{edges_s[start]:g} 0H{edges_s[stop]:g}V1H{edges_s[start]:g}z" for start, stop in runs(flags)
        )

    def _curve(self, values: np.ndarray) -> str:
        stretches = np.array_split(np.arange(len(values)), min(len(values), _CURVE_POINTS))
        steps = (f"V{1 - values[rows].mean():.2f}H{self._edges_s[rows[-1] + 1]:g}" for rows in stretches)
        return f"M{self._edges_s[0]:g} 1{''.join(steps)}V1z"
