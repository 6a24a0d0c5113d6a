"""`surgtwin report`: pages that need no server and no network."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgtwin.evaluation.comparison import evaluate
from surgtwin.evaluation.explanations import audit
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.sentences import FrameSentences, NeuronSentences
from surgtwin.evaluation.robustness.measure import tables_from_store
from surgtwin.evaluation.robustness.tables import RobustnessTables
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.tables import ScoreTables, cells
from surgtwin.flows.launch import keeping_workers
from surgtwin.flows.plan import Step, make_plan
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import trained_models
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.methods.coordinates import timeline_of
from surgtwin.outputs.images import RedactedVideo, ScreenedVideos
from surgtwin.outputs.pseudonyms import Pseudonyms
from surgtwin.report.folder import ReportFolder
from surgtwin.report.neuron_page import neuron_entries
from surgtwin.report.severity_plot import severity_plots
from surgtwin.report.video_page import VideoPage
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.base.registry import TWIN
from surgtwin.stages.outside import PrivacySettings

_MOMENTS = 24, 240
"""The fewest and the most for each video. A large study gets fewer, so that its report can be handed on."""
_MOMENTS_IN_ALL = 12_000
_STATES = ("frames", "prompts", "masks", "depth", "phase", "explanation")


def write_report(study: StudyFolder, models: Sequence[str], root: Path) -> list[str]:
    """Write a report on the results that there are, and return a sentence for each problem.

    It computes explanations, but no new twin.
    """
    with keeping_workers():
        report = _Report(study, _chosen(study, models), root)
        report.write()
    return [f"{what} {why}" for what, why in report.problems]


class _Problem(NamedTuple):
    what: str
    """For the page too, so it has no name and no path."""
    why: str
    """Only for whoever makes the report."""


def _chosen(study: StudyFolder, wanted: Sequence[str]) -> Sequence[str]:
    if len(set(wanted)) > 2:
        raise SettingsError("A report shows one model, or two side by side.")
    if wanted:
        return trained_models(study, wanted)
    with suppress(SettingsError):  # There is none.
        return sorted(trained_models(study), key=lambda model: model != study.settings.phase.model)[:2]
    return []


class _Report:
    def __init__(self, study: StudyFolder, models: Sequence[str], root: Path) -> None:
        self._study, self._names, self.problems = study, Pseudonyms(study), list[_Problem]()
        self._explained: dict[str, ExplainedModel] = {}
        plan = make_plan(study, ["frames"])
        frames = {video: plan.steps[StepId("frames", video)] for video in study.videos}
        decoded = [video for video, step in frames.items() if step.computed or step.is_evicted]
        if not decoded:
            raise InputError("There are no results to report yet. `surgtwin run` makes them.")
        self._folder = ReportFolder(root, study.store)
        for model in models:
            if ready := self._ready(model, decoded):
                explained = ExplainedModel.compute(study, model, ready)
                self._note(f"{model} could not explain every video.", *explained.results.reasons)
                self._explained |= {model: explained} if explained.results.addresses else {}
        self._neurons = {model: NeuronSentences(explained) for model, explained in self._explained.items()}
        self._screened = ScreenedVideos.screen(study, decoded)
        self._note("A video that could not be screened is not shown.", *self._screened.screened.reasons)
        self._video_pages = {
            name: f"video-{self._names.stem(name)}.html" for name in study.videos if name in self._screened
        }
        self._model_pages = {model: f"neurons-{n}.html" for n, model in enumerate(self._explained, 1)}

    def _note(self, what: str, *reasons: object) -> None:
        self.problems += [_Problem(what, str(why)) for why in reasons]

    def _ready(self, model: str, videos: Sequence[str]) -> list[str]:
        """Return the videos that can be explained without a new twin."""
        plan = make_plan(self._study.with_experiment(Experiment.of(model)), ["explanation"], videos)

        @cache
        def lack(step: Step) -> str:
            if not step.job or (step.id.stage in TWIN and not step.computed):
                return f"{step} is {step.state}. {step.reason}"
            return "" if step.computed else next(filter(None, map(lack, step.upstream)), "")

        lacks = {video: lack(plan.steps[StepId("explanation", video)]) for video in videos}
        if all(lacks.values()):
            self._note(f"{model} is not shown.", lacks[videos[0]])
        return [video for video in videos if not lacks[video]]

    def write(self) -> None:
        counts = {
            model: np.zeros(each.concepts.sizes["neuron"], int) for model, each in self._explained.items()
        }
        most = int(np.clip(_MOMENTS_IN_ALL // max(1, len(self._video_pages)), *_MOMENTS))
        links = {
            "study": self._study.root.name if self._names.shows_names else "Report",
            "model_pages": self._model_pages,
        }
        self._folder.check([*self._video_pages.values(), *self._model_pages.values()])
        self._names.write_key()
        with ProgressDisplay(1) as display:
            display.start("report")
            for done, (video, file) in enumerate(self._video_pages.items()):
                display.advance("report", done, len(self._video_pages))
                page = self._video_page(video)
                page.write(self._folder, file, most, **links)
                for model, sentences in page.sentences.items():
                    np.add.at(counts[model], sentences.top_neuron[sentences.top_neuron >= 0], 1)
            for model, explained in self._explained.items():
                entries = neuron_entries(
                    self._folder, explained, self._neurons[model], counts[model], self._screened, self._names
                )
                about = explained.concepts.attrs
                self._folder.page(
                    self._model_pages[model],
                    "neurons.html",
                    model=model,
                    entries=entries,
                    about=about,
                    **links,
                )
            self._folder.page("index.html", "index.html", **self._overview(), **links)
            self._folder.sweep()
            display.finish("report", "written")

    def _video_page(self, video: str) -> VideoPage:
        images = self._screened.images(video)
        sentences = {
            model: FrameSentences(self._neurons[model], explained.open(video))
            for model, explained in self._explained.items()
            if video in explained.results.addresses
        }
        phases, truth = self._study.settings.procedure.phases, self._truth(video, images)
        return VideoPage(self._names.title(video), images, phases, truth, sentences)

    def _truth(self, video: str, images: RedactedVideo) -> np.ndarray | None:
        frames = timeline_of(images.inputs["frames"])
        try:
            if not (file := self._study.labels_file(video)).exists():
                return None
            return LabelReader.of(self._study.settings).read_phases(file, frames).phase_at(frames.number)
        except InputError as error:
            self._note(f"The true phases of {self._names.title(video)} are not shown.", error)
            return None

    def _overview(self) -> dict[str, Any]:
        study, score_tables, robustness, audits = self._study, self._scores(), self._robustness(), {}
        for model, explained in self._explained.items():
            try:
                audits[model] = audit.ExplanationAudit.of(explained, ablates=False)
            except InputError as error:
                self._note(f"The explanations of {model} are not tested.", error)
        plan, split = make_plan(study, _STATES), study.settings.split
        part_of = {name: part for part in ("train", "val", "test") for name in getattr(split, part)}
        return {
            "today": date.today().isoformat(),
            "privacy": study.settings.of(PrivacySettings),
            "stages": _STATES,
            "videos": sorted(
                (
                    self._names.title(name),
                    self._video_pages.get(name),
                    part_of.get(name, ""),
                    [plan.steps[StepId(stage, name)].state for stage in _STATES],
                )
                for name in study.videos
                if name in self._names
            ),
            "scores": score_tables,
            "robustness": robustness,
            "plots": robustness and severity_plots(robustness.figures),
            "audits": audits,
            "titles": audit.TITLES,
            "cells": cells,
            "problems": list(dict.fromkeys(what for what, _ in self.problems)),
        }

    def _robustness(self) -> RobustnessTables | None:
        try:
            found = tables_from_store(self._study)
        except InputError as error:
            self._note("The scores on corrupted videos and groups are not shown.", error)
            return None
        self._note(
            "Some scores on corrupted videos or groups are lacking.", *(found.problems if found else ())
        )
        return found

    def _scores(self) -> ScoreTables | None:
        test = set(self._study.settings.split.test)
        if not test or not (
            models := [m for m, each in self._explained.items() if test <= each.results.addresses.keys()]
        ):
            return None
        try:
            score_tables = evaluate(self._study, models, "test", Protocol())
        except InputError as error:
            self._note("The models are not scored.", error)
            return None
        self._note("Not every model is scored.", *score_tables.problems)
        return score_tables
