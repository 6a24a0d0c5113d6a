"""The model that an adaptation starts from. It is kept, so that adaptations do not pile up on each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import UNADAPTED, ModelCard, NewerCard
from surgtwin.inputs.study import StudyFolder
from surgtwin.training import registry
from surgtwin.training.leaks import without_names
from surgtwin.training.sources import sources_of

Card = TypeVar("Card", bound=ModelCard)

AFRESH = "To start again without it, train with --from-scratch."


def check_none_forgotten(study: StudyFolder, card: ModelCard, name: str) -> None:
    """Raise if a model has learnt from a video that has left the study.

    Only the user may choose to keep that.
    """
    if gone := [video for video in (*card.train, *card.val) if video not in study]:
        raise SettingsError(
            f"models/{name} has learnt from {gone[0]}, which is no longer in the study. Adapting it would "
            "keep "
            "what it learnt. Give `surgtwin train` either --from-scratch or --adapt."
        )


@dataclass(frozen=True)
class Unadapted(Generic[Card]):
    """Holds the folder and the card of the model whose weights an adaptation starts from."""

    folder: Path
    card: Card

    @classmethod
    def find(cls, study: StudyFolder, kind: type[Card], names: list[str], adapt: bool | None) -> Self | None:
        """Return where the training of `names[0]` starts, or None if it starts from scratch.

        Unless `adapt` says which, the model's card does. If it is asked for and there is no such model yet,
        the next of the `names` is adapted.
        """
        wanted = names if adapt else names[:1] if adapt is None else []
        folder = next((each for each in map(study.model_folder, wanted) if (each / kind.file).exists()), None)
        if not folder:
            if adapt:
                raise SettingsError(f"There is no models/{names[0]} to adapt. Train it without --adapt.")
            return None
        try:
            card = kind.read(folder)
        except InputError as error:
            if adapt or isinstance(error, NewerCard):
                raise
            return None  # Training again is the remedy for a damaged card.
        if not (adapt or card.is_adaptable_by_default):
            return None
        start = folder.with_name(folder.name + UNADAPTED) if card.adapted_from else folder
        if not (start / kind.file).exists() or kind.read(start).weights != (
            card.adapted_from or card.weights
        ):
            raise InputError(
                f"models/{start.name} does not hold the model that models/{folder.name} was adapted from. "
                f"Restore it from a copy. {AFRESH}"
            )
        base = kind.read_whole(start, study.store.digests)
        if adapt is None:
            check_none_forgotten(study, base, start.name)
        return cls(start, base)

    @property
    def weights(self) -> Path:
        """Return the file of its weights."""
        return self.folder / self.card.weights

    def keep_beside(self, adapted: Path) -> None:
        """Copy it to where later adaptations of the model in the folder `adapted` will look for it."""
        if (kept := adapted.with_name(adapted.name + UNADAPTED)) != self.folder:
            registry.copy_model(self.folder, self.card, kept)
        registry.copy_subfolders(kept, self.card, adapted)

    def handed_down(self, own: ModelCard) -> dict[str, Any]:
        """Return the fields of an adapted model's card that must also cover what this one learnt from."""
        old, now = self.card, own.train | own.val
        # Another recording may have taken a name since.
        displaced = {
            part: {name: each for name, each in getattr(old, part).items() if now.get(name, each) != each}
            for part in ("train", "val")
        }
        return {
            "unnamed": without_names(old.model_copy(update=displaced | {"example_operations": ()})),
            "sources": tuple(dict.fromkeys(sources_of(old) + own.sources)),
            "adapted_from": old.weights,
            "bundle": old.bundle,
            "train": old.train | own.train,
            "val": old.val | own.val,
            "lengths_s": old.lengths_s | own.lengths_s,
            "example_operations": tuple(dict.fromkeys(old.example_operations + own.example_operations)),
        }
