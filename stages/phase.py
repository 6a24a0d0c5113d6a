"""The trained model's phase for each frame, and what each of its neurons had to do with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.cards import PhaseCard
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.model_inputs.base import stages_to_open
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.decoding import change_costs
from surgtwin.methods.phases.familiarity import differences, respects, traits_of
from surgtwin.methods.surgx import equations as surgx
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, StepId, copied_coordinates
from surgtwin.stages.base.model_checks import check_readable
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.storage_schema.arrays import TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.phase.network import Architecture, PhaseNetwork

PHASE = labels("phase", "Surgical phase")
NEURON = Array("neuron", ("neuron",), "int64", "Input of the model's last classifier", coordinate=True)
_UNLIKE = "It is unlike the operations that the model has learnt from, in {}. The report says how."


@dataclass(frozen=True)
class Phase(Stage):
    """Predicts each frame's phase with a trained model, and records what its neurons did."""

    card: PhaseCard
    weights: PinnedFile
    code: tuple[PinnedFile, str] | None
    """The file and the class of a user's own module."""

    name = "phase"
    uses_gpu = True
    version = 3
    arrays = (
        Array("logit", ("frame", "phase"), "float32", "The classifier's output"),
        Array("probability", ("frame", "phase"), "float32", "Calibrated; NaN if the model is not"),
        Array(
            "predicted", ("frame",), "int64", "Position along phase: of the largest logit, or offline decoded"
        ),
        Array("change_cost", ("phase", "next_phase"), "float32", "Of each transition, for decoding"),
        Array("activation", ("frame", "neuron"), "float32", "Input of the classifier; never negative"),
        Array("contribution", ("frame", "neuron"), "float32", "What the neuron adds to the predicted logit"),
        Array("weight", ("phase", "neuron"), "float32", "The classifier, without its bias"),
        PHASE,
        NEURON,
        *TIMELINE,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        return {stage: StepId(stage, video) for stage in stages_to_open(context.card.reads)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        card, folder, code = context.card, context.model_folder, None
        check_readable(context, card, folder.name)
        if card.user_module:
            file, class_name = context.study.user_module(card.user_module)
            code = context.pinned(file), class_name
        return cls(card, context.pinned(folder / card.weights), code)

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.03, 1e3)

    def recipe(self) -> dict[str, Any]:
        code = {"code": [self.code[0].digest, self.code[1]]} if self.code else {}
        return {
            "weights": self.weights.digest,
            "phases": list(self.card.phases),
            "architecture": self.card.architecture | code | {"step_s": self.card.shape.step_s},
            "calibration": self.card.calibration_digest,
        }

    def header(self, inputs: Inputs) -> Values:
        video = self.architecture.model_input(inputs)
        if mismatch := video.mismatch(self.card.shape):
            raise InputError(f"This video has {mismatch} as models/{self._model} was trained on.")
        weight = self.network.classifier
        costs = change_costs(self.card.transitions, len(weight), len(video.time_s))
        names = {"phase": np.array(self.card.phases, TEXT), "neuron": np.arange(weight.shape[1])}
        return copied_coordinates(video.timeline) | names | {"weight": weight, "change_cost": costs}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        network, card, video = self.network, self.card, self.architecture.model_input(inputs)
        for logit, activation in video.predict(network.predict, start):  # A sequence model gives one block.
            time_s = video.time_s[start : (start := start + len(logit))]
            course = PredictedCourse.of_logits(
                time_s, logit, card.transitions, card.calibration, offline=card.is_offline
            )
            yield Block(
                {
                    "logit": logit,
                    "probability": course.shown_probability,
                    "predicted": course.predicted,
                    "activation": activation,
                    "contribution": surgx.contributions(activation, network.classifier, course.predicted),
                }
            )

    @property
    def architecture(self) -> Architecture:
        """Return the model's architecture. It imports torch, so it is for workers only."""
        from surgtwin.models.phase.registry import architecture_of

        return architecture_of(self.card.architecture, self.code and (self.code[0].fetch(), self.code[1]))

    @property
    def network(self) -> PhaseNetwork:
        """Return the trained network, on a worker. It stays loaded for the next video."""
        return _load(self.architecture, self.card.shape, self.weights, self.code)

    def attributes(self) -> dict[str, str]:
        fitted = asdict(self.card.calibration) if self.card.calibration else {}
        numbers = {name: str(fitted[name]) for name in ("temperature", "margin_s") if fitted}
        return {"model": self._model, "mode": self.card.mode} | numbers

    def findings(self, inputs: Inputs) -> dict[str, str]:
        known = self.card.training_range
        if not known or not (found := differences(traits := traits_of(inputs), known)):
            return {}
        notice = _UNLIKE.format(" and ".join(dict(respects(traits, known))))
        return {"unlike_training": " ".join(found), "notice": notice}

    def provenance(self) -> dict[str, str]:
        from surgtwin.models.runtime.device import Placement

        weights = self.network.unit_weights
        return Placement(weights.device, weights.dtype).describe()

    @property
    def _model(self) -> str:
        return self.weights.path.parent.name


@lru_cache(maxsize=1)
def _load(architecture: Architecture, shape: InputShape, weights: PinnedFile, _code: object) -> PhaseNetwork:
    """Load the trained network. The code is an argument so that an edited file is loaded again."""
    from surgtwin.models.runtime.device import Placement
    from surgtwin.models.runtime.weight_files import restore

    placement = Placement.choose(architecture.precision, allow_apple=False)
    return restore(architecture.build(shape), weights.fetch()).to(placement.device, placement.dtype)
