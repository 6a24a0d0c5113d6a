"""Training recipes: `paper` has the published size and schedule, and `light` fits a laptop."""

from dataclasses import replace

from surgtwin.inputs import SettingsError
from surgtwin.inputs.cards import OFFLINE, PROMPTER, PhaseCard
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import unknown
from surgtwin.models.phase.asformer import ASFormerArchitecture
from surgtwin.models.phase.dt_former import DTFormerArchitecture
from surgtwin.models.phase.network import SequenceArchitecture
from surgtwin.models.phase.registry import architecture_of
from surgtwin.models.phase.tecno import TeCNOArchitecture
from surgtwin.models.phase.twin_tcn import DETAILS, TwinArchitecture
from surgtwin.models.phase.user_module import UserArchitecture
from surgtwin.training.phase.adaptation import gentler
from surgtwin.training.phase.clip_task import ClipRecipe
from surgtwin.training.phase.recipe import SIZES, FineTuning, TrainingRecipe
from surgtwin.training.phase.sequence_task import SequenceRecipe
from surgtwin.training.phase.splicing import Splicing
from surgtwin.training.schedule import TrainingSchedule

_CLIP_MODELS = {
    "dt-former": DTFormerArchitecture(("masks", "depth")),
    "dt-former-mask": DTFormerArchitecture(("masks",)),
    "dt-former-depth": DTFormerArchitecture(("depth",)),
    "surgformer": DTFormerArchitecture(("frames",)),
    "surgformer-kca": DTFormerArchitecture(("frames",), kca=True),
    "surgformer-dt": DTFormerArchitecture(("frames", "masks", "depth")),
}


def _light_clips(published: DTFormerArchitecture) -> ClipRecipe:
    schedule = TrainingSchedule(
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
    small = replace(
        published, width=64, depth=2, heads=4, side=64, restores_colours="frames" in published.reads
    )
    return ClipRecipe("light", small, schedule)


def _paper_clips(published: DTFormerArchitecture) -> ClipRecipe:
    epochs, batch = (50, 24) if published.reads == ("frames",) else (30, 8)
    schedule = TrainingSchedule(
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
    return ClipRecipe(
        "paper", published, schedule, pretrained=True, augments_pixels=True, calibration_folds=0
    )


def _light_sequences(architecture: SequenceArchitecture, learning_rate: float) -> SequenceRecipe:
    schedule = TrainingSchedule("adamw", 20, learning_rate, final_rate=1e-5, warm_up=0.1, weight_decay=0.05)
    return SequenceRecipe("light", architecture, schedule, splicing=Splicing())


def _twin(architecture: TwinArchitecture) -> SequenceRecipe:
    """Return the recipe of a `twin-tcn`. It adds no noise: the network augments the twin itself."""
    light = _light_sequences(architecture, learning_rate=6e-3)
    return replace(
        light, schedule=replace(light.schedule, most_gradient_norm=1.0), splicing=Splicing(60, blurs=False)
    )


_RESNET = TrainingSchedule("adam", 15, 5e-4, batch=80, chunk=80, fewest_epochs=6, mixed_precision=True)
_VIT = TrainingSchedule(
    "sgd", 50, 3e-4, batch=8, chunk=4, final_rate=0.0, warm_up=5 / 50, mixed_precision=True
)

RECIPES: dict[str, dict[str, TrainingRecipe]] = {
    **{
        name: {"light": _light_clips(each), "paper": _paper_clips(each)}
        for name, each in _CLIP_MODELS.items()
    },
    "tecno": {
        "light": _light_sequences(TeCNOArchitecture(width=32, depth=11), learning_rate=6e-3),
        "paper": SequenceRecipe(
            "paper",
            TeCNOArchitecture(),
            TrainingSchedule("adam", 16, 7e-5, fewest_epochs=12),
            FineTuning("tecno", "timm/resnet50.a1_in1k", _RESNET),
            loss="tecno",
            calibration_folds=0,
        ),
    },
    "asformer": {
        "light": _light_sequences(ASFormerArchitecture(width=32, depth=11, decoders=1), learning_rate=3e-3),
        "paper": SequenceRecipe(
            "paper",
            ASFormerArchitecture(),
            TrainingSchedule("adam", 13, 5e-4, halves_on_plateau=True, weight_decay=1e-5, shuffled=False),
            FineTuning("lovit", "google/vit-base-patch16-224", _VIT),
            calibration_folds=0,
        ),
    },
    "twin-tcn": {"light": _twin(TwinArchitecture())},
    "twin-tcn-features": {"light": _twin(TwinArchitecture(features=True))},
    "twin-tcn-presence": {"light": _twin(TwinArchitecture(details=()))},
    **{f"twin-tcn-{each}": {"light": _twin(TwinArchitecture(details=(each,)))} for each in DETAILS},
}
RECIPES |= {
    model + OFFLINE: {
        name: replace(each, architecture=replace(each.architecture, offline=True))
        for name, each in recipes.items()
        if isinstance(each, SequenceRecipe)
    }
    for model, recipes in RECIPES.items()
    if model not in _CLIP_MODELS
}


def recipe_for(model: str, name: str, study: StudyFolder) -> TrainingRecipe:
    """Return a model's recipe of that name, with what `[training]` and `[training.MODEL]` change of it."""
    return _with_settings(_as_published(model, name, study), model, study)


def recipe_to_adapt(card: PhaseCard, study: StudyFolder) -> TrainingRecipe:
    """Return the recipe that adapts a trained model. Its network stays as it is, and so does any backbone."""
    model = kind_of(card)
    is_light = card.training and card.training.recipe.get("name") == "light"
    recipe = _as_published(
        model, "light" if is_light or "paper" not in RECIPES.get(model, ()) else "paper", study
    )
    recipe = _with_settings(
        replace(recipe, schedule=gentler(recipe.schedule), fine_tuning=None), model, study
    )
    code = study.user_module(card.user_module) if card.user_module else None
    return replace(recipe, architecture=architecture_of(card.architecture, code))


def kind_of(card: PhaseCard) -> str:
    """Return the name under which a model is trained, whatever its folder is called."""

    def likeness(model: str) -> list[bool]:
        own = RECIPES[model]["light"].architecture.record()
        is_same = [own.get(key) == card.architecture.get(key) for key in ("reads", "kca", "features")]
        # Label files alone leave a whole `twin-tcn` with no details.
        details = (
            list(DETAILS) if card.architecture.get("presence_branch") else card.architecture.get("details")
        )
        return [
            own["network"] == card.architecture.get("network"),
            bool(own.get("offline")) == card.is_offline,
            *is_same,
            own.get("details") == details,
        ]

    return card.user_module or max(RECIPES, key=likeness)


def _with_settings(recipe: TrainingRecipe, model: str, study: StudyFolder) -> TrainingRecipe:
    check_tables(study)
    shared = ("epochs", "backbone", "chunk", "calibration_folds", "seed", *recipe.shared_sizes)
    given = study.settings.training.of(model, shared)
    try:
        return recipe.with_settings(given)
    except ValueError as error:
        raise SettingsError(f"surgtwin.toml: [training] for {model}: {error}.") from None


def unused_sizes(recipe: TrainingRecipe, settings: Settings) -> list[str]:
    """Return the sizes that stand directly under `[training]`, and that the recipe does not take.

    They are for the clip models. A depth that suits those would leave the others a memory of seconds.
    """
    given = (size for size in SIZES if getattr(settings.training, size) is not None)
    return [size for size in given if size not in recipe.shared_sizes]


def check_tables(study: StudyFolder) -> None:
    """Raise if a `[training.MODEL]` names no model, or a size that its model lacks."""
    for model, given in study.settings.training.by_model.items():
        try:
            has = {} if model == PROMPTER else vars(_as_published(model, "light", study).architecture)
        except SettingsError as error:
            raise SettingsError(f"surgtwin.toml: [training.{model}]: {error}") from None
        if lacking := [size for size in SIZES if size in given.model_fields_set and size not in has]:
            raise SettingsError(f"surgtwin.toml: [training.{model}]: this model has no {lacking[0]} to set.")


def _as_published(model: str, name: str, study: StudyFolder) -> TrainingRecipe:
    if model in (own := study.settings.models):
        if model in RECIPES or name != "light":
            raise SettingsError(f"[models] {model} needs a name of its own, and has only the light recipe.")
        return _light_sequences(UserArchitecture(model, study.user_module(model)), learning_rate=3e-3)
    if model not in RECIPES:
        raise SettingsError(unknown("model", model, [*RECIPES, *own, PROMPTER]))
    if name not in RECIPES[model]:
        raise SettingsError(f"{model} is from no paper, and has only the light recipe.")
    return RECIPES[model][name]
