"""`surgtwin import-model`: a checkpoint of Surgformer, TeCNO or TimeSformer comes into `models/`."""

from dataclasses import dataclass
from pathlib import Path

import torch

from surgtwin.inputs import SettingsError
from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.cards import FPS, LONGEST_SIDE, PhaseCard
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.models import ModelError, published
from surgtwin.models.encoders.backbone import Backbone
from surgtwin.models.phase.network import Architecture
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import input_signature, stage_versions
from surgtwin.stages.features import FeatureSettings
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import replace_file
from surgtwin.training import registry
from surgtwin.training.phase.clip_task import TIMESFORMER


@dataclass(frozen=True)
class TeCNOOptions:
    """Holds what TeCNO's temporal checkpoint does not say about itself."""

    frame_model: Path | None = None
    relu: bool = False
    first_output: int | None = None


def import_model(study: StudyFolder, file: Path, name: str | None, fps: float, tecno: TeCNOOptions) -> Path:
    """Convert a published checkpoint into `models/`, and return the folder or file that was written.

    `fps` is the rate that the model was trained at.
    """
    layout, weights = published.read(file)
    if layout == "timesformer":
        return _put_timesformer(study.root / TIMESFORMER, weights)
    if layout == "tecno-frames":
        raise SettingsError(
            f"{file.name} is TeCNO's frame model. Give it as --frame-model of the temporal one."
        )

    folder = registry.folder_for(study, name or f"{layout}-imported")
    phases = study.settings.procedure.phases
    try:
        if layout == "surgformer":
            architecture, weights = _surgformer(weights, len(phases), fps)
        else:
            architecture, weights = _tecno(weights, len(phases), tecno)
        # The authors' dilations count frames.
        shape = InputShape(len(phases), 1 / fps, len(weights.get("centre", ())), unit_s=1 / fps)
        # One damaged weight can imply a vast network, so the shapes are compared before it takes any memory.
        with torch.device("meta"):
            architecture.build(shape).load_state_dict({key: w.to("meta") for key, w in weights.items()})
        network = architecture.build(shape)
        network.load_state_dict(weights)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{file.name} does not hold a whole {layout}: {str(error)[:300]}") from None

    backbone = _frame_model(study, folder, tecno.frame_model, shape) if layout == "tecno" else None
    experiment = Experiment(folder.name, None, backbone and f"models/{folder.name}/{backbone}")
    context, reads = Context(study.with_experiment(experiment)), architecture.input_stages
    inputs = input_signature(context, reads) | {FPS: fps}
    inputs.pop(LONGEST_SIDE, None)  # It was not trained here.
    content = serialised(network.state_dict())
    card = PhaseCard(
        weights=registry.weights_name(content),
        backbone=backbone,
        architecture=architecture.record(),
        reads=reads,
        shape=shape,
        phases=phases,
        inputs=inputs,
        stage_versions=stage_versions(context, reads),
        imported=sha256(file),
    )
    registry.put_model(folder, card, content, study.store.digests)
    return folder


def _put_timesformer(file: Path, weights: published.Weights) -> Path:
    content = serialised(weights)
    if file.exists() and file.read_bytes() != content:
        raise SettingsError(f"{TIMESFORMER} holds other weights. Move it away to import these.")
    replace_file(file, content)
    return file


def _surgformer(
    weights: published.Weights, phases: int, fps: float
) -> tuple[Architecture, published.Weights]:
    if (outputs := len(weights["head.weight"])) != phases:
        raise SettingsError(f"The checkpoint has {outputs} phases, but [procedure] phases has {phases}.")
    return published.surgformer(weights, fps)


def _tecno(
    weights: published.Weights, phases: int, options: TeCNOOptions
) -> tuple[Architecture, published.Weights]:
    outputs, first = len(weights["stage1.conv_out_classes.weight"]), options.first_output
    if outputs < phases + (first or 0) or (outputs > phases and first is None):
        advice = " If the others serve a second task, say where the phases start: --first-output 0."
        raise SettingsError(
            f"The checkpoint has {outputs} outputs, but [procedure] phases has {phases}."
            + advice * (outputs > phases)
        )
    return published.tecno(weights, (first or 0, outputs - phases - (first or 0)), relu=options.relu)


def _frame_model(study: StudyFolder, folder: Path, file: Path | None, shape: InputShape) -> str | None:
    """Store TeCNO's frame model and return its name, or None if the study brings its own features.

    With any other ResNet-50's features the model would run, and be wrong.
    """
    if file is None and study.settings.of(FeatureSettings).folder:
        return None
    if file is None:
        raise SettingsError(
            "A temporal TeCNO understands only the features that it was trained on. Give their frame model's "
            "checkpoint with --frame-model, or the features themselves in [features] folder."
        )
    layout, weights = published.read(file)
    if layout != "tecno-frames":
        raise SettingsError(f"{file.name} is not TeCNO's frame model: it has no fc_phase.")
    backbone = registry.put_backbone(folder, published.tecno_frames(weights))
    if (width := Backbone(folder / backbone).width) != shape.feature:
        raise ModelError(f"{file.name} gives {width} features, but the temporal model reads {shape.feature}.")
    return backbone
