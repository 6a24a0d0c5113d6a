"""A video as one sequence, with a vector for each frame.

The vector is made of *parts*. `twin` has the `MEASURES` of each instance, and `twin-tokens` has each one's
mask token after them. Any other part is a stage, such as `features`, and has all its numbers for the frame.
The twin always comes first.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.limits import MOST_FEATURES
from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.model_inputs import twin
from surgtwin.methods.model_inputs.base import Fields, ModelInput, Prediction, Predictor

PRESENCE = "twin-presence"
"""Laid out as `twin`, with all measures but the first at 0. It needs no depth."""

_TWIN_PARTS = ("twin", "twin-tokens", PRESENCE)
_TWIN_STAGES = ("masks", "depth", "scene", "relief")
_PRESENCE_STAGES = ("masks", "scene")
_PERIOD_S = 30


def stages_of(parts: Sequence[str]) -> tuple[str, ...]:
    """Return the stages that these parts are made from."""
    if images := [part for part in parts if part in ("frames", "prompts", *_TWIN_STAGES)]:
        raise InputError(f'A sequence cannot hold {images[0]} as it is. Read "twin" or "features".')
    others = [part for part in parts if part not in _TWIN_PARTS]
    of_twin = _PRESENCE_STAGES if PRESENCE in parts else _TWIN_STAGES * (len(others) < len(parts))
    return tuple(dict.fromkeys([*of_twin, *others]))


class SequenceInput(ModelInput):
    """Gives a model a whole video at once."""

    def __init__(self, inputs: Inputs, parts: Sequence[str], *, offline: bool = False) -> None:
        super().__init__(inputs)
        self._parts, self._offline = parts, offline
        self._has_twin, self._has_tokens = not set(parts).isdisjoint(_TWIN_PARTS), "twin-tokens" in parts
        self._arrays = [
            array.transpose("frame", ...)
            for part in parts
            if part not in _TWIN_PARTS
            for _, array in sorted(inputs[part].data_vars.items())
            if "frame" in array.dims and array.dtype.kind in "biuf"
        ]

    def widths(self) -> dict[str, int]:
        widths = {"feature": sum(array.size // len(array) for array in self._arrays)}
        if widths["feature"] > MOST_FEATURES or not (widths["feature"] or self._has_twin):
            raise InputError(
                f"The model would read {widths['feature']:,} numbers of each frame. "
                f"Give it from 1 to {MOST_FEATURES:,}."
            )
        if self._has_twin:
            sizes = self.inputs["masks"].sizes
            widths |= {"instances": sizes["instance"], "mask_token": sizes["feature"] * self._has_tokens}
        return widths

    @cached_property
    def vectors(self) -> np.ndarray:
        """Return the (frames, width) float32 sequence. A number that is not finite becomes 0."""
        parts = [self._twin()] if self._has_twin else []
        parts += [array.to_numpy().reshape(len(array), -1) for array in self._arrays]
        return np.nan_to_num(np.hstack(parts, dtype=np.float32), copy=False, posinf=0, neginf=0)

    def frame(self, row: int) -> Fields:
        return {"feature": self.vectors[row]}

    def predict(self, network: Predictor, start: int) -> Iterator[Prediction]:
        yield Prediction(*(part[start:] for part in network({"feature": self.vectors})))

    def predict_without(self, network: Any, shape: InputShape, start: int) -> Iterator[np.ndarray]:
        """Yield the logits with each instance taken out, for half a minute of frames at a time.

        One pass answers for them all: the instance is taken out of that half minute, and of the one before.
        An offline model would see around such a hole, so for it the instance goes from the whole operation.
        """
        period, present = self.time_s // _PERIOD_S, twin.instances_of(self.vectors, shape)[..., 0] > 0
        if self._offline:
            logits = np.full((*present.shape, shape.phases), np.nan, np.float32)
            for instance in np.flatnonzero(present.any(0)).tolist():
                logits[:, instance] = network.predict(
                    {"feature": twin.without(self.vectors, shape, instance)}
                ).logit
            yield logits[start:]
            return
        continuation = network.continuation(self.vectors)
        for number in np.unique(period[start:]):
            gone, first, stop = np.searchsorted(period, number + np.array([-1, 0, 1])).tolist()
            seen = np.logical_or.accumulate(present[gone:stop])[first - gone :]
            logits = np.full((*seen.shape, shape.phases), np.nan, np.float32)
            for instance in np.flatnonzero(seen[-1]).tolist():
                changed = twin.without(self.vectors[gone:stop], shape, instance)
                logits[:, instance] = continuation(gone, changed)[first - gone :]
            yield np.where(seen[..., None], logits, np.nan)

    def _twin(self) -> np.ndarray:
        if PRESENCE in self._parts:
            return twin.of_presence(self.inputs["scene"]["area"].to_numpy() > 0)
        masks, depth, scene, relief = (self.inputs[stage] for stage in _TWIN_STAGES)
        token = masks["token"].to_numpy() if self._has_tokens else np.zeros((*scene["area"].shape, 0), "f4")
        measured = (scene["area"], scene["centre"], scene["distance"], relief["disparity"])
        area, centre, distance, disparity = (each.to_numpy() for each in measured)
        return twin.describe(self.time_s, token, area, centre, distance, disparity, content_fractions(depth))
