"""The trained model's phase for each frame, and what each of its neurons had to do with it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.models import surgx
from surgtwin.models.architecture import Architecture, ClipArchitecture, OwnArchitecture, Shape
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Need, Stage, carried, spans, stack
from surgtwin.stages.model_checks import check_readable
from surgtwin.stages.model_input import Frame, ModelInput, clip, needed
from surgtwin.stages.pinned import PinnedFile
from surgtwin.storage_schema.arrays import TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.phase_network import PhaseNetwork

PHASE = labels("phase", "Surgical phase")
NEURON = Array("neuron", ("neuron",), "int64", "Input of the model's last classifier", coordinate=True)


@dataclass(frozen=True)
class Phase(Stage):
    weights: PinnedFile
    architecture: Architecture
    shape: Shape
    phases: tuple[str, ...]
    code: tuple[PinnedFile, str] | None
    """The file and the class of a user's own module."""

    name = "phase"
    uses_gpu = True
    version = 2
    arrays = (
        Array("logit", ("frame", "phase"), "float32", "The classifier's output"),
        Array("predicted", ("frame",), "int64", "Position along phase of the largest logit"),
        Array("activation", ("frame", "neuron"), "float32", "Input of the classifier; never negative"),
        Array("contribution", ("frame", "neuron"), "float32", "What the neuron adds to the predicted logit"),
        Array("weight", ("phase", "neuron"), "float32", "The classifier, without its bias"),
        PHASE,
        NEURON,
        *TIMELINE,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, Need]:
        return {stage: Need(stage, video) for stage in needed(context.card.architecture.reads)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        card, folder = context.card, context.model_folder
        check_readable(context, card, folder.name)
        weights, code = folder / card.weights, None
        if isinstance(card.architecture, OwnArchitecture):
            file, class_name = context.study.own_module(card.architecture.name)
            code = context.pinned(file), class_name
        return cls(context.pinned(weights), card.architecture, card.shape, card.phases, code)

    def recipe(self) -> dict[str, Any]:
        sizes = {
            name: list(v) if isinstance(v, tuple) else v for name, v in asdict(self.architecture).items()
        }
        code = {"code": [self.code[0].digest, self.code[1]]} if self.code else {}
        return {
            "weights": self.weights.digest,
            "phases": list(self.phases),
            "architecture": sizes | code | {"step_s": self.shape.step_s},
        }

    def header(self, inputs: Inputs) -> Values:
        if mismatch := ModelInput(inputs, self.architecture.reads).mismatch(self.shape):
            raise InputError(f"This video has {mismatch} as models/{self._model} was trained on.")
        weight = self.network.classifier
        names = {"phase": np.array(self.phases, TEXT), "neuron": np.arange(weight.shape[1])}
        return carried(inputs[self.architecture.reads[0]]) | names | {"weight": weight}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        network = self.network
        if not isinstance(self.architecture, ClipArchitecture):
            sequence = ModelInput(inputs, self.architecture.reads).sequence()
            yield _block(network, *(part[start:] for part in network.read(sequence)))
            return
        for clips in self.clips(inputs, start):
            # One clip at a time: in a batch, a frame's last bits would depend on the frames after it.
            readings = [network.read(stack([each])) for each in clips]
            yield _block(network, *(np.concatenate(part) for part in zip(*readings, strict=True)))

    def clips(self, inputs: Inputs, start: int) -> Iterator[Iterator[Frame]]:
        """For a model of clips: those of each block."""
        sizes = self.architecture
        assert isinstance(sizes, ClipArchitecture)
        video = ModelInput(inputs, sizes.reads)
        time_s, reach_s = video.time_s, sizes.clip_frames * sizes.clip_step_s
        rows_in_reach = np.searchsorted(time_s, time_s + reach_s) - np.arange(len(time_s))
        frame = lru_cache(maxsize=2 * int(rows_in_reach.max()))(video.frames(sizes.side))
        for span in spans(start, len(time_s), _block_length(sizes)):
            yield (clip(frame, time_s, row, sizes) for row in span)

    @property
    def network(self) -> PhaseNetwork:
        return _load(self)

    def attributes(self) -> dict[str, str]:
        return {"model": self._model}

    def provenance(self) -> dict[str, str]:
        from surgtwin.models.device import Placement

        weights = self.network.unit_weights
        return Placement(weights.device, weights.dtype).describe()

    @property
    def _model(self) -> str:
        return self.weights.path.parent.name


def _block(network: PhaseNetwork, logit: np.ndarray, activation: np.ndarray) -> Block:
    predicted = logit.argmax(1)
    contribution = surgx.contributions(activation, network.classifier, predicted)
    return Block(
        {"logit": logit, "predicted": predicted, "activation": activation, "contribution": contribution}
    )


def _block_length(architecture: ClipArchitecture) -> int:
    """Two frames at the published size, and more for a model that costs less."""

    def cost(sizes: ClipArchitecture) -> float:
        return sizes.depth * (sizes.width * sizes.side / sizes.patch) ** 2

    return min(512, math.ceil(2 * cost(ClipArchitecture()) / cost(architecture)))


@lru_cache(maxsize=1)
def _load(stage: Phase) -> PhaseNetwork:
    """A whole video goes through in float64, so that its length does not touch a frame's last bits.

    A user's module stays in float32, since it may make tensors of its own.
    """
    from surgtwin.models.device import Placement
    from surgtwin.models.networks import build
    from surgtwin.models.weight_files import restore

    code = (stage.code[0].fetch(), stage.code[1]) if stage.code else None
    network = restore(build(stage.architecture, stage.shape, code), stage.weights.fetch())
    in_float32 = isinstance(stage.architecture, ClipArchitecture | OwnArchitecture)
    placement = Placement.choose("float32" if in_float32 else "float64")
    return network.to(placement.device, placement.dtype)
