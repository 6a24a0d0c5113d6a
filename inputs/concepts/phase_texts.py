"""A word and a sentence for each phase, against which SurgX's two metrics compare concepts."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.text import plain, read_text, shown

_CHOLECYSTECTOMY = (
    "The ports are placed, and a grasper lifts the gallbladder into view.",
    "The hook dissects the hepatocystic triangle to free the cystic duct and the cystic artery.",
    "The clipper places clips on the cystic duct and artery, and scissors cut between them.",
    "The hook dissects the gallbladder off the liver bed.",
    "A grasper packs the freed gallbladder into the specimen bag.",
    "The irrigator rinses and aspirates, and the bipolar coagulates the bleeding liver bed.",
    "The specimen bag with the gallbladder is pulled out through a port.",
)
_TITLES = {"clippingcutting": "Clipping and cutting", "cleaningcoagulation": "Cleaning and coagulation"}


class PhaseText(BaseModel):
    """Describes one phase as a word and as a sentence."""

    word: str
    sentence: str


def phase_texts(phases: Sequence[str], file: Path | None) -> list[PhaseText]:
    """Return a word and a sentence for each phase, from `file` or else built in.

    A `file` lists them in the phases' order, as SurgVLP's prompts do.
    """
    if file:
        try:
            texts = TypeAdapter(list[PhaseText]).validate_json(read_text(file))
        except ValidationError:
            texts = []
        if len(texts) != len(phases):
            raise InputError(
                f'{shown(file)} must list {{"word": …, "sentence": …}} for each of {len(phases)} phases.'
            )
        return texts
    known = dict(zip(map(plain, Procedure().phases), _CHOLECYSTECTOMY, strict=True))
    return [
        PhaseText(
            word=spoken(phase), sentence=known.get(plain(phase), f"The operation is at {spoken(phase)}.")
        )
        for phase in phases
    ]


def spoken(name: str) -> str:
    """Return a name such as `ClippingCutting` or `specimen_bag` as it is written in a sentence."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def phase_title(phase: str) -> str:
    """Return a phase's name as pages and sentences give it, such as Clipping and cutting."""
    words = (
        phase
        if " " in phase
        else re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda start: f" {start[0].lower()}", phase)
    )
    return _TITLES.get(plain(phase)) or (words[:1].upper() + words[1:]).replace("_", " ")
