"""`surgtwin report`: pages that need no server and no network."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgtwin.experiments.evaluation import evaluate
from surgtwin.experiments.explaining import audit
from surgtwin.experiments.explaining.narration import Narrator, Neurons
from surgtwin.experiments.explaining.subject import Subject
from surgtwin.experiments.outputs.pseudonyms import Pseudonyms
from surgtwin.experiments.robustness.measuring import recall
from surgtwin.experiments.robustness.tables import Robustness
from surgtwin.experiments.scoring.protocol import Protocol
from surgtwin.experiments.scoring.sheets import Sheets, cells
from surgtwin.flows.plan import Step, make_plan
from surgtwin.flows.progress import Display
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.study import Experiment, Study
from surgtwin.report.folder import Folder
from surgtwin.report.footage import Archive, Footage
from surgtwin.report.neuron_page import neuron_entries
from surgtwin.report.severity_plot import severity_plots
from surgtwin.report.video_page import VideoPage
from surgtwin.stages.contract import Need
from surgtwin.stages.frames import timeline_of
from surgtwin.stages.graph import TWIN
from surgtwin.stages.model_card import trained_models

_MOMENTS = 24, 240
"""The fewest and the most for each video. A large study gets fewer, so that its report can be handed on."""
_MOMENTS_IN_ALL = 12_000
_STATES = ("frames", "prompts", "masks", "depth", "phase", "explanation")


def write_report(study: Study, models: Sequence[str], root: Path) -> list[str]:
    """Of the results that there are: it computes explanations, but no new twin. Returns the problems."""
    report = _Report(study, _chosen(study, models), root)
    report.write()
    return [f"{what} {why}" for what, why in report.problems]


class _Problem(NamedTuple):
    what: str
    """For the page too, so it has no name and no path."""
    why: str
    """Only for whoever makes the report."""


def _chosen(study: Study, wanted: Sequence[str]) -> Sequence[str]:
    if len(set(wanted)) > 2:
        raise SettingsError("A report shows one model, or two side by side.")
    if wanted:
        return trained_models(study, wanted)
    with suppress(SettingsError):  # There is none.
        return sorted(trained_models(study), key=lambda model: model != study.settings.phase.model)[:2]
    return []


class _Report:
    def __init__(self, study: Study, models: Sequence[str], root: Path) -> None:
        self._study, self._names, self.problems = study, Pseudonyms(study), list[_Problem]()
        self._subjects: dict[str, Subject] = {}
        plan = make_plan(study, ["frames"])
        frames = {video: plan.steps[Need("frames", video)] for video in study.videos}
        decoded = [video for video, step in frames.items() if step.computed or step.is_evicted]
        if not decoded:
            raise InputError("There are no results to report yet. `surgtwin run` makes them.")
        self._folder = Folder(root, study.store)
        for model in models:
            if ready := self._ready(model, decoded):
                subject = Subject.compute(study, model, ready)
                self._note(f"{model} could not explain every video.", *subject.results.reasons)
                self._subjects |= {model: subject} if subject.results.addresses else {}
        self._neurons = {model: Neurons(subject) for model, subject in self._subjects.items()}
        self._archive = Archive.screen(study, decoded)
        self._note("A video that could not be screened is not shown.", *self._archive.screened.reasons)
        self._video_pages = {
            name: f"video-{self._names.stem(name)}.html" for name in study.videos if name in self._archive
        }
        self._model_pages = {model: f"neurons-{n}.html" for n, model in enumerate(self._subjects, 1)}

    def _note(self, what: str, *reasons: object) -> None:
        self.problems += [_Problem(what, str(why)) for why in reasons]

    def _ready(self, model: str, videos: Sequence[str]) -> list[str]:
        """Those that can be explained without a new twin."""
        plan = make_plan(self._study.trying(Experiment.of(model)), ["explanation"], videos)

        @cache
        def lack(step: Step) -> str:
            if not step.job or (step.need.stage in TWIN and not step.computed):
                return f"{step} is {step.state}. {step.reason}"
            return "" if step.computed else next(filter(None, map(lack, step.upstream)), "")

        lacks = {video: lack(plan.steps[Need("explanation", video)]) for video in videos}
        if all(lacks.values()):
            self._note(f"{model} is not shown.", lacks[videos[0]])
        return [video for video in videos if not lacks[video]]

    def write(self) -> None:
        counts = {
            model: np.zeros(each.concepts.sizes["neuron"], int) for model, each in self._subjects.items()
        }
        most = int(np.clip(_MOMENTS_IN_ALL // max(1, len(self._video_pages)), *_MOMENTS))
        links = {
            "study": self._study.root.name if self._names.shows_names else "Report",
            "model_pages": self._model_pages,
        }
        self._folder.check([*self._video_pages.values(), *self._model_pages.values()])
        self._names.write_key()
        with Display(1) as display:
            display.start("report")
            for done, (video, file) in enumerate(self._video_pages.items()):
                display.advance("report", done, len(self._video_pages))
                page = self._video_page(video)
                page.write(self._folder, file, most, **links)
                for model, narrator in page.narrators.items():
                    np.add.at(counts[model], narrator.top_neuron[narrator.top_neuron >= 0], 1)
            for model, subject in self._subjects.items():
                entries = neuron_entries(
                    self._folder, subject, self._neurons[model], counts[model], self._archive, self._names
                )
                about = subject.concepts.attrs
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
        footage = self._archive.footage(video)
        narrators = {
            model: Narrator(self._neurons[model], subject.open(video))
            for model, subject in self._subjects.items()
            if video in subject.results.addresses
        }
        phases, truth = self._study.settings.procedure.phases, self._truth(video, footage)
        return VideoPage(self._names.title(video), footage, phases, truth, narrators)

    def _truth(self, video: str, footage: Footage) -> np.ndarray | None:
        frames = timeline_of(footage.inputs["frames"])
        try:
            if not (file := self._study.labels_file(video)).exists():
                return None
            return LabelReader.of(self._study.settings).read_phases(file, frames).phase_at(frames.number)
        except InputError as error:
            self._note(f"The true phases of {self._names.title(video)} are not shown.", error)
            return None

    def _overview(self) -> dict[str, Any]:
        study, sheets, robustness, audits = self._study, self._scores(), self._robustness(), {}
        for model, subject in self._subjects.items():
            try:
                audits[model] = audit.Audit.of(subject, ablates=False)
            except InputError as error:
                self._note(f"The explanations of {model} are not tested.", error)
        plan, split = make_plan(study, _STATES), study.settings.split
        part_of = {name: part for part in ("train", "val", "test") for name in getattr(split, part)}
        return {
            "today": date.today().isoformat(),
            "privacy": study.settings.privacy,
            "stages": _STATES,
            "videos": sorted(
                (
                    self._names.title(name),
                    self._video_pages.get(name),
                    part_of.get(name, ""),
                    [plan.steps[Need(stage, name)].state for stage in _STATES],
                )
                for name in study.videos
                if name in self._names
            ),
            "sheets": sheets,
            "robustness": robustness,
            "plots": robustness and severity_plots(robustness.figures),
            "audits": audits,
            "titles": audit.TITLES,
            "cells": cells,
            "problems": list(dict.fromkeys(what for what, _ in self.problems)),
        }

    def _robustness(self) -> Robustness | None:
        try:
            found = recall(self._study)
        except InputError as error:
            self._note("The scores on corrupted videos and groups are not shown.", error)
            return None
        self._note(
            "Some scores on corrupted videos or groups are lacking.", *(found.problems if found else ())
        )
        return found

    def _scores(self) -> Sheets | None:
        test = set(self._study.settings.split.test)
        if not test or not (
            models := [m for m, each in self._subjects.items() if test <= each.results.addresses.keys()]
        ):
            return None
        try:
            sheets, problems = evaluate(self._study, models, "test", Protocol())
        except InputError as error:
            self._note("The models are not scored.", error)
            return None
        self._note("Not every model is scored.", *problems)
        return sheets
