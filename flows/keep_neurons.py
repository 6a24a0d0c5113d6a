"""Copies what a run has found out about a model's neurons into its folder, so that it travels."""

from contextlib import suppress

from surgtwin.flows.plan import Plan, State
from surgtwin.inputs import InputError
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.concepts import Concepts


def keep_neurons(study: StudyFolder, plan: Plan) -> None:
    """Write the model's `neurons.json`, if the plan has current concepts that the file lacks."""
    step = plan.steps.get(StepId(Concepts.name, None))
    if not (
        step and step.job and step.state == State.CURRENT and isinstance(stage := step.job.stage, Concepts)
    ):
        return
    folder, weights = Context(study).model_folder, stage.choice.weights
    with suppress(InputError):  # A damaged one is replaced.
        if (kept := KnownNeurons.read(folder, weights)) and kept.source == step.address.key:
            return
    if stage.choice.is_the_models:
        result = step.open(study.store)
        found = (result[name].to_numpy() for name in ("effect", "associated"))
        with suppress(OSError):  # The model may be shared, and read-only.
            KnownNeurons.of(weights, step.address.key, result["measured"].to_numpy().tolist(), *found).write(
                folder
            )
