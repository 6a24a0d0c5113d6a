"""`surgtwin train`: computes what a model reads, fits it, and writes it."""

import shutil
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic_core import to_jsonable_python

from surgtwin.experiments.results_of import Results
from surgtwin.experiments.split import check_split, read_labels, read_tools
from surgtwin.experiments.training import shelf
from surgtwin.experiments.training.clip_lesson import ClipLesson
from surgtwin.experiments.training.fine_tuning import PhaseAndTools, ThroughHistory
from surgtwin.experiments.training.fitting import fit
from surgtwin.experiments.training.lesson import Lesson
from surgtwin.experiments.training.recipes import TIMESFORMER, ClipRecipe, FineTuning, Recipe, SequenceRecipe
from surgtwin.experiments.training.schedule import Schedule
from surgtwin.experiments.training.sequence_lesson import SequenceLesson
from surgtwin.experiments.training.team import Team
from surgtwin.experiments.training.videos import Parts, Video, unpack
from surgtwin.flows.progress import Display, console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.study import Experiment, Study
from surgtwin.models import authors
from surgtwin.models.architecture import OwnArchitecture, Shape
from surgtwin.models.backbone import Backbone
from surgtwin.models.dt_former import DTFormer
from surgtwin.models.networks import build
from surgtwin.models.own_network import OwnNetwork
from surgtwin.models.phase_network import SequenceNetwork
from surgtwin.models.weight_files import serialised
from surgtwin.stages.context import Context
from surgtwin.stages.model_card import Card, Fit
from surgtwin.stages.model_checks import code_digest, training_record
from surgtwin.stages.model_input import ModelInput, needed
from surgtwin.stages.pinned import PinnedFile
from surgtwin.storage_schema.keys import fingerprint

_ALONE = Team()


def train(study: Study, name: str, recipe: Recipe, team: Team = _ALONE) -> Card:
    """Run again after a kill, it carries on. The scratch folder stays until the model is written."""
    folder = shelf.folder_for(study, name)
    with ExitStack() as held:
        if team.leads:
            held.enter_context(shelf.reserved(study, name))
        training = _Training(study.trying(Experiment(name, None)), folder, team)
        card, weights = training.learn(recipe)
        team.once(partial(shelf.put_model, folder, card, weights, study.store.digests))
        team.once(partial(shutil.rmtree, training.scratch))
    return card


class _Training:
    def __init__(self, study: Study, folder: Path, team: Team) -> None:
        self._study, self._folder, self._team = study, folder, team
        self._split, self._phases = study.settings.split, study.settings.procedure.phases
        self._names = self._split.train + self._split.val
        if not self._split.train:
            raise SettingsError("surgtwin.toml: list the videos to learn from in [split] train.")
        team.once(lambda: check_split(Context(study), self._names))
        self._labels = team.once(lambda: read_labels(Context(study), self._names))
        self.scratch = study.store.work / "training" / folder.name
        team.once(lambda: shelf.note_contents(self.scratch, map(Context(study).content, self._names)))

    def learn(self, recipe: Recipe) -> tuple[Card, bytes]:
        study, backbone, fine_tuning = self._study, None, None
        if isinstance(recipe, SequenceRecipe) and recipe.fine_tuning and not study.settings.features.folder:
            backbone, fine_tuning = self._fine_tune(recipe.fine_tuning)
            study = self._with_backbone(f"models/{self._folder.name}/{backbone}")

        architecture = recipe.architecture
        code = study.own_module(architecture.name) if isinstance(architecture, OwnArchitecture) else None
        starts_from = [PinnedFile.at(code[0], study.store).digest, code[1]] if code else []
        results = self._compute(study, architecture.reads)
        record = self._team.once(lambda: training_record(Context(study), self._names, architecture.reads))
        record["code"] = code and code_digest(*code)
        shape = self._shape(results, architecture.reads)
        torch.manual_seed(recipe.schedule.seed)
        network = build(architecture, shape, code)
        if isinstance(recipe, ClipRecipe):
            assert isinstance(network, DTFormer)
            starts_from = self._initialise(network, recipe)
            videos = self._videos(results, architecture.reads, recipe.architecture.side)
            lesson: Lesson = ClipLesson(network, recipe, videos)
        else:
            assert isinstance(network, SequenceNetwork)
            lesson = SequenceLesson(network, recipe, self._videos(results, architecture.reads))
        about = {
            name: value for name, value in asdict(recipe).items() if name not in ("schedule", "fine_tuning")
        }
        training = self._fit(
            "training", lesson, recipe.schedule, results, about | {"starts_from": starts_from}
        )
        if isinstance(network, OwnNetwork):
            network.check_causal()

        weights, context = serialised(network.state_dict()), Context(study)
        card = Card(
            weights=shelf.weights_name(weights),
            backbone=backbone,
            architecture=architecture,
            shape=shape,
            phases=self._phases,
            inputs=context.meaning(architecture.reads),
            stand_in=results.stand_in,
            train={name: context.content(name) for name in self._split.train},
            val={name: context.content(name) for name in self._split.val},
            training=training,
            fine_tuning=fine_tuning,
            **record,
        )
        return card, weights

    def _fine_tune(self, recipe: FineTuning) -> tuple[str, Fit]:
        study, reads = self._with_backbone(recipe.backbone), ("frames",)
        start = self._team.once(lambda: Context(study, download=True).weights("features"))
        backbone, phases = Backbone(start.fetch()), len(self._phases)
        tools = read_tools(Context(study), self._split.train) if recipe.method == "tecno" else []
        results = self._compute(study, reads)
        videos = self._videos(results, reads, backbone.side)
        torch.manual_seed(recipe.schedule.seed)
        if recipe.method == "lovit":
            lesson: Lesson = ThroughHistory(backbone, videos, phases)
        else:
            if not tools:
                self._say("There are no labels/NAME-tool.txt files, so the backbone learns the phases alone.")
            lesson = PhaseAndTools(backbone, videos, phases, tools)
        about = {
            "method": recipe.method,
            "backbone": recipe.backbone,
            "starts_from": [start.digest],
            "tool_labels": fingerprint([each.tolist() for each in tools]) if tools else None,
        }
        fitted = self._fit("fine-tuning", lesson, recipe.schedule, results, about)
        return self._team.once(lambda: shelf.put_backbone(self._folder, backbone.files())), fitted

    def _initialise(self, network: DTFormer, recipe: ClipRecipe) -> list[str]:
        """Returns the digests of the weights that it starts from."""
        if not recipe.pretrained:
            network.backbone.start_boldly()
            return []
        if not (file := self._study.root / TIMESFORMER).exists():
            self._say(
                "This model starts from random weights. The published one starts from TimeSformer's, "
                "which `surgtwin import-model` reads; without them, expect a lower accuracy."
            )
            return []
        authors.start_from_timesformer(network, safetensors.torch.load_file(file))
        return [PinnedFile.at(file, self._study.store).digest]

    def _with_backbone(self, backbone: str) -> Study:
        return self._study.trying(Experiment(self._folder.name, None, backbone))

    def _compute(self, study: Study, reads: tuple[str, ...]) -> Results:
        purpose = f"Training needs the {' and '.join(reads)} of every training and validation video."
        return self._team.once(lambda: Results.compute(study, needed(reads), self._names).whole(purpose))

    def _shape(self, results: Results, reads: tuple[str, ...]) -> Shape:
        first, *others = self._names
        shape = ModelInput(results.open(first), reads).shape(len(self._phases))
        for name in others:
            if mismatch := ModelInput(results.open(name), reads).mismatch(shape):
                raise InputError(f"{name} has {mismatch} as {first} has. One model cannot learn from both.")
        return shape

    def _videos(self, results: Results, reads: tuple[str, ...], side: int | None = None) -> Parts:
        files = {
            name: self.scratch / f"{fingerprint([results.keys(name), reads, side])}.npy"
            for name in self._names
        }

        def unpack_all() -> None:
            with Display(1) as display:
                display.start("reading")
                for done, (name, file) in enumerate(files.items()):
                    display.advance("reading", done, len(files))
                    video = ModelInput(results.open(name), reads)
                    unpack(video.frames(side), len(video.time_s), file)
                display.finish("reading", "done")

        def video(name: str) -> Video:
            timeline = results.open(name)[reads[0]]
            phase = self._labels[name].phase_at(timeline["source_frame"].to_numpy())
            return Video.mapped(files[name], timeline["time_s"].to_numpy(), phase)

        self._team.once(unpack_all)
        return Parts([video(name) for name in self._split.train], [video(name) for name in self._split.val])

    def _fit(
        self, title: str, lesson: Lesson, schedule: Schedule, results: Results, about: dict[str, Any]
    ) -> Fit:
        """A checkpoint is of one recipe, split and labels. The chunk may change, to save memory."""
        videos = [
            [(results.keys(name), _digest(self._labels[name])) for name in part]
            for part in (self._split.train, self._split.val)
        ]
        key = fingerprint([about, asdict(replace(schedule, chunk=1)), videos, self._phases])
        title = f"{title} {self._folder.name}"
        with Display(1, quiet=not self._team.leads) as display:
            display.start(title)
            file = self.scratch / f"{key}.safetensors"
            fitted = fit(lesson, schedule, self._team, file, partial(display.advance, title))
            display.finish(title, "done")
        return fitted.model_copy(update={"recipe": to_jsonable_python(about | fitted.recipe)})

    def _say(self, notice: str) -> None:
        if self._team.leads:
            console.print(notice)


def _digest(labels: PhaseLabels) -> str:
    return fingerprint([labels.source_frame.tolist(), labels.phase.tolist()])
