"""One video as the page looks at it: its pictures, and the results that it had when it was opened."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from PIL import Image

from surgtwin.drawing import colours, heat
from surgtwin.flows.plan import Plan, State, make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.time_series import runs
from surgtwin.review.read_ahead import ReadAhead
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.frames import Sampler
from surgtwin.stages.quality import suspects
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.reader import open_result

TWIN = ("frames", "prompts", "masks")

_SHOWN = ("prompts", "sightings", "masks", "depth", "quality", "phase", "explanation")
_MOST_SUSPECTS = 200
_MOST_LABELS = 255
_SPECK = 0.002
"""The share of the picture below which a piece of an unnamed instrument is not offered for naming."""


def twin_state(plan: Plan, video: str) -> dict[str, str]:
    """Return the state and the reason of a video's masks, or of whatever failed before them."""
    steps = [plan.steps[StepId(stage, video)] for stage in TWIN]
    step = next((step for step in steps if step.state == State.FAILED), steps[-1])
    return {"state": step.state, "reason": step.reason}


def signature_of(context: Context, video: str) -> str:
    """Return a fingerprint of all that the page's numbers of frames and phases depend on."""
    sampling = Sampler.of(context, video).recipe()
    return fingerprint([context.content(video), sampling, context.settings.procedure.phases])


class ReviewSession:
    """Gives the review page one video's frames and results. Newer results do not change it."""

    def __init__(self, study: StudyFolder, name: str) -> None:
        self.study, self.name, self.context = study, name, Context(study)
        self.plan = make_plan(study, [*TWIN, "phase"], [name])
        self.sampler = Sampler.of(self.context, name)
        self.signature = signature_of(self.context, name)
        self.instances = study.settings.procedure.instances
        self._decoded = ReadAhead(self.sampler)
        self.results: dict[str, xr.Dataset] = {}
        frames, store = self.plan.steps[StepId("frames", name)], study.store
        if frames.state == State.CURRENT or frames.is_evicted:
            listed = ((stage, at) for stage, at in store.index(name).items() if stage in _SHOWN)
            stored = {
                stage: open_result(store.path(at))
                for stage, at in listed
                if at.content == frames.address.content and store.has(at)
            }
            stored |= {"frames": frames.open(store)} if frames.state == State.CURRENT else {}
            self.results = {stage: result for stage, result in stored.items() if self._fits(result)}

    def _fits(self, result: xr.Dataset) -> bool:
        """Say whether a result has the frames, instances and size of masks that today's settings give."""
        expected = self._coordinates | {"instance": np.array(self.instances)}
        return all(
            result[name].to_numpy().tolist() == expected[name].tolist()
            for name in ("source_frame", "instance", *["x"] * ("mask" in result))
            if name in result
        )

    @cached_property
    def _coordinates(self) -> dict[str, np.ndarray]:
        return self.sampler.coordinates()

    def overview(self) -> dict[str, Any]:
        """Return what the page needs to show the video: its times, its tracks and its suspect frames."""
        depth, prompts = (self.results.get(stage) for stage in ("depth", "prompts"))
        return twin_state(self.plan, self.name) | {
            "name": self.name,
            "signature": self.signature,
            "time_s": self._coordinates["time_s"].round(3).tolist(),
            "source_frame": self._coordinates["source_frame"].tolist(),
            "size": self.sampler.source.size,
            "lanes": self._lanes(),
            "suspects": self._suspects(),
            "has_frames": "frames" in self.results,
            "has_masks": "masks" in self.results,
            "has_depth": depth is not None,
            "has_prompter": self.context.has_prompter,
            "notice": "" if prompts is None else prompts.attrs.get("notice", ""),
            "depth_stand_in": "" if depth is None else depth.attrs.get("stand_in", ""),
        }

    def _lanes(self) -> list[dict[str, Any]]:
        present, by = np.zeros((0, len(self.instances)), bool), np.zeros((0, len(self.instances)), str)
        if (masks := self.results.get("masks")) is not None:
            present, by = masks["present"].to_numpy(), masks["prompted_by"].to_numpy()
        return [
            {
                "instance": instance,
                "colour": colour,
                "runs": runs(present[:, n]),
                "proposed": np.flatnonzero(by[:, n] == "prompter").tolist(),
                "prompted": np.flatnonzero(by[:, n] == "user").tolist(),
            }
            for n, (instance, colour) in enumerate(
                zip(self.instances, colours(len(self.instances)), strict=True)
            )
        ]

    def _suspects(self) -> list[dict[str, Any]] | None:
        if (quality := self.results.get("quality")) is None:
            return None
        return [each._asdict() | {"says": each.says} for each in suspects(quality)[:_MOST_SUSPECTS]]

    def picture(self, row: int) -> np.ndarray:
        """Return a frame as (height, width, 3) uint8, from the store or else decoded from the recording."""
        if "frames" in self.results:
            return self.results["frames"].variables["rgb"][self.checked(row)].to_numpy()
        return self._decoded.picture(self.checked(row))

    def read_ahead(self, row: int) -> None:
        """Decode the frames around one, unless the store has them."""
        if "frames" not in self.results:
            self._decoded.prepare(self.checked(row))

    def label_map(self, row: int) -> np.ndarray:
        """Return a frame's masks as (height, width) uint8: 1 + the number of the pixel's instance, or 0.

        Each unnamed instrument has a number after the last instance's.
        """
        label_map = np.zeros(self.sampler.size[::-1], np.uint8)
        if (masks := self.results.get("masks")) is not None:
            pieces = [*masks.variables["mask"][self.checked(row)].to_numpy()]
            if "unnamed" in masks:  # A result of 0.1.0 lacks it.
                pieces += _pieces(masks.variables["unnamed"][row].to_numpy())
            for number, mask in enumerate(pieces[:_MOST_LABELS], 1):
                label_map[mask] = number
        return label_map

    def tracked(self, row: int, instance: str) -> np.ndarray:
        """Return an instance's stored mask on a frame, (height, width) bool. It is empty if there is none."""
        return self.label_map(row) == 1 + self.instances.index(instance)

    def outline(self, row: int, label: int) -> str:
        """Return one number of a frame's `label_map` as a prompt's mask, or nothing if it has no pixels."""
        mask = Image.fromarray(self.label_map(row) == label)
        pixels = np.asarray(mask.resize(self.sampler.source.size, Image.Resampling.NEAREST))
        return str(RunLength.of(pixels)) if pixels.any() else ""

    def depth(self, row: int) -> Image.Image:
        """Return a frame's disparity as a colour image. Raise if the depth has not been computed."""
        if "depth" not in self.results:
            raise InputError(f"The depth of {self.name} has not been computed.")
        return heat(self.results["depth"].variables["disparity"][self.checked(row)].to_numpy())

    def checked(self, row: int) -> int:
        """Return `row`, or raise unless the video has that frame."""
        if not 0 <= row < len(self.sampler.samples):
            raise InputError(f"{self.name} has no frame {row}.")
        return row


def _pieces(mask: np.ndarray) -> list[np.ndarray]:
    """Return the connected parts of a (height, width) mask, apart from specks."""
    if not mask.any():
        return []
    from scipy.ndimage import label

    parts = label(mask)[0]
    return [parts == n for n in np.flatnonzero(np.bincount(parts.ravel()) >= _SPECK * mask.size) if n]
