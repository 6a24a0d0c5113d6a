"""CholecT45's action triplets: their classes, the concepts made from them, and their label files.

The classes are those of CAMMA, University of Strasbourg. The wording is ours.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import LEAST_FPS, MOST_FPS, MOST_HOURS, MOST_PICTURES
from surgtwin.inputs.text import Problems, first_problem, read_text, shown

# In the order of the classes' numbers. A tool's idle class comes after all of these.
_ACTIONS = {
    ("grasper", "dissect"): "plate gallbladder omentum",
    ("grasper", "grasp"): "artery duct pedicle plate gallbladder gut liver omentum peritoneum bag",
    ("grasper", "pack"): "gallbladder",
    ("grasper", "retract"): "duct pedicle plate gallbladder gut liver omentum peritoneum",
    ("bipolar", "coagulate"): "wall vessel artery duct pedicle plate gallbladder liver omentum peritoneum",
    ("bipolar", "dissect"): "adhesion artery duct plate gallbladder omentum",
    ("bipolar", "grasp"): "plate liver bag",
    ("bipolar", "retract"): "duct pedicle gallbladder liver omentum",
    ("hook", "coagulate"): "vessel artery duct pedicle plate gallbladder liver omentum",
    ("hook", "cut"): "vessel peritoneum",
    ("hook", "dissect"): "vessel artery duct plate gallbladder omentum peritoneum",
    ("hook", "retract"): "gallbladder liver",
    ("scissors", "coagulate"): "omentum",
    ("scissors", "cut"): "adhesion vessel artery duct plate liver omentum peritoneum",
    ("scissors", "dissect"): "plate gallbladder omentum",
    ("clipper", "clip"): "vessel artery duct pedicle plate",
    ("irrigator", "aspirate"): "fluid",
    ("irrigator", "dissect"): "duct pedicle plate gallbladder omentum",
    ("irrigator", "irrigate"): "wall pedicle liver",
    ("irrigator", "retract"): "gallbladder liver omentum",
}
_IN_FULL = {name: f"cystic {name}" for name in ("artery", "duct", "pedicle", "plate")} | {
    "bag": "specimen bag",
    "vessel": "blood vessel",
    "wall": "abdominal wall cavity",
}
_NEAREST_S = 0.5


class Triplet(NamedTuple):
    """Holds one action: an instrument, a verb and a target. An idle instrument has only the first."""

    instrument: str
    verb: str = ""
    target: str = ""

    @property
    def words(self) -> tuple[str, ...]:
        """Return the triplet's word concepts, such as `hook`, `dissecting` and `gallbladder`."""
        if not self.verb:
            return self.instrument, "idling"
        stem = {"clip": "clipp", "cut": "cutt"}.get(self.verb, self.verb.removesuffix("e"))
        return self.instrument, f"{stem}ing", self.target

    @property
    def sentence(self) -> str:
        """Return the triplet's sentence concept, such as "I use the hook to dissect the gallbladder"."""
        if not self.verb:
            return f"I move the {self.instrument} without acting on anything."
        return f"I use the {self.instrument} to {self.verb} the {self.target}."


TRIPLETS = (
    *(
        Triplet(*action, _IN_FULL.get(each, each))
        for action, targets in _ACTIONS.items()
        for each in targets.split()
    ),
    *(Triplet(instrument) for instrument in dict.fromkeys(instrument for instrument, _ in _ACTIONS)),
)
WORDS = tuple(dict.fromkeys(word for triplet in TRIPLETS for word in triplet.words))
SENTENCES = tuple(triplet.sentence for triplet in TRIPLETS)


class CholecT50File(BaseModel):
    """Holds one video's labels as CholecT50's JSON has them."""

    fps: float = Field(1, ge=LEAST_FPS, le=MOST_FPS)
    categories: dict[str, dict[int, str]] = {}
    annotations: dict[Annotated[int, Field(ge=0, le=MOST_PICTURES)], list[list[float]]]
    """By frame, a row for each instrument: its triplet's number or −1, thirteen others, and the phase's."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a CholecT50 label file, and raise unless each row has 15 numbers, a triplet's first."""
        try:
            file = cls.model_validate_json(read_text(path))
        except ValidationError as error:
            raise InputError(
                f"{shown(path)} is not a CholecT50 label file: {first_problem(error)}."
            ) from None
        for frame, rows in file.annotations.items():
            if not all(len(row) == 15 and row[0] in range(-1, len(TRIPLETS)) for row in rows):
                raise InputError(f"{shown(path)}: frame {frame} needs rows of 15 numbers, a triplet's first.")
        return file


@dataclass(frozen=True)
class TripletLabels:
    """Holds which triplets are active at each labelled time."""

    time_s: np.ndarray
    active: np.ndarray
    """(rows, 100) bool."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read CholecT50's JSON, or CholecT45's rows of the second and a 0 or 1 for each triplet."""
        if path.suffix.casefold() == ".json":
            file = CholecT50File.read(path)
            rows = {
                frame / file.fps: np.isin(range(len(TRIPLETS)), [row[0] for row in each])
                for frame, each in file.annotations.items()
            }
        else:
            rows = _rows(path)
        if not rows:
            raise InputError(f"{shown(path)} has no rows.")
        return cls(np.array(sorted(rows), float), np.array([rows[time_s] for time_s in sorted(rows)]))

    def at(self, time_s: np.ndarray) -> dict[str, np.ndarray]:
        """Return whether each word and sentence holds at these times.

        Each has a (times,) array: 1 where it holds, 0 where not, and NaN with no row within half a second.
        """
        nearest = np.searchsorted((self.time_s[1:] + self.time_s[:-1]) / 2, time_s)
        known = np.where(np.abs(self.time_s[nearest] - time_s) <= _NEAREST_S, 1, np.nan)
        active = self.active[nearest]
        members = {
            text: [text in (*each.words, each.sentence) for each in TRIPLETS] for text in WORDS + SENTENCES
        }
        return {text: known * (active @ np.array(among)) for text, among in members.items()}


def _rows(path: Path) -> dict[float, np.ndarray]:
    problems, rows = Problems(path), {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if cells := re.findall(r'[^\s,;"]+', line):
            try:
                second, *flags = map(float, cells)
                is_second = second.is_integer() and 0 <= second <= MOST_HOURS * 3600
                if not is_second or len(flags) != len(TRIPLETS) or not set(flags) <= {0, 1}:
                    raise ValueError
                rows[second] = np.array(flags, bool)
            except ValueError:
                problems.add(
                    number, f"a row is the second, then 0 or 1 for each of {len(TRIPLETS)} triplets."
                )
    problems.raise_if_any()
    return rows
