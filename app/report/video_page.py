"""One video's page: its ribbons, and a picture and an explanation for each moment that can be picked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from surgtwin.drawing import colours, phase_colours
from surgtwin.evaluation.explanations.sentences import FrameSentences
from surgtwin.methods.time_series import clock, runs
from surgtwin.outputs.images import RedactedVideo
from surgtwin.report.folder import ReportFolder

_PANEL = 400
_CURVE_POINTS = 600
_TICKS = 8


@dataclass(frozen=True)
class VideoPage:
    """Holds what one video's page shows: its images, its true phases and each model's explanations."""

    name: str
    images: RedactedVideo
    phases: tuple[str, ...]
    truth: np.ndarray | None
    sentences: Mapping[str, FrameSentences]

    def write(self, folder: ReportFolder, file: str, most_moments: int, **links: Any) -> None:
        """Write the page, with images and explanations for at most `most_moments` frames."""
        inputs, time_s = self.images.inputs, self.images.time_s
        lanes = self._lanes()
        names = dict.fromkeys(
            [*self.phases, *(name for each in self.sentences.values() for name in each.phases)]
        )
        tones = dict(zip(names, phase_colours(len(names)), strict=True))

        def ribbon(phase: np.ndarray, names: Any) -> list[tuple[str, str]]:
            return [(tones[names[n]], _path(phase == n)) for n in np.unique(phase)]

        folder.page(
            file,
            "video.html",
            name=self.name,
            frames=len(time_s),
            ticks=time_s[(np.arange(_TICKS) * len(time_s)) // _TICKS],
            tones=tones,
            truth=None if self.truth is None else ribbon(self.truth, self.phases),
            models={
                model: {
                    "ribbon": ribbon(each.predicted, each.phases),
                    "confidence": "" if np.isnan(each.confidence).any() else _curve(each.confidence),
                }
                for model, each in self.sentences.items()
            },
            lanes=[(name, colour, _path(flags)) for name, colour, flags in lanes],
            blanked=_path(self.images.blank),
            panels=["Frame", *(stage.capitalize() for stage in ("masks", "depth") if stage in inputs)],
            shape=self.images.size(_PANEL),
            origin=inputs["prompts"].attrs["origin"] if "masks" in inputs else "",
            stand_in=inputs["depth"].attrs.get("stand_in") if "depth" in inputs else "",
            moments=[self._moment(folder, row, lanes) for row in self._rows(most_moments)],
            **links,
        )

    def _lanes(self) -> list[tuple[str, str, np.ndarray]]:
        if (masks := self.images.inputs.get("masks")) is None:
            return []
        names, present = masks["instance"].to_numpy().tolist(), masks["present"].to_numpy().T
        return [lane for lane in zip(names, colours(len(names)), present, strict=True) if lane[2].any()]

    def _rows(self, most: int) -> list[int]:
        """Return the frames to show.

        They are evenly spaced, plus the middles of the longest stretches of one phase, so that short errors
        show.
        """
        length = len(self.images.time_s)
        columns = [each.predicted for each in self.sentences.values()] + [self.truth] * (
            self.truth is not None
        )
        changes = np.flatnonzero(np.diff(np.array(columns).reshape(-1, length)).any(0)) + 1
        edges = np.r_[0, changes, length]
        middles = ((edges[:-1] + edges[1:]) // 2)[np.argsort(-np.diff(edges), kind="stable")][: most // 3]
        even = np.linspace(0, length - 1, most if length <= most else most - len(middles)).round()
        return np.union1d(even, middles).astype(int).tolist()

    def _moment(
        self, folder: ReportFolder, row: int, lanes: list[tuple[str, str, np.ndarray]]
    ) -> dict[str, Any]:
        return {
            "row": row,
            "clock": clock(self.images.time_s[row]),
            "picture": folder.strip(self.images.key, str(row), partial(self._panels, row)),
            "truth": "" if self.truth is None else self.phases[self.truth[row]],
            "in_view": [number for number, (*_, flags) in enumerate(lanes) if flags[row]],
            "models": [
                {
                    "phase": each.phases[each.predicted[row]],
                    "verdict": each.prediction(row),
                    "reasons": " ".join(each.reasons(row)),
                    "neuron": int(each.top_neuron[row]),
                }
                for each in self.sentences.values()
            ],
        }

    def _panels(self, row: int) -> list[Image.Image]:
        images = self.images
        views = {"frames": images.frame, "masks": images.with_masks, "depth": images.depth}
        return [draw(row, _PANEL) for stage, draw in views.items() if stage in images.inputs]


def _path(flags: np.ndarray) -> str:
    """Return an SVG path with a rectangle for each run, one unit high and one wide for each frame."""
    return "".join(f"M{start} 0H{stop}V1H{start}z" for start, stop in runs(flags))


def _curve(values: np.ndarray) -> str:
    stretches = np.array_split(np.arange(len(values)), min(len(values), _CURVE_POINTS))
    return "M0 1" + "".join(f"V{1 - values[rows].mean():.2f}H{rows[-1] + 1}" for rows in stretches) + "V1z"
