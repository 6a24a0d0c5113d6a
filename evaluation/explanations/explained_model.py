"""One phase model with its concepts, and its results on the videos outside the probe set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from surgtwin.flows.results import ResultSet
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx.cues import best_cues
from surgtwin.methods.surgx.probe import ProbeSet
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.base.probe import ConceptSettings
from surgtwin.stages.base.text_concepts import text_set
from surgtwin.stages.concepts import Concepts
from surgtwin.stages.counterfactual import Counterfactual
from surgtwin.training.leaks import part_of_training


@dataclass(frozen=True)
class ExplainedModel:
    """Holds one phase model's predictions, concepts and explanations for a set of videos."""

    model: str
    study: StudyFolder
    results: ResultSet
    """Of the videos that were asked for and could be explained."""

    @classmethod
    def compute(cls, study: StudyFolder, model: str, videos: Sequence[str], experiment: str = "") -> Self:
        """Bring a model's predictions and explanations of `videos` up to date, and return them."""
        trial = study.with_experiment(Experiment(experiment or model, model))
        stages = ["phase", "explanation", *[Counterfactual.name] * Counterfactual.applies(Context(trial))]
        return cls(model, trial, ResultSet.compute(trial, stages, videos))

    def with_texts(self) -> Self:
        """Return the same model with the paper's text concepts, first computing those if need be."""
        if self.stage.text:
            return self
        settings = self.study.settings
        texts = settings.of(ConceptSettings).model_copy(update={"set": text_set(self.study)})
        study = replace(self.study, settings=settings.model_copy(update={"concepts": texts}))
        explained = self.compute(study, self.model, list(self.results.addresses), f"{self.model}-texts")
        explained.results.require_complete("The text concepts could not be computed.")
        return explained

    def open(self, video: str) -> Inputs:
        """Return a video's results by stage, with the concepts, and the scene if the video has one."""
        return self.results.open(video) | self.results.inputs_of(StepId("explanation", video))

    @cached_property
    def concepts(self) -> xr.Dataset:
        """Return the result of the `concepts` stage, which annotates the neurons, loaded into memory."""
        return self.open(next(iter(self.results.addresses)))["concepts"].load()

    @property
    def stage(self) -> Concepts:
        """Return the `concepts` stage as it was configured for this model."""
        job = self.results.plan.steps[StepId(Concepts.name, None)].job
        assert job and isinstance(job.stage, Concepts)
        return job.stage

    @cached_property
    def probe(self) -> ProbeSet:
        """Return the probe set, which is the videos that the neurons were annotated on."""
        return self.stage.videos(self.concept_inputs)

    @cached_property
    def concept_inputs(self) -> Inputs:
        """Return all that the `concepts` stage has read."""
        return self.results.inputs_of(StepId(Concepts.name, None))

    @cached_property
    def held_out(self) -> dict[str, Inputs]:
        """Return the results of the videos that are in neither the probe set nor the training set."""
        context = Context(self.study)
        return {
            video: self.open(video)
            for video in self.results.addresses
            if self.results.content(video) not in self.stage.choice.probe
            and part_of_training(context, context.card, video) != "train"
        }

    @cached_property
    def neuron_cues(self) -> xr.Dataset:
        """Return each neuron's best cue on the probe videos, and that cue's AUC on the held-out videos."""
        on_probe = self.concepts["cue_auc"]
        instance, cue = (xr.DataArray(each, dims="neuron") for each in best_cues(on_probe.to_numpy()))
        elsewhere = np.full(on_probe.shape, np.nan)
        if self.held_out:
            elsewhere = ProbeSet(list(self.held_out.values())).cue_auc(on_probe.sizes["instance"])
        both = xr.Dataset({"probe_auc": on_probe, "held_out_auc": (on_probe.dims, elsewhere)})
        return both.isel(instance=instance, cue=cue)
