"""`surgtwin report`: pages that need no server and no network."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgtwin.drawing import colours
from surgtwin.evaluation.comparison import evaluate
from surgtwin.evaluation.explanations import audit
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.sentences import FrameSentences
from surgtwin.evaluation.robustness.measure import tables_from_store
from surgtwin.evaluation.robustness.tables import RobustnessTables
from surgtwin.evaluation.scoring import label_use
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.tables import ScoreTables, cells
from surgtwin.flows.launch import keeping_workers
from surgtwin.flows.plan import State, Step, make_plan
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import trained_models
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.outputs.case_columns import shown_columns
from surgtwin.outputs.images import ScreenedVideos
from surgtwin.outputs.pseudonyms import Pseudonyms
from surgtwin.report.cohort import Cohort, ticks
from surgtwin.report.folder import ReportFolder
from surgtwin.report.neuron_page import neuron_entries
from surgtwin.report.severity_plot import severity_plots
from surgtwin.report.verdict import verdicts
from surgtwin.report.video_page import VideoPage
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.base.registry import TWIN
from surgtwin.stages.outside import PrivacySettings
from surgtwin.tables.listing import Listing
from surgtwin.tables.operations import Operations

_PICTURES = 16, 240
"""The fewest and the most for each video. A large study gets fewer, so that its report can be handed on."""
_PICTURES_IN_ALL = 8_000
_STATES = ("frames", "prompts", "masks", "depth", "phase", "explanation")
_SPLITS = {
    "train": "The model has learnt from this operation, so its agreement with the labels proves nothing.",
    "val": "This operation was used to tune the model, so its agreement with the labels is flattering.",
    "test": "The model has never seen this operation: it is one of those that test it.",
}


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
    """Return the models that explain the operations. The first gives their phases."""
    if len(set(wanted)) > 2:
        raise SettingsError("An operation's page shows one model, or two side by side.")
    if wanted:
        return trained_models(study, wanted)
    return sorted(_all_models(study), key=lambda model: model != study.settings.phase.model)[:1]


def _all_models(study: StudyFolder) -> Sequence[str]:
    with suppress(SettingsError):  # There is none.
        return trained_models(study)
    return []


class _Report:
    def __init__(self, study: StudyFolder, models: Sequence[str], root: Path) -> None:
        self._study, self._names, self.problems = study, Pseudonyms(study), list[_Problem]()
        self._plan, columns = make_plan(study, _STATES), shown_columns(study)
        frames = {video: self._plan.steps[StepId("frames", video)] for video in study.videos}
        if not (decoded := [video for video, step in frames.items() if step.computed or step.is_evicted]):
            raise InputError("There are no results to report yet. `surgtwin run` makes them.")
        self._folder = ReportFolder(root, study.store)
        self._phases, self._explained = dict[str, ResultSet](), dict[str, ExplainedModel]()
        for model in models:
            self._predict(model, decoded)
        self._screened = ScreenedVideos.screen(study, decoded)
        self._note("An operation that could not be screened is not shown.", *self._screened.screened.reasons)
        self._video_pages = {
            name: f"video-{self._names.stem(name)}.html" for name in study.videos if name in self._screened
        }
        self._model_pages = {model: f"neurons-{model}.html" for model in self._explained}
        with warnings.catch_warnings(record=True, action="always") as caught:
            listing = Listing(study.root, next(iter(self._phases), None), decoded, current_only=True)
            self._cohort = Cohort.of(
                Operations(listing, with_columns=False), study.settings.procedure.phases, columns
            )
        faults = dict.fromkeys(str(each.message) for each in caught if "labels" in str(each.message))
        self._note("Some labels cannot be read, and are not used.", *faults)

    def _note(self, what: str, *reasons: object) -> None:
        self.problems += [_Problem(what, str(why)) for why in reasons]

    def _predict(self, model: str, videos: Sequence[str]) -> None:
        """Compute a model's phases and explanations, for the videos that need no new twin for them."""
        ready, lacks = self._ready(model, "phase", videos)
        self._note(
            f"{model} gives no phases for {len(lacks)} of the operations: their twin is missing or out of "
            "date.",
            *lacks[:1],
        )
        explainable, lacks = self._ready(model, "explanation", ready) if ready else ([], [])
        self._note(f"{model} gives no reasons for {len(lacks)} of the operations.", *lacks[:1])
        if (
            explainable
            and (explained := ExplainedModel.compute(self._study, model, explainable)).results.addresses
        ):
            self._explained[model] = explained
        if explainable:
            self._note(f"{model} could not explain every operation.", *explained.results.reasons)
        if ready:
            phases = ResultSet.compute(self._study.with_experiment(Experiment.of(model)), ["phase"], ready)
            self._note(f"{model} could not read every operation.", *phases.reasons)
            self._phases |= {model: phases} if phases.addresses else {}

    def _ready(self, model: str, stage: str, videos: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the videos whose `stage` needs no new twin, and what each of the others lacks."""
        plan = make_plan(self._study.with_experiment(Experiment.of(model)), [stage], videos)

        @cache
        def lack(step: Step) -> str:
            if not step.job or (step.id.stage in TWIN and not step.computed):
                return f"{step} is {step.state}. {step.reason}"
            return "" if step.computed else next(filter(None, map(lack, step.upstream)), "")

        lacks = {video: lack(plan.steps[StepId(stage, video)]) for video in videos}
        return [video for video in videos if not lacks[video]], list(filter(None, lacks.values()))

    def write(self) -> None:
        counts = {
            model: np.zeros(each.concepts.sizes["neuron"], int) for model, each in self._explained.items()
        }
        most = int(np.clip(_PICTURES_IN_ALL // max(1, len(self._video_pages)), *_PICTURES))
        links: dict[str, Any] = {
            "study": self._study.root.name if self._names.shows_names else "Report",
            "model_pages": self._model_pages,
        }
        self._folder.check([*self._video_pages.values(), *self._model_pages.values(), "models.html"])
        self._names.write_key()
        with ProgressDisplay(1) as display:
            display.start("report")
            for done, (video, file) in enumerate(self._video_pages.items()):
                display.advance("report", done, len(self._video_pages))
                page = self._video_page(video)
                page.write(self._folder, file, most, remarks=self._remarks(video, page), **links)
                for model in counts.keys() & page.sentences.keys():
                    top = page.sentences[model].top_neuron
                    np.add.at(counts[model], top[top >= 0], 1)
            instances = self._study.settings.procedure.instances
            legend = list(zip(map(spoken, instances), colours(len(instances)), strict=True))
            for model, explained in self._explained.items():
                entries = neuron_entries(
                    self._folder, explained, counts[model], self._screened, self._names, self._video_pages
                )
                about = {
                    "model": model,
                    "entries": entries,
                    "about": explained.concepts.attrs,
                    "instances": legend,
                }
                self._folder.page(self._model_pages[model], "neurons.html", **about, **links)
            research = self._research()
            links["problems"] = list(dict.fromkeys(what for what, _ in self.problems))
            self._folder.page("models.html", "models.html", **research, **links)
            self._folder.page("index.html", "index.html", **self._overview(research["scores"]), **links)
            self._folder.sweep()
            display.finish("report", "written")

    def _video_page(self, video: str) -> VideoPage:
        sentences = {}
        for model, phases in self._phases.items():
            if (explained := self._explained.get(model)) and video in explained.results.addresses:
                sentences[model] = FrameSentences(explained.open(video))
            elif video in phases.addresses:
                sentences[model] = FrameSentences(phases.open(video))
        return VideoPage(
            video, self._names.title(video), self._screened.images(video), self._cohort, sentences
        )

    def _remarks(self, video: str, page: VideoPage) -> list[tuple[str, str]]:
        """Return what a reader must know before trusting an operation's page, each with its style."""
        split, remarks = self._cohort.case(video).get("split", ""), []
        if split and page.sentences:
            remarks.append(("faint" if split == "test" else "warning", _SPLITS[split]))
        if "masks" not in page.images.inputs:
            is_stale = self._plan.steps[StepId("masks", video)].state == State.STALE
            why = "is out of date, as after a change to its prompts" if is_stale else "has not been made"
            lacks = "instruments or reasons" if page.sentences else "instruments, predictions or reasons"
            remarks.append(("warning", f"The twin of this operation {why}, so there are no {lacks}."))
        elif self._phases and not page.sentences:
            remarks.append(("warning", "The model has no current prediction for this operation."))
        return remarks

    def _overview(self, scores: ScoreTables | None) -> dict[str, Any]:
        cohort, model = self._cohort, next(iter(self._phases), None)
        entries = {
            video: {
                "name": self._names.title(video),
                "file": self._video_pages.get(video),
                **cohort.entry(video),
            }
            for video in sorted(
                (each for each in self._study.videos if each in self._names), key=self._names.title
            )
        }
        longest_s = max((each["span_s"] for each in entries.values()), default=0)
        return {
            "today": date.today().isoformat(),
            "privacy": self._study.settings.of(PrivacySettings),
            "entries": entries,
            "cohort": cohort,
            "longest_s": longest_s,
            "ticks": ticks(0, longest_s) if longest_s else [],
            "model": model,
            "mode": next(filter(None, cohort.cases["mode"]), ""),
            "stand_in": model and self._phases[model].stand_in,
            "scores": scores.models.get(model or "") if scores else None,
            "has_predicted_labels": bool(scores and scores.labels.has_predictions),
        }

    def _research(self) -> dict[str, Any]:
        study, scores, robustness, audits = self._study, self._scores(), self._robustness(), {}
        for model, explained in self._explained.items():
            try:
                audits[model] = audit.ExplanationAudit.of(explained, in_full=False, title=self._names.title)
            except InputError as error:
                self._note(f"The explanations of {model} are not tested.", error)
        plan, split = make_plan(study, _STATES), study.settings.split
        part_of = {name: part for part in ("train", "val", "test") for name in getattr(split, part)}
        return {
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
            "scores": scores,
            "label_notes": scores.labels.notes if scores else [],
            "label_table": scores.labels.table.rename(index=self._names.title).sort_index() if scores else [],
            "label_title": label_use.TITLE,
            "verdicts": verdicts(scores) if scores else [],
            "robustness": robustness,
            "plots": robustness and severity_plots(robustness.figures),
            "audits": audits,
            "titles": audit.TITLES,
            "cells": cells,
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
        """Return the scores of every trained model that needs no new twin for them."""
        test, models = self._study.settings.split.test, []
        try:
            for model in _all_models(self._study) if test else ():
                _, lacks = self._ready(model, "phase", test)
                self._note(
                    f"{model} is not scored: a test operation's twin is missing or out of date.", *lacks[:1]
                )
                models += [] if lacks else [model]
            if not models:
                return None
            score_tables = evaluate(self._study, models, "test", Protocol())
        except InputError as error:
            self._note("The models are not scored.", error)
            return None
        self._note("Not every model is scored.", *score_tables.problems)
        return score_tables
