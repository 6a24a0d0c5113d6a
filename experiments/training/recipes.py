"""Training recipes: `paper` has the published size and schedule, and `light` fits a laptop."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from surgtwin.experiments.training.schedule import Schedule, with_settings
from surgtwin.inputs import SettingsError
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.text import unknown
from surgtwin.models.architecture import (
    ASFormerArchitecture,
    ClipArchitecture,
    OwnArchitecture,
    SequenceArchitecture,
    TeCNOArchitecture,
    TwinArchitecture,
)
from surgtwin.stages.model_card import PROMPTER

_SIZES = ("width", "depth", "heads", "kca")

TIMESFORMER = "models/timesformer.safetensors"
"""Where `import-model` puts the weights that the paper recipes of the clip models start from."""


@dataclass(frozen=True)
class ClipRecipe:
    name: str
    architecture: ClipArchitecture
    schedule: Schedule
    pretrained: bool = False
    augments_pixels: bool = False
    """As Surgformer does. Otherwise a clip is only cropped."""


@dataclass(frozen=True)
class FineTuning:
    method: Literal["tecno", "lovit"]
    backbone: str
    schedule: Schedule


@dataclass(frozen=True)
class Splicing:
    snippet_s: float = 20
    blurs: bool = True
    """Whether two fillings of a phase are blended, and noise is added."""


@dataclass(frozen=True)
class SequenceRecipe:
    name: str
    architecture: SequenceArchitecture
    schedule: Schedule
    loss: Literal["tecno", "asformer"]
    fine_tuning: FineTuning | None = None
    splicing: Splicing | None = None
    """With this, it learns from operations spliced from the training videos, on standardised features."""


Recipe = ClipRecipe | SequenceRecipe

_CLIP_MODELS = {
    "dt-former": ClipArchitecture(("masks", "depth")),
    "dt-former-mask": ClipArchitecture(("masks",)),
    "dt-former-depth": ClipArchitecture(("depth",)),
    "surgformer": ClipArchitecture(("frames",)),
    "surgformer-kca": ClipArchitecture(("frames",), kca=True),
    "surgformer-dt": ClipArchitecture(("frames", "masks", "depth")),
}


def _light_clips(published: ClipArchitecture) -> ClipRecipe:
    schedule = Schedule(
        "adamw",
        30,
        1.5e-3,
        batch=8,
        chunk=8,
        final_rate=1e-5,
        warm_up=0.1,
        weight_decay=0.05,
        most_gradient_norm=1.0,
        most_per_epoch=2048,
    )
    return ClipRecipe("light", replace(published, width=64, depth=2, heads=4, side=64), schedule)


def _paper_clips(published: ClipArchitecture) -> ClipRecipe:
    epochs, batch = (50, 24) if published.reads == ("frames",) else (30, 8)
    schedule = Schedule(
        "adamw",
        epochs,
        5e-4 * batch / 64,
        batch,
        chunk=8,
        final_rate=1e-6 * batch / 64,
        warm_up=5 / epochs,
        weight_decay=0.05,
        layer_decay=0.75,
        mixed_precision=True,
    )
    return ClipRecipe("paper", published, schedule, pretrained=True, augments_pixels=True)


def _light_sequences(architecture: SequenceArchitecture, rate: float) -> SequenceRecipe:
    schedule = Schedule("adamw", 20, rate, final_rate=1e-5, warm_up=0.1, weight_decay=0.05)
    return SequenceRecipe("light", architecture, schedule, "asformer", splicing=Splicing())


def _twin(architecture: TwinArchitecture) -> SequenceRecipe:
    """The network disturbs the twin itself, in ways that keep it a twin."""
    return replace(_light_sequences(architecture, rate=6e-3), splicing=Splicing(60, blurs=False))


_RESNET = Schedule("adam", 15, 5e-4, batch=80, chunk=80, fewest_epochs=6, mixed_precision=True)
_VIT = Schedule("sgd", 50, 3e-4, batch=8, chunk=4, final_rate=0.0, warm_up=5 / 50, mixed_precision=True)

RECIPES: dict[str, dict[str, Recipe]] = {
    **{
        name: {"light": _light_clips(each), "paper": _paper_clips(each)}
        for name, each in _CLIP_MODELS.items()
    },
    "tecno": {
        "light": _light_sequences(TeCNOArchitecture(width=32, depth=11), rate=6e-3),
        "paper": SequenceRecipe(
            "paper",
            TeCNOArchitecture(),
            Schedule("adam", 16, 7e-5, fewest_epochs=12),
            "tecno",
            FineTuning("tecno", "timm/resnet50.a1_in1k", _RESNET),
        ),
    },
    "asformer": {
        "light": _light_sequences(ASFormerArchitecture(width=32, depth=11, decoders=1), rate=3e-3),
        "paper": SequenceRecipe(
            "paper",
            ASFormerArchitecture(),
            Schedule("adam", 13, 5e-4, halves_on_plateau=True, weight_decay=1e-5, shuffled=False),
            "asformer",
            FineTuning("lovit", "google/vit-base-patch16-224", _VIT),
        ),
    },
    "twin-tcn": {"light": _twin(TwinArchitecture())},
    "twin-tcn-features": {"light": _twin(TwinArchitecture(features=True))},
}


def recipe_for(model: str, name: str, settings: Settings) -> Recipe:
    """Return a model's recipe of that name, with what `[training]` and `[training.MODEL]` change of it."""
    check_tables(settings)
    recipe = _as_published(model, name, settings)
    is_of_clips = isinstance(recipe, ClipRecipe)
    given = settings.training.of(model, ("epochs", "backbone", "chunk", "seed", *_SIZES * is_of_clips))
    sizes = given.model_dump(include=set(_SIZES), exclude_none=True)
    try:
        changes: dict[str, Any] = {"architecture": replace(recipe.architecture, **sizes)}
    except ValueError as error:
        raise SettingsError(f"surgtwin.toml: [training] for {model}: {error}.") from None
    schedule = with_settings(recipe.schedule, given)
    if isinstance(recipe, SequenceRecipe):
        schedule = replace(schedule, chunk=1)  # Operations differ in length, so they go through one by one.
        if first := recipe.fine_tuning:
            pace = given.model_copy(update={"learning_rate": None, "batch_size": None})
            backbone = given.backbone or first.backbone
            changes["fine_tuning"] = FineTuning(first.method, backbone, with_settings(first.schedule, pace))
    return replace(recipe, schedule=schedule, **changes)


def unused_sizes(recipe: Recipe, settings: Settings) -> list[str]:
    """Return the sizes that stand directly under `[training]`, if the recipe does not take them.

    They are for the clip models. A depth that suits those would leave the others a memory of seconds.
    """
    given = [size for size in _SIZES if getattr(settings.training, size) is not None]
    return [] if isinstance(recipe, ClipRecipe) else given


def check_tables(settings: Settings) -> None:
    """Raise if a `[training.MODEL]` names no model, or a size that its model lacks."""
    for model, given in settings.training.by_model.items():
        try:
            has = {} if model == PROMPTER else vars(_as_published(model, "light", settings).architecture)
        except SettingsError as error:
            raise SettingsError(f"surgtwin.toml: [training.{model}]: {error}") from None
        if lacking := [size for size in _SIZES if size in given.model_fields_set and size not in has]:
            raise SettingsError(f"surgtwin.toml: [training.{model}]: this model has no {lacking[0]} to set.")


def _as_published(model: str, name: str, settings: Settings) -> Recipe:
    if model in settings.models:
        if model in RECIPES or name != "light":
            raise SettingsError(f"[models] {model} needs a name of its own, and has only the light recipe.")
        return _light_sequences(OwnArchitecture(model), rate=3e-3)
    if model not in RECIPES:
        raise SettingsError(unknown("model", model, [*RECIPES, *settings.models]))
    if name not in RECIPES[model]:
        raise SettingsError(f"{model} is from no paper, and has only the light recipe.")
    return RECIPES[model][name]
