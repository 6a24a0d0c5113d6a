"""`surgtwin train`: from a study's split and labels to a folder under `models/`."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from surgtwin.experiments.clips import Clips, Video
from surgtwin.experiments.fitting import fit
from surgtwin.experiments.recipes import TrainingRecipe
from surgtwin.flows.launch import run
from surgtwin.flows.plan import Plan, State
from surgtwin.flows.progress import Display
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.labels import read_phase_labels
from surgtwin.inputs.study import Study
from surgtwin.models.dt_former import DTFormer
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Inputs, Need
from surgtwin.stages.frames import Sampler
from surgtwin.stages.graph import TWIN
from surgtwin.stages.model_card import CARD, Card, read_card
from surgtwin.stages.twin import TwinReader
from surgtwin.storage_schema.durable import replace_file
from surgtwin.storage_schema.reader import open_result

MODEL = "dt-former"


def train(study: Study, recipe: TrainingRecipe) -> Card:
    """Extract the twins that are still needed, fit a DT Former to them and write it."""
    settings, split = study.settings, study.settings.split
    recipe = recipe.adjusted(settings.training)
    context = Context(study)
    _check_split(context)
    names = split.train + split.val
    phases = _read_phases(context, names)
    twins = _open_twins(study, run(study, TWIN, names), names)

    with _scratch(study) as scratch, Display(2) as display:
        display.start("reading twins")
        videos = {}
        for number, name in enumerate(names):
            display.advance("reading twins", number, len(names))
            reader = TwinReader(twins[name], recipe.architecture.side)
            videos[name] = Video.unpack(reader, phases[name], scratch / str(number))
        display.finish("reading twins", "done")

        display.start("training")
        torch.manual_seed(recipe.seed)
        network = DTFormer(recipe.architecture, reader.shape, len(settings.procedure.phases))
        fitted, held_out = (
            Clips([videos[n] for n in part], recipe.architecture) for part in (split.train, split.val)
        )
        curve, kept_epoch = fit(network, recipe, fitted, held_out, partial(display.advance, "training"))
        display.finish("training", "done")

        weights = safetensors.torch.save({name: value.cpu() for name, value in network.state_dict().items()})
        card = Card(
            kind="dt-former",
            weights=f"weights-{hashlib.sha256(weights).hexdigest()[:12]}.safetensors",
            architecture=recipe.architecture,
            twin_shape=reader.shape,
            phases=settings.procedure.phases,
            twin=context.twin(),
            stand_in=context.weights("masks").stand_in or context.weights("depth").stand_in,
            recipe={name: value for name, value in asdict(recipe).items() if name != "architecture"},
            train={name: context.content(name) for name in split.train},
            val={name: context.content(name) for name in split.val},
            curve=tuple(curve),
            kept_epoch=kept_epoch,
        )
        _save(study.model_folder(MODEL), card, weights)
    return card


def _check_split(context: Context) -> None:
    split, study = context.settings.split, context.study
    if not split.train:
        raise SettingsError("surgtwin.toml: list the videos to learn from in [split] train.")
    study.require(split.train + split.val)
    first_name: dict[str, str] = {}
    for name in (*split.train, *split.val, *(name for name in split.test if name in study.videos)):
        if (first := first_name.setdefault(context.content(name), name)) != name:
            raise SettingsError(f"surgtwin.toml: [split] lists {first} and {name}, which are one recording.")


def _read_phases(context: Context, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Of each frame. Before any twin is extracted, so that a typo costs seconds and not hours."""
    phases, problems = {}, []
    for name in names:
        try:
            labels = read_phase_labels(context.study.labels_file(name), context.settings.procedure.phases)
            phases[name] = labels.at(Sampler.of(context, name).coordinates()["source_frame"])
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return phases


def _open_twins(study: Study, plan: Plan, names: Sequence[str]) -> dict[str, Inputs]:
    if unfinished := plan.having(*set(State) - {State.CURRENT}):
        reasons = "\n".join(f"{step} is {step.state}. {step.reason}" for step in unfinished)
        raise InputError(f"Training needs the twin of every training and validation video.\n{reasons}")
    results = {need: step.job.recipe.address for need, step in plan.steps.items() if step.job}
    return {
        name: {stage: open_result(study.store.path(results[Need(stage, name)])) for stage in TWIN}
        for name in names
    }


@contextmanager
def _scratch(study: Study) -> Iterator[Path]:
    """An empty folder in the store. One training at a time has it, and clears what a killed one left."""
    folder = study.store.work / "training"
    with study.store.lock("training"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _save(folder: Path, card: Card, weights: bytes) -> None:
    """The model that is replaced may have taken days, so it is kept beside the new one."""
    with suppress(InputError, FileNotFoundError):  # There is none, or it is not whole.
        if (previous := read_card(folder)).weights != card.weights:
            _write(
                folder.with_name(f"{folder.name}-previous"),
                previous,
                (folder / previous.weights).read_bytes(),
            )
    _write(folder, card, weights)


def _write(folder: Path, card: Card, weights: bytes) -> None:
    """Replacing the card is the commit. Until then it names the previous weights, which are untouched."""
    replace_file(folder / card.weights, weights)
    replace_file(folder / CARD, card.model_dump_json(indent=1).encode())
    for superseded in folder.glob(f"weights-{'[0-9a-f]' * 12}.safetensors"):
        if superseded.name != card.weights:
            superseded.unlink()
