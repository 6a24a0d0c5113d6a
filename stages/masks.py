"""SAM 2's mask, mask token and presence for each instance."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.settings import ModelSettings, Name, Precision, Profile
from surgtwin.methods.coordinates import Inputs, content_fractions, rows_of, source_size
from surgtwin.methods.time_series import spans, stack
from surgtwin.methods.tracking.cropping import cropped, uncropped
from surgtwin.methods.tracking.identity import IdentityTracker
from surgtwin.methods.tracking.pose import pose_of
from surgtwin.methods.tracking.schedule import PromptSchedule
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.sam2.profile import PROFILES
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import GPU_BLOCK, Block, Cost, Stage, StepId, copied_coordinates
from surgtwin.stages.base.weights import Weights
from surgtwin.stages.frames import Frames
from surgtwin.storage_schema.arrays import GRID, INSTANCE, TEXT, TIMELINE, Array, Values, labels
from surgtwin.storage_schema.keys import fingerprint

if TYPE_CHECKING:
    from surgtwin.models.sam2.network import Sam2

_BLOCK = {"fast": 16, "reference": 2}
_POSE_ROWS = 160

_WAYPOINT_S = 120
_WAYPOINT_BYTES_PER_S = 20_000


class MaskSettings(ModelSettings):
    """Names the SAM 2 that tracks the instances, and how much of its work is done."""

    section = "masks"
    template = """
    model = "facebook/sam2.1-hiera-tiny"
    profile = "fast"          # 448×384 px; or "reference": 1024 px, as published
    # tracker = "identity"    # one name for each object; or "stock": each track on its own, as published
    # precision = "auto"      # bfloat16 where the device has it; or "float32", "bfloat16"
    """
    may_be_file = True

    model: Name = "facebook/sam2.1-hiera-tiny"
    profile: Profile = "fast"
    tracker: Literal["identity", "stock"] = "identity"
    precision: Precision = "auto"


@dataclass(frozen=True)
class Masks(Stage):
    """Tracks each instance through a video, from the user's prompts and the prompter's detections."""

    weights: Weights
    profile: str
    precision: str
    tracker: str
    instances: tuple[str, ...]
    instruments: tuple[str, ...]
    tokens_from_masks: bool
    """Whether the user's tracks get tokens like the prompter's, as they do in a study that has one."""

    name = "masks"
    uses_gpu = True
    version = 5
    alike_versions = (3, 4)
    reads = ("frames", "prompts")
    settings = MaskSettings
    arrays = (
        Array(
            "mask", ("frame", "instance", "y", "x"), "bool", "Its pixels; never shared", pictures_per_file=256
        ),
        Array("token", ("frame", "instance", "feature"), "float32", "SAM 2's mask token; zero if absent"),
        Array("present", ("frame", "instance"), "bool", "Whether it is tracked and in view"),
        Array(
            "score", ("frame", "instance"), "float32", "Probability of being in view; zero if not looked for"
        ),
        Array("overlap", ("frame", "instance"), "float32", "Largest IoU with another, before sharing out"),
        Array("prompted_by", ("frame", "instance"), "str", "user or prompter, where a track was started"),
        Array("proposed_at", ("frame", "instance", "axis"), "float32", "The prompter's point; or NaN", "px"),
        Array("tip", ("frame", "instance", "axis"), "float32", "An instrument's tip; or NaN", "px"),
        Array("direction", ("frame", "instance", "axis"), "float32", "Its axis towards the tip, of length 1"),
        Array(
            "unnamed",
            ("frame", "y", "x"),
            "bool",
            "Instruments that match no instance",
            pictures_per_file=256,
        ),
        labels("axis", "x or y"),
        INSTANCE,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        return {
            stage: StepId(stage, video)
            for stage in (*cls.reads, *["sightings"] * context.uses_prompter(video))
        }

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        settings, procedure = context.settings.of(MaskSettings), context.settings.procedure
        if settings.tracker == "stock" and video and context.prompts(video).hands_over:
            raise InputError(
                '[masks] tracker = "stock" follows your prompts alone. Delete the rows of kind auto.'
            )
        instruments = tuple(filter(procedure.is_instrument, procedure.instances))
        weights, instances = context.weights(settings), procedure.instances
        return cls(
            weights,
            settings.profile,
            settings.precision,
            settings.tracker,
            instances,
            instruments,
            context.has_prompter and settings.tracker != "stock",
        )

    @classmethod
    def input_signature(cls, context: Context) -> dict[str, Any]:
        stage = cls.configure(context, "")
        return Frames.input_signature(context) | {
            "[procedure] instances": list(stage.instances),
            "[masks] model": stage.weights.digest,
            "[masks] profile": stage.profile,
        }

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.3 if context.settings.of(MaskSettings).profile == "fast" else 11, 7e3)

    def recipe(self) -> dict[str, Any]:
        return {
            "weights": self.weights.digest,
            "profile": self.profile,
            "precision": self.precision,
            "tracker": self.tracker,
            "instances": list(self.instances),
            "instruments": list(self.instruments),
            "tokens_from_masks": self.tokens_from_masks,
        }

    def header(self, inputs: Inputs) -> Values:
        names = {"instance": np.array(self.instances, TEXT), "axis": np.array(["x", "y"], TEXT)}
        return copied_coordinates(inputs["frames"], "y", "x") | names

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        frames, schedule, network = inputs["frames"], _schedule(inputs), self.network
        time_s, size = frames["time_s"].to_numpy(), np.array(source_size(frames), np.float32)
        kinds = self._is_instrument
        tracker = self.new_tracker(state)
        boxes, shape, crops = content_fractions(frames), frames["rgb"].shape[1:], network.profile.crops
        # Only the user's tracks need the pixels.
        pictures = rows_of(frames["rgb"], start) if schedule.has_marks else repeat(np.zeros(shape, np.uint8))
        images = (
            image
            for row, rgb in zip(range(start, len(boxes)), pictures, strict=False)
            for image in schedule.images(row, rgb, boxes[row])
        )
        tracked = tracker.track(map(cropped, images) if crops else images)
        length = _BLOCK[self.profile] if network.placement.device.type == "cpu" else GPU_BLOCK
        is_clean = "corruption" not in frames.attrs  # Other waypoints would displace the clean video's.
        for span in spans(start, len(time_s), length):
            values = stack(
                (uncropped(frame, box, shape) if crops else frame)._asdict()
                for box, frame in zip(boxes[span], tracked, strict=False)
            )
            values["proposed_at"] *= size
            values |= stack(
                _poses(mask, kinds, box, size) for mask, box in zip(values["mask"], boxes[span], strict=True)
            )
            origins = [
                np.array([schedule.by_user(row) for row in span]),
                np.isfinite(values["proposed_at"][..., 0]),
            ]
            values["prompted_by"] = np.select(origins, ["user", "prompter"], "").astype(TEXT)
            state = tracker.state()
            yield Block(values, state, is_clean and _is_waypoint(time_s, span, state))

    def new_tracker(self, state: Values | None = None) -> Tracker:
        """Return the tracker that the settings name, at a video's start or else at `state`."""
        from surgtwin.models.sam2.segmenter import Sam2Segmenter

        segmenter = Sam2Segmenter(self.network)
        if self.tracker == "stock":
            return Tracker(segmenter, len(self.instances), state)
        return IdentityTracker(
            segmenter, self._is_instrument, state, tokens_from_masks=self.tokens_from_masks
        )

    @property
    def _is_instrument(self) -> dict[str, bool]:
        return {name: name in self.instruments for name in self.instances}

    def past(self, inputs: Inputs, row: int) -> str:
        prompts = _schedule(inputs).past(row)
        return fingerprint([self.version, self.recipe(), inputs["frames"].attrs["key"], prompts])

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self.network.placement.describe()

    @property
    def network(self) -> Sam2:
        """Return SAM 2, which is loaded on first use and stays loaded for the next video."""
        return _load(self.weights, self.profile, self.precision)


def _schedule(inputs: Inputs) -> PromptSchedule:
    return PromptSchedule(inputs["prompts"], inputs.get("sightings"))


def _poses(
    masks: np.ndarray, is_instrument: dict[str, bool], content: np.ndarray, size: np.ndarray
) -> Values:
    """Return each instrument's tip and direction in source pixels, from (instances, height, width) masks."""
    step = max(1, masks.shape[1] // _POSE_ROWS)
    tip, direction = np.full((2, len(masks), 2), np.nan, np.float32)
    for n, (mask, has_tip) in enumerate(zip(masks[:, ::step, ::step], is_instrument.values(), strict=True)):
        if has_tip and mask.any():
            pose = pose_of(mask, content)
            tip[n], along = pose.tip * size - 0.5, (pose.tip - pose.shaft) * size
            direction[n] = along / np.hypot(*along)
    return {"tip": tip, "direction": direction}


def _is_waypoint(time_s: np.ndarray, span: range, state: Values) -> bool:
    """Say whether to keep the tracker's state after this block.

    It is kept every two minutes of video, or at the multiple of that which holds a large state within its
    share of disk.
    """
    size = sum(value.nbytes for value in state.values())
    spacing_s = _WAYPOINT_S * math.ceil(size / (_WAYPOINT_S * _WAYPOINT_BYTES_PER_S))
    return span.stop < len(time_s) and time_s[span.stop] // spacing_s > time_s[span.start] // spacing_s


@lru_cache(maxsize=1)
def _load(weights: Weights, profile: str, precision: str) -> Sam2:
    from surgtwin.models.runtime.device import Placement
    from surgtwin.models.sam2.network import Sam2

    placement = Placement.choose(precision, allow_int8=profile == "fast")
    return Sam2.load(weights.fetch(), PROFILES[profile], placement)
