"""`surgtwin pack`: a study's trained models, with all that another site needs to use them and no more."""

import math
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from surgtwin.evaluation import comparison
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.exchange.bundle import (
    README,
    SETTINGS,
    Bundle,
    BundleScores,
    HubPin,
    Licensed,
    Line,
    Manifest,
    Pretrained,
    Section,
    is_bundle,
)
from surgtwin.exchange.bundle_models import travelling_phase_model, travelling_prompter
from surgtwin.exchange.bundle_text import description, stand_in_notice
from surgtwin.exchange.unpack import unpack_afresh
from surgtwin.flows.launch import keeping_workers, run
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError, licences
from surgtwin.inputs.cards import FPS, PROMPTER, ModelCard, trained_models
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import check_readable, why_out_of_date
from surgtwin.stages.base.probe import ProbeChoice
from surgtwin.stages.base.registry import STAGES, with_sources
from surgtwin.stages.base.weights import pin_of
from surgtwin.stages.concepts import concepts_of_twin
from surgtwin.stages.sightings import Sightings
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import replace_file
from surgtwin.storage_schema.outputs import SIGNATURE
from surgtwin.training.phase.recipes import kind_of
from surgtwin.training.split import read_labels

_SPARSE = 1.25
"""Frames that lie this much further apart than `[frames] fps` says came from sparse pictures."""


@keeping_workers()
def pack(study: StudyFolder, file: Path, model: str | None, licence: str | None) -> None:
    """Write a phase model and the prompter to a bundle's file, first scoring the model if it can be.

    `licence` is that of all they have learnt from that is no known public dataset.
    """
    if file.exists() and not is_bundle(file):
        raise SettingsError(f"{file} exists, and is no bundle. It was left alone; give another name.")
    licence = None if licence is None else _one_line(licence)
    (name,) = trained_models(study, [model or study.settings.phase.model])
    context = Context(study.with_experiment(Experiment.of(name)), download=True)
    _check_can_travel(context, name)
    _find_concepts(context)
    settings, pretrained = _settings(context), _pretrained(context)
    models = _models(context, licence, settings, pretrained)
    files = {
        f"models/{folder}/{path}": content
        for folder, (card, parts) in models.items()
        for path, content in (parts | {card.file: card.model_dump_json(indent=1).encode()}).items()
    }
    manifest = Manifest(
        written_by=SIGNATURE["written_by"],
        model=kind_of(context.card),
        settings=settings,
        pretrained=pretrained,
        learnt_from={
            folder: tuple(Licensed(**asdict(each)) for each in card.sources)
            for folder, (card, _) in models.items()
        },
        scores=_scores(study, name),
        calibrated_on=context.card.calibration.videos if context.card.calibration else 0,
    )
    if licence and all(each.licence != licence for own in manifest.learnt_from.values() for each in own):
        console.print("--licence is not used: all that the models learnt from has a licence already.")
    bundle = Bundle(manifest, files | {README: description(Bundle(manifest, files)).encode()})
    with tempfile.TemporaryDirectory() as folder:  # What the other site would refuse must not leave.
        unpack_afresh(bundle, "", Path(folder))
    replace_file(file, bundle.zipped())
    console.print(f"{description(bundle)}\nIts SHA-256 is {sha256(file)}.")


def _one_line(licence: str) -> str:
    try:
        return TypeAdapter(Line).validate_python(" ".join(licence.split()).removesuffix("."))
    except ValidationError:
        raise SettingsError('--licence takes up to 500 characters of text, such as "CC BY 4.0".') from None


def _check_can_travel(context: Context, name: str) -> None:
    """Raise if a model needs what a bundle cannot hold, or does not work in its own study."""
    card = context.card
    if card.user_module:
        raise InputError(
            f"models/{name} is a module of your own, and a bundle holds no code. Pack another --model."
        )
    if own := [stage for stage in card.reads if stage not in STAGES]:
        raise InputError(f"models/{name} reads your own stage {own[0]}, and a bundle holds no code.")
    if "[features] folder" in card.inputs:
        raise InputError(f"models/{name} reads your own features, which another site could not compute.")
    if not card.knows(context.settings.procedure.phases):
        raise InputError(f"models/{name} was trained with other [procedure] phases.")
    check_readable(context, card, name)
    cards: dict[str, ModelCard] = {name: card}
    if context.has_prompter:
        Sightings.configure(context, "")
        cards[PROMPTER] = context.prompter
    for folder, each in cards.items():
        if reasons := why_out_of_date(context, each):
            console.print(f"models/{folder} is stale, and is packed as it is. {' '.join(reasons)}")


def _find_concepts(context: Context) -> None:
    """Have a run study the model's neurons, if none has and the study has the twins for it."""
    try:
        if KnownNeurons.read(context.model_folder, context.card.weights):
            return
        if ProbeChoice.of(context).is_the_models:
            run(context.study, ["concepts"])
    except Waiting:  # The bundle's description says that it has no concepts.
        return


def _settings(context: Context) -> dict[str, dict[str, Any]]:
    """Return the settings under which the models' inputs mean what they meant in training."""
    needed = {"procedure", "frames", *_sections(context), *{"features"}.intersection(context.card.reads)}
    wanted = {section: set(keys) for section, keys in SETTINGS.items() if section in needed}
    settings = context.settings.model_dump(mode="json", include=wanted, exclude_none=True)
    if settings["frames"]["fps"] * (step_s := context.card.shape.step_s) >= _SPARSE:
        settings["frames"]["fps"] = round(1 / step_s, 6)
    return settings


def _sections(context: Context) -> list[Section]:
    """Return the sections of the settings that name pretrained weights which the models need."""
    needed = {*with_sources(context, context.card.reads), *[PROMPTER, "masks"] * context.has_prompter}
    if context.card.backbone:
        needed.discard("features")
    return [section for section in get_args(Section) if section in needed]


def _pretrained(context: Context) -> dict[Section, Pretrained]:
    found = {}
    for section in _sections(context):
        weights, hub = context.weights(getattr(context.settings, section)), None
        if weights.revision:
            files = pin_of(weights.name, context.study.root, context.store).get("files", ())
            hub = HubPin(name=weights.name, revision=weights.revision, files=files)
        licence = licences.licence_of_model(hub.name) if hub else licences.UNKNOWN
        found[section] = Pretrained(
            digest=weights.digest, hub=hub, is_stand_in=bool(weights.stand_in), licence=licence
        )
    return found


def _models(
    context: Context,
    licence: str | None,
    settings: dict[str, dict[str, Any]],
    pretrained: dict[Section, Pretrained],
) -> dict[str, tuple[ModelCard, dict[str, bytes]]]:
    """Return each model's card and other files, by its folder in the bundle. That is named for its kind."""
    models: dict[str, tuple[ModelCard, dict[str, bytes]]] = {}
    concepts = list(map(str, concepts_of_twin(context)))
    card, files = travelling_phase_model(context.model_folder, context.card, licence, concepts)
    stand_ins = " ".join(stand_in_notice(section) for section, each in pretrained.items() if each.is_stand_in)
    changes: dict[str, Any] = {
        "inputs": card.inputs | {FPS: settings["frames"]["fps"]},
        "stand_in": card.stand_in and (stand_ins or "It was trained with one."),
        "prompter": card.prompter and "another",
    }
    if context.has_prompter:
        models[PROMPTER] = travelling_prompter(
            context.study.model_folder(PROMPTER), context.prompter, licence
        )
        if card.prompter == context.prompter.weights:
            changes["prompter"] = models[PROMPTER][0].weights
    return {kind_of(card): (card.model_copy(update=changes), files)} | models


def _scores(study: StudyFolder, model: str) -> BundleScores | None:
    """Score the model on the test videos, or else on the validation videos."""
    split, context = study.settings.split, Context(study)
    part: comparison.Part = "test" if split.test or not split.val else "val"
    try:
        tables = comparison.evaluate(study, [model], part, Protocol())
    except InputError as error:
        console.print(f"The bundle has no scores. {error}")
        return None
    figures = tables.figures.select_dtypes("number").iloc[0].to_dict()
    videos = comparison.videos_of(context, part)
    return BundleScores(
        figures={str(name): round(value, 3) for name, value in figures.items() if math.isfinite(value)},
        protocol=str(Protocol()),
        part=part,
        videos=len(videos),
        prompted=sum(context.prompts(video).by_user for video in videos),
        from_predictions=sum(any(each.origin) for each in read_labels(context, videos).values()),
    )
