"""Lists of concepts: a text file with one on each line, or a JSON array of strings."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.triplets import SENTENCES, WORDS
from surgtwin.inputs.limits import MOST_CONCEPTS
from surgtwin.inputs.phase_texts import spoken
from surgtwin.inputs.study import Study
from surgtwin.inputs.text import plain, read_text, shown

SETS = ("words", "sentences", "lexicon")
_LEXICON = Path(__file__).with_name("cholecystectomy.txt")


def study_concepts(study: Study) -> tuple[str, ...]:
    """Another procedure is never explained in a cholecystectomy's terms unless the settings ask for that."""
    settings, procedure = study.settings.concepts, study.settings.procedure
    if settings.file:
        return read_concepts(study.root / settings.file)
    is_cholecystectomy = any("gallbladder" in plain(phase) for phase in procedure.phases)
    if settings.set == "instances" or (settings.set == "auto" and not is_cholecystectomy):
        return (*map(spoken, procedure.instances), "no instrument")
    return concept_set(settings.set)


def concept_set(name: str) -> tuple[str, ...]:
    return {"words": WORDS, "sentences": SENTENCES}.get(name) or read_concepts(_LEXICON)


def read_concepts(path: Path) -> tuple[str, ...]:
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
