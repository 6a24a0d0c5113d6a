"""All that a trained model has learnt from, with the licences as far as they are known."""

from collections.abc import Iterator

from surgtwin.inputs import licences
from surgtwin.inputs.card_fields import Source
from surgtwin.inputs.cards import ModelCard, PhaseCard, PrompterCard
from surgtwin.training.leaks import number_of


def sources_of(card: ModelCard) -> tuple[Source, ...]:
    """Return the sources that a card records, and those that its names and its history tell."""
    found, names = list(card.sources), [*card.train, *card.val]
    if isinstance(card, PhaseCard):
        names += card.example_operations
        found += _first_weights(card)
    found += [licences.OWN_VIDEOS if number_of(name) is None else licences.CHOLEC80 for name in names]
    if not found or (isinstance(card, PrompterCard) and card.example_files and not card.sources):
        found.append(licences.UNRECORDED)
    return tuple(dict.fromkeys(found))


def _first_weights(card: PhaseCard) -> Iterator[Source]:
    if card.imported or (card.training and card.training.recipe.get("starts_from")):
        yield licences.OTHER_WEIGHTS
    if card.fine_tuning and (backbone := card.fine_tuning.recipe.get("backbone")):
        licence = licences.licence_of_model(backbone)  # Any other name may be that of a folder.
        yield licences.OTHER_WEIGHTS if licence == licences.UNKNOWN else Source(backbone, licence)
