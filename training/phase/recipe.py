"""What every training recipe has: an architecture, a schedule, and the task that joins them."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from surgtwin.inputs.settings import ModelRecipeSettings
from surgtwin.models.phase.network import Architecture, PhaseNetwork
from surgtwin.training.phase.videos import TrainingVideos
from surgtwin.training.schedule import TrainingSchedule, with_settings
from surgtwin.training.task import TrainingTask

SIZES = ("width", "depth", "heads", "kca")
"""The settings that change an architecture."""


@dataclass(frozen=True)
class FineTuning:
    """Says how a backbone learns the phases before a sequence model learns from its features."""

    method: Literal["tecno", "lovit"]
    backbone: str
    schedule: TrainingSchedule


@dataclass(frozen=True)
class TrainingRecipe(ABC):
    """Says which network is trained, and how."""

    shared_sizes: ClassVar[tuple[str, ...]] = ()
    """Those of `SIZES` that it takes from `[training]` itself, and not only from its own table."""

    name: str
    architecture: Architecture
    schedule: TrainingSchedule
    fine_tuning: FineTuning | None = None
    calibration_folds: int = field(default=3, kw_only=True)
    """Without validation videos, so many more models calibrate it. Each trains for half the epochs."""

    @abstractmethod
    def task(self, network: PhaseNetwork, videos: TrainingVideos) -> TrainingTask:
        """Return the examples and the loss with which the network learns."""

    def initialise(self, network: PhaseNetwork, study: Path) -> Path | None:
        """Give the network its first weights, and return the file that they came from, if any."""
        network.start_from_scratch()
        return None

    def with_settings(self, given: ModelRecipeSettings) -> Self:
        """Return the recipe with what a study's settings change of it."""
        sizes, first = given.model_dump(include=set(SIZES), exclude_none=True), self.fine_tuning
        shared_settings = given.model_copy(update={"learning_rate": None, "batch_size": None})
        return replace(
            self,
            architecture=replace(self.architecture, **sizes),
            schedule=with_settings(self.schedule, given),
            calibration_folds=self.calibration_folds
            if given.calibration_folds is None
            else given.calibration_folds,
            fine_tuning=first
            and FineTuning(
                first.method, given.backbone or first.backbone, with_settings(first.schedule, shared_settings)
            ),
        )

    def record(self) -> dict[str, Any]:
        """Return what a card stores of it, beside its schedules."""
        apart = ("schedule", "fine_tuning", "calibration_folds")
        own = {name: value for name, value in asdict(self).items() if name not in apart}
        return own | {"architecture": self.architecture.record()}
