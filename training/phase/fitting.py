"""Fits one recipe to any part of a study's videos. Training and cross-validation share this."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic_core import to_jsonable_python

from surgtwin.flows.plan import Plan
from surgtwin.flows.progress import ProgressDisplay, console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError
from surgtwin.inputs.card_fields import InputShape, TrainingHistory, Transitions
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.user_code import code_digest
from surgtwin.methods.coordinates import Inputs, timeline_of
from surgtwin.methods.model_inputs.base import ModelInput, stages_to_open
from surgtwin.methods.model_inputs.clips import ClipFormat, ClipInput
from surgtwin.methods.phases.calibration import HeldOut
from surgtwin.methods.phases.decoding import count_transitions
from surgtwin.methods.time_series import usual_step_s
from surgtwin.models.encoders.backbone import Backbone
from surgtwin.models.phase.network import Architecture, PhaseNetwork
from surgtwin.models.runtime.weight_files import restore
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.features import FeatureSettings
from surgtwin.stages.frames import Sampler
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.training import registry
from surgtwin.training.leaks import operation_of
from surgtwin.training.loop import fit
from surgtwin.training.online import check_online
from surgtwin.training.phase.adaptation import draw_back, joined, revalidated
from surgtwin.training.phase.fine_tuning import LoViTFineTuningTask, TeCNOFineTuningTask
from surgtwin.training.phase.label_files import LabelExample, taught_by_labels
from surgtwin.training.phase.recipe import FineTuning, TrainingRecipe
from surgtwin.training.phase.videos import LabelledVideo, TrainingVideos
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.schedule import TrainingSchedule
from surgtwin.training.scratch import unpack
from surgtwin.training.split import Fold, read_labels, tool_presence
from surgtwin.training.task import TrainingTask
from surgtwin.training.unadapted import Unadapted


@dataclass(frozen=True)
class FittedModel:
    """Holds a trained network, with what it reads and how it came about."""

    network: PhaseNetwork
    architecture: Architecture
    shape: InputShape
    transitions: Transitions
    training: TrainingHistory
    study: StudyFolder
    """With the model's own backbone, if it has one."""
    results: ResultSet
    backbone: str | None
    fine_tuning: TrainingHistory | None
    code: str | None = None
    """The digest of a user's own module, as it was when the network was built."""


class PhaseFitting:
    """Computes and unpacks what a model reads of some labelled videos, once for all the folds among them.

    Checkpoints and unpacked videos stay in `scratch`, so that after a kill each fold carries on.
    """

    def __init__(
        self,
        study: StudyFolder,
        name: str,
        videos: Sequence[str],
        examples: Sequence[LabelExample],
        processes: ProcessGroup,
        base: Unadapted[PhaseCard] | None = None,
    ) -> None:
        """With a `base`, every network starts from its weights."""
        self._study, self._name, self._names = study.with_experiment(Experiment(name, None)), name, videos
        self._examples, self._processes, self._base = examples, processes, base
        self._phases, context = study.settings.procedure.phases, Context(study)
        self._labels = processes.on_leader(lambda: read_labels(context, videos))
        self._computed: dict[tuple[Experiment | None, tuple[str, ...]], ResultSet] = {}
        self.scratch = study.store.work / "training" / name
        processes.on_leader(lambda: registry.note_contents(self.scratch, map(context.content, videos)))

    @property
    def stand_in(self) -> str | None:
        """Return the notice of any stand-in behind what the models have read."""
        return next(filter(None, (each.stand_in for each in self._computed.values())), None)

    def fit(self, recipe: TrainingRecipe, fold: Fold, title: str, folder: Path | None = None) -> FittedModel:
        """Train a network on a fold. A fine-tuned backbone is written to `folder`, or else to the scratch."""
        study, backbone, fine_tuning = self._study, None, None
        if recipe.fine_tuning and not study.settings.of(FeatureSettings).folder:
            folder = folder or self.scratch
            backbone, fine_tuning = self._fine_tune(recipe.fine_tuning, fold, title, folder)
            study = self._with_backbone((folder / backbone).relative_to(study.root).as_posix())
        if (base := self._base) and (backbone := base.card.backbone):
            study = self._with_backbone((base.folder / backbone).relative_to(study.root).as_posix())
        architecture = trained_form(recipe, fold, self._examples, base)
        recipe = replace(recipe, architecture=architecture)

        code = study.user_module(module) if (module := architecture.record().get("name")) else None
        results = self._compute(study, architecture.input_stages)
        shape = self._shape(results, architecture)
        starts_from = [PinnedFile.at(code[0], study.store).digest, code[1]] if code else []
        digest = code and code_digest(*code)
        torch.manual_seed(recipe.schedule.seed)
        network = architecture.build(shape)
        if pretrained := None if base else recipe.initialise(network, study.root):
            starts_from.append(PinnedFile.at(pretrained, study.store).digest)

        unfair = set(map(operation_of, (*fold.val, *fold.test)))
        examples = [each for each in self._examples if each.operation not in unfair]
        videos = self._videos(results, fold, architecture.model_input, [architecture.record(), starts_from])
        task = recipe.task(network, videos._replace(examples=examples, step_s=shape.step_s))
        about = recipe.record() | {"starts_from": starts_from}
        about |= {"label_files": fingerprint([each.digest for each in examples])} if examples else {}
        if base:  # Only now, since the task has set how features are standardised, and that must stay too.
            restore(network, base.weights)
            about["adapted_from"] = base.card.weights
        training = self._fit(f"training {title}", task, recipe.schedule, fold, results, about)
        if base:
            draw_back(network, base, len(fold.train) + len(examples))
            training = revalidated(training, task)
        network.eval().check()
        courses = [each.phase for each in videos.train] + [
            each.phase_every(shape.step_s) for each in examples
        ]
        transitions = count_transitions(courses, shape.phases)
        transitions = joined(base.card.transitions if base else None, transitions)
        return FittedModel(
            network, architecture, shape, transitions, training, study, results, backbone, fine_tuning, digest
        )

    def held_out(self, model: FittedModel, videos: Sequence[str]) -> dict[str, HeldOut]:
        """Return a model's logits for some videos, beside their true phases."""

        def predict(video: str) -> HeldOut:
            given = model.architecture.model_input(model.results.open(video))
            logit = np.concatenate([block.logit for block in given.predict(model.network.predict, 0)])
            return HeldOut.of(timeline_of(given.timeline), logit, self._labels[video])

        return self._processes.on_leader(lambda: {video: predict(video) for video in videos})

    def _fine_tune(
        self, recipe: FineTuning, fold: Fold, title: str, folder: Path
    ) -> tuple[str, TrainingHistory]:
        study, reads = self._with_backbone(recipe.backbone), ("frames",)
        start = self._processes.on_leader(
            lambda: Context(study, download=True).weights(FeatureSettings(model=recipe.backbone))
        )
        backbone, phases = Backbone(start.fetch()), len(self._phases)
        tools = tool_presence(Context(study), fold.train) if recipe.method == "tecno" else []
        results, form = self._compute(study, reads), ClipFormat(reads, 1, 1, backbone.side)
        videos = self._videos(results, fold, partial(ClipInput, form=form), asdict(form))
        torch.manual_seed(recipe.schedule.seed)
        if recipe.method == "lovit":
            task: TrainingTask = LoViTFineTuningTask(backbone, videos, phases)
        else:
            if not tools and self._processes.leads:
                console.print(
                    "There are no labels/NAME-tool.txt files, so the backbone learns the phases alone."
                )
            task = TeCNOFineTuningTask(backbone, videos, phases, tools)
        about = {
            "method": recipe.method,
            "backbone": recipe.backbone,
            "starts_from": [start.digest],
            "tool_labels": fingerprint([each.tolist() for each in tools]) if tools else None,
        }
        fitted = self._fit(f"fine-tuning {title}", task, recipe.schedule, fold, results, about)
        return self._processes.on_leader(lambda: registry.put_backbone(folder, backbone.files())), fitted

    def _with_backbone(self, backbone: str) -> StudyFolder:
        return self._study.with_experiment(Experiment(self._name, None, backbone))

    def _compute(self, study: StudyFolder, reads: tuple[str, ...]) -> ResultSet:
        def compute() -> ResultSet:
            if not self._names:
                return ResultSet(study.store, {}, Plan({}))
            purpose = f"Training needs the {' and '.join(reads)} of every training and validation video."
            results = ResultSet.compute(study, stages_to_open(reads), self._names).require_complete(purpose)
            check_online(study, results, self._names[0])
            return results

        if (key := (study.experiment, reads)) not in self._computed:
            self._computed[key] = self._processes.on_leader(compute)
        return self._computed[key]

    def _shape(self, results: ResultSet, architecture: Architecture) -> InputShape:
        if base := self._base:
            for name in self._names:
                if mismatch := architecture.model_input(results.open(name)).mismatch(base.card.shape):
                    raise InputError(f"{name} has {mismatch} as models/{base.folder.name} was trained on.")
            return base.card.shape
        if not self._names:
            return InputShape(
                len(self._phases), self._step_s(), instances=len(self._study.settings.procedure.instances)
            )
        first, *others = self._names
        shape = architecture.model_input(results.open(first)).shape(len(self._phases))
        for name in others:
            if mismatch := architecture.model_input(results.open(name)).mismatch(shape):
                raise InputError(f"{name} has {mismatch} as {first} has. One model cannot learn from both.")
        return shape

    def _step_s(self) -> float:
        """Return the time between the frames of the study's videos.

        Sparse pictures make it more than 1/fps.
        """
        for video in self._study.videos:
            with suppress(InputError):  # The frames stage reports it.
                if step_s := usual_step_s(Sampler.of(Context(self._study), video).timeline.time_s):
                    return step_s
        return 1 / self._study.settings.frames.fps

    def _videos(
        self, results: ResultSet, fold: Fold, read: Callable[[Inputs], ModelInput], form: Any
    ) -> TrainingVideos:
        """Unpack a fold's videos as `read` gives them. `form` is JSON that changes whenever that would."""
        files = {
            name: self.scratch / f"{fingerprint([results.keys(name), form])}.npy"
            for name in (*fold.train, *fold.val)
        }

        def unpack_all() -> None:
            if not (lacking := [name for name, file in files.items() if not file.exists()]):
                return
            with ProgressDisplay(1) as display:
                display.start("reading")
                for done, name in enumerate(lacking):
                    display.advance("reading", done, len(lacking))
                    video = read(results.open(name))
                    unpack(video.frame, len(video.time_s), files[name])
                display.finish("reading", "done")

        def video(name: str) -> LabelledVideo:
            timeline = timeline_of(read(results.open(name)).timeline)
            return LabelledVideo.mapped(
                files[name], timeline.time_s, self._labels[name].phase_at(timeline.number)
            )

        self._processes.on_leader(unpack_all)
        return TrainingVideos(list(map(video, fold.train)), list(map(video, fold.val)))

    def _fit(
        self,
        title: str,
        task: TrainingTask,
        schedule: TrainingSchedule,
        fold: Fold,
        results: ResultSet,
        about: dict[str, Any],
    ) -> TrainingHistory:
        """Fit a task, with a progress bar.

        A checkpoint belongs to one recipe, fold and set of labels. The chunk may change, to save memory.
        """
        videos = [
            [(results.keys(name), _digest(self._labels[name])) for name in part]
            for part in (fold.train, fold.val)
        ]
        key = fingerprint([about, asdict(replace(schedule, chunk=1)), videos, self._phases])
        with ProgressDisplay(1, quiet=not self._processes.leads) as display:
            display.start(title)
            file = self.scratch / f"{key}.safetensors"
            fitted = fit(task, schedule, self._processes, file, partial(display.advance, title))
            display.finish(title, "done")
        return replace(fitted, recipe=to_jsonable_python(about | fitted.recipe))


def trained_form(
    recipe: TrainingRecipe, fold: Fold, examples: Sequence[LabelExample], base: Unadapted[PhaseCard] | None
) -> Architecture:
    """Return the form that a recipe's network takes on a fold. Label files change only a new one."""
    if examples and not base:
        return taught_by_labels(recipe.architecture, bool(fold.train))
    return recipe.architecture


def _digest(labels: PhaseLabels) -> str:
    return fingerprint([labels.source_frame.tolist(), labels.phase.tolist()])
