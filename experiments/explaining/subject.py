"""One phase model with its concepts, and its results on the videos outside the probe set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from surgtwin.experiments.leaks import part_of_training
from surgtwin.experiments.results_of import Results
from surgtwin.inputs.study import Experiment, Study
from surgtwin.models.cues import best_cues
from surgtwin.stages.concepts import Concepts
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs, Need
from surgtwin.stages.counterfactual import Counterfactual
from surgtwin.stages.probe import Probe


@dataclass(frozen=True)
class Subject:
    model: str
    study: Study
    results: Results
    """Of the videos that were asked for and could be explained."""

    @classmethod
    def compute(cls, study: Study, model: str, videos: Sequence[str]) -> Self:
        trial = study.trying(Experiment.of(model))
        stages = ["phase", "explanation", *[Counterfactual.name] * Counterfactual.applies(Context(trial))]
        return cls(model, trial, Results.compute(trial, stages, videos))

    def open(self, video: str) -> Inputs:
        """With the concepts, and the scene if the video has one."""
        return self.results.open(video) | self.results.inputs_of(Need("explanation", video))

    @cached_property
    def concepts(self) -> xr.Dataset:
        return self.open(next(iter(self.results.addresses)))["concepts"].load()

    @property
    def stage(self) -> Concepts:
        job = self.results.plan.steps[Need(Concepts.name, None)].job
        assert job and isinstance(job.stage, Concepts)
        return job.stage

    @cached_property
    def probe(self) -> Probe:
        return self.stage.videos(self.results.inputs_of(Need(Concepts.name, None)))

    @cached_property
    def held_out(self) -> dict[str, Inputs]:
        """Neither probed nor trained on."""
        context = Context(self.study)
        return {
            video: self.open(video)
            for video in self.results.addresses
            if self.results.content(video) not in self.stage.probe
            and part_of_training(context, context.card, video) != "train"
        }

    @cached_property
    def ties(self) -> xr.Dataset:
        """For each neuron, the cue that it follows best on the probe videos, and its AUC on the others."""
        on_probe = self.concepts["cue_auc"]
        instance, cue = (xr.DataArray(each, dims="neuron") for each in best_cues(on_probe.to_numpy()))
        elsewhere = np.full(on_probe.shape, np.nan)
        if self.held_out:
            elsewhere = Probe(list(self.held_out.values())).cue_auc(on_probe.sizes["instance"])
        both = xr.Dataset({"probe_auc": on_probe, "held_out_auc": (on_probe.dims, elsewhere)})
        return both.isel(instance=instance, cue=cue)
