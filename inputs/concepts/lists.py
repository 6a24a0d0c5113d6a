"""Lists of concepts: a text file with one on each line, or a JSON array of strings."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.triplets import SENTENCES, WORDS
from surgtwin.inputs.limits import MOST_CONCEPTS
from surgtwin.inputs.text import read_text, shown

SETS = ("words", "sentences", "lexicon")
_LEXICON = Path(__file__).with_name("cholecystectomy.txt")


def concept_set(name: str) -> tuple[str, ...]:
    """Return the concepts of one of the built-in `SETS`."""
    return {"words": WORDS, "sentences": SENTENCES}.get(name) or read_concepts(_LEXICON)


def read_concepts(path: Path) -> tuple[str, ...]:
    """Read a file's concepts in order, without repeats, blank lines or comments."""
    text = read_text(path)
    if len(text) > 1000 * MOST_CONCEPTS:
        raise InputError(
            f"{shown(path)} is too long for a list within the limit of {MOST_CONCEPTS:,} concepts."
        )
    if path.suffix.casefold() == ".json":
        try:
            entries = TypeAdapter(list[str]).validate_json(text)
        except ValidationError as error:
            raise InputError(
                f"{shown(path)} must be an array of strings: {error.errors()[0]['msg']}."
            ) from None
    else:
        entries = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    concepts = tuple(dict.fromkeys(" ".join(entry.split()) for entry in entries if entry.strip()))
    if len(concepts) < 2:
        raise InputError(f"{shown(path)} must list at least two concepts to choose between.")
    if len(concepts) > MOST_CONCEPTS:
        raise InputError(f"{shown(path)} lists more concepts than the limit of {MOST_CONCEPTS:,}.")
    return concepts
