"""`surgtwin import-model`: a checkpoint of Surgformer, TeCNO or TimeSformer comes into `models/`."""

from dataclasses import dataclass
from pathlib import Path

from surgtwin.experiments.training import shelf
from surgtwin.experiments.training.recipes import TIMESFORMER
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import Experiment, Study
from surgtwin.models import ModelError, authors
from surgtwin.models.architecture import Architecture, Shape
from surgtwin.models.backbone import Backbone
from surgtwin.models.networks import build
from surgtwin.models.weight_files import serialised
from surgtwin.stages.context import LONGEST_SIDE, Context
from surgtwin.stages.model_card import Card
from surgtwin.stages.model_checks import stage_versions
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import replace_file


@dataclass(frozen=True)
class TeCNOOptions:
    """What TeCNO's temporal checkpoint does not say about itself."""

    frame_model: Path | None = None
    relu: bool = False
    first_output: int | None = None


def import_model(study: Study, file: Path, name: str | None, fps: float, tecno: TeCNOOptions) -> Path:
    """`fps` is the rate that the model was trained at. Returns what was written."""
    layout, weights = authors.read(file)
    if layout == "timesformer":
        return _put_timesformer(study.root / TIMESFORMER, weights)
    if layout == "tecno-frames":
        raise SettingsError(
            f"{file.name} is TeCNO's frame model. Give it as --frame-model of the temporal one."
        )

    folder = shelf.folder_for(study, name or f"{layout}-imported")
    phases = study.settings.procedure.phases
    try:
        if layout == "surgformer":
            architecture, weights = _surgformer(weights, len(phases), fps)
        else:
            architecture, weights = _tecno(weights, len(phases), tecno)
        # The authors' dilations count frames.
        shape = Shape(len(phases), 1 / fps, len(weights.get("centre", ())), unit_s=1 / fps)
        network = build(architecture, shape)
        network.load_state_dict(weights)
    except (KeyError, RuntimeError, ValueError) as error:
        raise ModelError(f"{file.name} does not hold a whole {layout}: {str(error)[:300]}") from None

    backbone = _frame_model(study, folder, tecno.frame_model, shape) if layout == "tecno" else None
    experiment = Experiment(folder.name, None, backbone and f"models/{folder.name}/{backbone}")
    inputs = Context(study.trying(experiment)).meaning(architecture.reads) | {"[frames] fps": fps}
    inputs.pop(LONGEST_SIDE, None)  # It was not trained here.
    content = serialised(network.state_dict())
    card = Card(
        weights=shelf.weights_name(content),
        backbone=backbone,
        architecture=architecture,
        shape=shape,
        phases=phases,
        inputs=inputs,
        stage_versions=stage_versions(architecture.reads),
        imported=sha256(file),
    )
    shelf.put_model(folder, card, content, study.store.digests)
    return folder


def _put_timesformer(file: Path, weights: authors.Weights) -> Path:
    content = serialised(weights)
    if file.exists() and file.read_bytes() != content:
        raise SettingsError(f"{TIMESFORMER} holds other weights. Move it away to import these.")
    replace_file(file, content)
    return file


def _surgformer(weights: authors.Weights, phases: int, fps: float) -> tuple[Architecture, authors.Weights]:
    if (outputs := len(weights["head.weight"])) != phases:
        raise SettingsError(f"The checkpoint has {outputs} phases, but [procedure] phases has {phases}.")
    return authors.surgformer(weights, fps)


def _tecno(
    weights: authors.Weights, phases: int, options: TeCNOOptions
) -> tuple[Architecture, authors.Weights]:
    outputs, first = len(weights["stage1.conv_out_classes.weight"]), options.first_output
    if outputs < phases + (first or 0) or (outputs > phases and first is None):
        advice = " If the others serve a second task, say where the phases start: --first-output 0."
        raise SettingsError(
            f"The checkpoint has {outputs} outputs, but [procedure] phases has {phases}."
            + advice * (outputs > phases)
        )
    return authors.tecno(weights, (first or 0, outputs - phases - (first or 0)), relu=options.relu)


def _frame_model(study: Study, folder: Path, file: Path | None, shape: Shape) -> str | None:
    """With any other ResNet-50's features the model would run, and be wrong."""
    if file is None and study.settings.features.folder:
        return None
    if file is None:
        raise SettingsError(
            "A temporal TeCNO understands only the features that it was trained on. Give their frame model's "
            "checkpoint with --frame-model, or the features themselves in [features] folder."
        )
    layout, weights = authors.read(file)
    if layout != "tecno-frames":
        raise SettingsError(f"{file.name} is not TeCNO's frame model: it has no fc_phase.")
    backbone = shelf.put_backbone(folder, authors.tecno_frames(weights))
    if (width := Backbone(folder / backbone).width) != shape.feature:
        raise ModelError(f"{file.name} gives {width} features, but the temporal model reads {shape.feature}.")
    return backbone
