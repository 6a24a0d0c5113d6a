"""Training recipes: `paper` has the published size and schedule, and `light` fits a laptop."""

from dataclasses import dataclass, replace

from surgtwin.inputs import SettingsError
from surgtwin.inputs.settings import Training
from surgtwin.models.architecture import Architecture


@dataclass(frozen=True)
class TrainingRecipe:
    name: str
    architecture: Architecture
    epochs: int
    warm_up: float
    """The share of all steps over which the rate rises from zero."""
    peak_rate: float
    final_rate: float
    layer_decay: float
    clips_per_epoch: int | None
    """None for every frame."""
    batch: int = 8
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    seed: int = 0

    def adjusted(self, settings: Training) -> "TrainingRecipe":
        sizes = settings.model_dump(include={"width", "depth", "heads"}, exclude_none=True)
        try:
            architecture = replace(self.architecture, **sizes)
        except ValueError as error:
            raise SettingsError(f"surgtwin.toml: [training] {error}.") from None
        return replace(
            self, architecture=architecture, epochs=settings.epochs or self.epochs, seed=settings.seed
        )


RECIPES = {
    "light": TrainingRecipe(
        "light",
        Architecture(width=64, depth=2, heads=4, side=64),
        epochs=30,
        warm_up=0.1,
        peak_rate=1e-3,
        final_rate=1e-5,
        layer_decay=1.0,
        clips_per_epoch=2048,
    ),
    # The published rates are for a batch of 64 and scale with it.
    "paper": TrainingRecipe(
        "paper",
        Architecture(),
        epochs=30,
        warm_up=5 / 30,
        peak_rate=5e-4 * 8 / 64,
        final_rate=1e-6 * 8 / 64,
        layer_decay=0.75,
        clips_per_epoch=None,
    ),
}
