"""Studies a new model's neurons on the twins that it has just read, so that it can travel at once."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr

from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx.association import FEWEST_VIDEOS, associate
from surgtwin.methods.surgx.probe import ProbeSet
from surgtwin.methods.surgx.twin_concepts import TwinFacts, twin_concepts
from surgtwin.models.phase.network import PhaseNetwork
from surgtwin.models.runtime.weight_files import restore
from surgtwin.stages.base.probe import ConceptSettings
from surgtwin.training.phase.fitting import FittedModel
from surgtwin.training.phase.label_files import LabelExample
from surgtwin.training.unadapted import Unadapted

_MOST_VIDEOS = 24
_STEADY = 0.8
"""A neuron acts as before if its activation correlates with the unadapted one's by more than this."""


def study_neurons(model: FittedModel, examples: Sequence[LabelExample], weights: str) -> KnownNeurons | None:
    """Return the concepts of a model that reads the scene. Without enough real twins, simulated ones serve.

    Any other model gets its concepts in a run, which computes the twins of its training videos.
    """
    settings, names = model.study.settings, list(model.results.addresses)[:_MOST_VIDEOS]
    videos = [_real(model, name) for name in names if "scene" in model.architecture.input_stages]
    if len(videos) < FEWEST_VIDEOS:
        torch.manual_seed(0)
        videos += [_simulated(model, each) for each in examples[:_MOST_VIDEOS]]
    if len(videos) < FEWEST_VIDEOS:
        return None
    concepts = twin_concepts(settings.procedure, offline=model.architecture.looks_ahead)
    found = associate(
        ProbeSet(videos),
        (),
        lambda video: TwinFacts.of(video).holds(concepts),
        settings.of(ConceptSettings).method,
    )
    return KnownNeurons.of(weights, "training", list(map(str, concepts)), found.effect, found.assigned)


def inherited_neurons(model: FittedModel, base: Unadapted[PhaseCard], weights: str) -> KnownNeurons | None:
    """Return the concepts that were known of an adapted model's neurons, for those that still act as before.

    A few local videos show too little to find them again. A neuron that has changed loses its concepts.
    """
    if not (known := KnownNeurons.read(base.folder, base.card.weights)):
        return None
    unadapted = restore(model.architecture.build(model.shape), base.weights)
    before, after = (
        np.concatenate(_activations(model, network) or [np.zeros((1, len(known.neurons)))])
        for network in (unadapted, model.network)
    )
    before, after = before - before.mean(0), after - after.mean(0)
    sizes = np.linalg.norm(before, axis=0), np.linalg.norm(after, axis=0)
    is_correlated = (before * after).sum(0) > _STEADY * sizes[0] * sizes[1]
    is_silent = (sizes[0] == 0) & (sizes[1] == 0) & bool(model.results.addresses)
    neurons = (
        own if kept else {} for own, kept in zip(known.neurons, is_correlated | is_silent, strict=True)
    )
    return KnownNeurons(weights=weights, source="adaptation", neurons=tuple(neurons))


def _activations(model: FittedModel, network: PhaseNetwork) -> list[np.ndarray]:
    """Return a network's (frames, neurons) activations, in blocks, on some videos that a model read."""
    videos = map(model.results.open, list(model.results.addresses)[:_MOST_VIDEOS])
    blocks = (
        each for video in videos for each in model.architecture.model_input(video).predict(network.predict, 0)
    )
    return [block.activation for block in blocks]


def _real(model: FittedModel, name: str) -> Inputs:
    video = model.architecture.model_input(inputs := model.results.open(name))
    return _with_activation(inputs["scene"], next(video.predict(model.network.predict, 0)).activation)


def _simulated(model: FittedModel, example: LabelExample) -> Inputs:
    present = example.simulated(model.shape.step_s)["present"].numpy()
    arrays = {"area": (("frame", "instance"), present), "distance": (("frame", "instance"), present * np.nan)}
    coordinates = {
        "time_s": ("frame", np.arange(len(present)) * model.shape.step_s),
        "instance": list(example.instances),
    }
    return _with_activation(
        xr.Dataset(arrays, coordinates), model.network.predict({"present": present}).activation
    )


def _with_activation(scene: xr.Dataset, activation: np.ndarray) -> Inputs:
    return {
        "scene": scene,
        "phase": xr.Dataset(
            {"activation": (("frame", "neuron"), activation), "time_s": scene["time_s"].variable}
        ),
    }
