"""Trains one phase model: computes what it reads, fits it, and writes it."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from surgtwin.flows.progress import ProgressDisplay, console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.card_fields import InputShape, TrainingHistory
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.user_code import code_digest
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.model_inputs.base import ModelInput, stages_to_open
from surgtwin.methods.model_inputs.clips import ClipFormat, ClipInput
from surgtwin.models.encoders.backbone import Backbone
from surgtwin.models.phase.network import Architecture
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import training_record
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.features import FeatureSettings
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.training import registry
from surgtwin.training.loop import fit
from surgtwin.training.online import check_online
from surgtwin.training.phase.fine_tuning import LoViTFineTuningTask, TeCNOFineTuningTask
from surgtwin.training.phase.recipe import FineTuning, TrainingRecipe
from surgtwin.training.phase.videos import LabelledVideo, TrainingVideos
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.schedule import TrainingSchedule
from surgtwin.training.scratch import unpack
from surgtwin.training.split import check_split, read_labels, tool_presence
from surgtwin.training.task import TrainingTask

_ALONE = ProcessGroup()


def train(
    study: StudyFolder, name: str, recipe: TrainingRecipe, processes: ProcessGroup = _ALONE
) -> PhaseCard:
    """Train a phase model by its recipe, write it to `models/NAME`, and return its card.

    Run again after a kill, it carries on. The scratch folder stays until the model is written.
    """
    folder = registry.folder_for(study, name)
    with ExitStack() as held:
        if processes.leads:
            held.enter_context(registry.reserved(study, name))
        training = _Training(study.with_experiment(Experiment(name, None)), folder, processes)
        card, weights = training.learn(recipe)
        processes.on_leader(partial(registry.put_model, folder, card, weights, study.store.digests))
        processes.on_leader(partial(shutil.rmtree, training.scratch))
    return card


class _Training:
    def __init__(self, study: StudyFolder, folder: Path, processes: ProcessGroup) -> None:
        self._study, self._folder, self._processes = study, folder, processes
        self._split, self._phases = study.settings.split, study.settings.procedure.phases
        self._names = self._split.train + self._split.val
        if not self._split.train:
            raise SettingsError("surgtwin.toml: list the videos to learn from in [split] train.")
        processes.on_leader(lambda: check_split(Context(study), self._names))
        self._labels = processes.on_leader(lambda: read_labels(Context(study), self._names))
        self.scratch = study.store.work / "training" / folder.name
        processes.on_leader(
            lambda: registry.note_contents(self.scratch, map(Context(study).content, self._names))
        )

    def learn(self, recipe: TrainingRecipe) -> tuple[PhaseCard, bytes]:
        study, backbone, fine_tuning = self._study, None, None
        if recipe.fine_tuning and not study.settings.of(FeatureSettings).folder:
            backbone, fine_tuning = self._fine_tune(recipe.fine_tuning)
            study = self._with_backbone(f"models/{self._folder.name}/{backbone}")

        architecture, reads = recipe.architecture, recipe.architecture.input_stages
        code = study.user_module(module) if (module := architecture.record().get("name")) else None
        starts_from = [PinnedFile.at(code[0], study.store).digest, code[1]] if code else []
        results = self._compute(study, reads)
        record = self._processes.on_leader(lambda: training_record(Context(study), self._names, reads))
        record["code"] = code and code_digest(*code)
        self._processes.on_leader(lambda: check_online(study, results, self._names[0]))
        shape = self._shape(results, architecture)
        torch.manual_seed(recipe.schedule.seed)
        network = architecture.build(shape)
        if pretrained := recipe.initialise(network, study.root):
            starts_from.append(PinnedFile.at(pretrained, study.store).digest)
        form = [architecture.record(), starts_from]
        task = recipe.task(network, self._videos(results, architecture.model_input, form))
        about = recipe.record() | {"starts_from": starts_from}
        training = self._fit("training", task, recipe.schedule, results, about)
        network.check()

        weights, context = serialised(network.state_dict()), Context(study)
        card = PhaseCard(
            weights=registry.weights_name(weights),
            backbone=backbone,
            architecture=architecture.record(),
            reads=reads,
            shape=shape,
            phases=self._phases,
            stand_in=results.stand_in,
            train={name: context.content(name) for name in self._split.train},
            val={name: context.content(name) for name in self._split.val},
            training=training,
            fine_tuning=fine_tuning,
            **record,
        )
        return card, weights

    def _fine_tune(self, recipe: FineTuning) -> tuple[str, TrainingHistory]:
        study, reads = self._with_backbone(recipe.backbone), ("frames",)
        start = self._processes.on_leader(
            lambda: Context(study, download=True).weights(FeatureSettings(model=recipe.backbone))
        )
        backbone, phases = Backbone(start.fetch()), len(self._phases)
        tools = tool_presence(Context(study), self._split.train) if recipe.method == "tecno" else []
        results, form = self._compute(study, reads), ClipFormat(reads, 1, 1, backbone.side)
        videos = self._videos(results, partial(ClipInput, form=form), asdict(form))
        torch.manual_seed(recipe.schedule.seed)
        if recipe.method == "lovit":
            task: TrainingTask = LoViTFineTuningTask(backbone, videos, phases)
        else:
            if not tools:
                self._say("There are no labels/NAME-tool.txt files, so the backbone learns the phases alone.")
            task = TeCNOFineTuningTask(backbone, videos, phases, tools)
        about = {
            "method": recipe.method,
            "backbone": recipe.backbone,
            "starts_from": [start.digest],
            "tool_labels": fingerprint([each.tolist() for each in tools]) if tools else None,
        }
        fitted = self._fit("fine-tuning", task, recipe.schedule, results, about)
        return self._processes.on_leader(
            lambda: registry.put_backbone(self._folder, backbone.files())
        ), fitted

    def _with_backbone(self, backbone: str) -> StudyFolder:
        return self._study.with_experiment(Experiment(self._folder.name, None, backbone))

    def _compute(self, study: StudyFolder, reads: tuple[str, ...]) -> ResultSet:
        purpose = f"Training needs the {' and '.join(reads)} of every training and validation video."
        return self._processes.on_leader(
            lambda: ResultSet.compute(study, stages_to_open(reads), self._names).require_complete(purpose)
        )

    def _shape(self, results: ResultSet, architecture: Architecture) -> InputShape:
        first, *others = self._names
        shape = architecture.model_input(results.open(first)).shape(len(self._phases))
        for name in others:
            if mismatch := architecture.model_input(results.open(name)).mismatch(shape):
                raise InputError(f"{name} has {mismatch} as {first} has. One model cannot learn from both.")
        return shape

    def _videos(self, results: ResultSet, read: Callable[[Inputs], ModelInput], form: Any) -> TrainingVideos:
        """Unpack the videos as `read` gives them. `form` is JSON that changes whenever that would."""
        files = {
            name: self.scratch / f"{fingerprint([results.keys(name), form])}.npy" for name in self._names
        }

        def unpack_all() -> None:
            with ProgressDisplay(1) as display:
                display.start("reading")
                for done, (name, file) in enumerate(files.items()):
                    display.advance("reading", done, len(files))
                    video = read(results.open(name))
                    unpack(video.frame, len(video.time_s), file)
                display.finish("reading", "done")

        def video(name: str) -> LabelledVideo:
            timeline = read(results.open(name)).timeline
            phase = self._labels[name].phase_at(timeline["source_frame"].to_numpy())
            return LabelledVideo.mapped(files[name], timeline["time_s"].to_numpy(), phase)

        self._processes.on_leader(unpack_all)
        return TrainingVideos(
            [video(name) for name in self._split.train], [video(name) for name in self._split.val]
        )

    def _fit(
        self,
        title: str,
        task: TrainingTask,
        schedule: TrainingSchedule,
        results: ResultSet,
        about: dict[str, Any],
    ) -> TrainingHistory:
        """Fit a task, with a progress bar.

        A checkpoint belongs to one recipe, split and set of labels. The chunk may change, to save memory.
        """
        videos = [
            [(results.keys(name), _digest(self._labels[name])) for name in part]
            for part in (self._split.train, self._split.val)
        ]
        key = fingerprint([about, asdict(replace(schedule, chunk=1)), videos, self._phases])
        title = f"{title} {self._folder.name}"
        with ProgressDisplay(1, quiet=not self._processes.leads) as display:
            display.start(title)
            file = self.scratch / f"{key}.safetensors"
            fitted = fit(task, schedule, self._processes, file, partial(display.advance, title))
            display.finish(title, "done")
        return replace(fitted, recipe=to_jsonable_python(about | fitted.recipe))

    def _say(self, notice: str) -> None:
        if self._processes.leads:
            console.print(notice)


def _digest(labels: PhaseLabels) -> str:
    return fingerprint([labels.source_frame.tolist(), labels.phase.tolist()])
