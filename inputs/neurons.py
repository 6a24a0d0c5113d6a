"""`models/MODEL/neurons.json`: which concepts of the twin a model's neurons follow.

It travels with the model.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.text import first_problem, read_text, shown
from surgtwin.storage_schema.durable import replace_file

FILE = "neurons.json"
INHERITED = "neurons-inherited.json"
"""An adapted model's: what was known of those neurons that the adaptation has left as they were."""
FILES = (FILE, INHERITED)


class KnownNeurons(BaseModel):
    """Holds the associations that were kept. It says nothing of any video."""

    model_config = ConfigDict(frozen=True)

    weights: str
    """The model's, as its card names them."""
    source: str
    """The key of the result that it was copied from, or `training`."""
    neurons: tuple[dict[str, Annotated[float, Field(gt=0, le=1e6)]], ...]
    """Each neuron's concepts, with their effect on other videos."""

    @classmethod
    def of(
        cls, weights: str, source: str, concepts: Sequence[str], effect: np.ndarray, assigned: np.ndarray
    ) -> Self:
        """Return the record of some (neurons, concepts) associations."""
        neurons = (
            {concepts[n]: round(float(own[n]), 3) for n in np.flatnonzero(kept).tolist()}
            for own, kept in zip(effect, assigned, strict=True)
        )
        return cls(weights=weights, source=source, neurons=tuple(neurons))

    @classmethod
    def read(cls, folder: Path, weights: str, name: str = FILE) -> Self | None:
        """Return what a model's folder knows of these weights, if anything."""
        if not (file := folder / name).exists():
            return None
        try:
            found = cls.model_validate_json(read_text(file))
        except ValidationError as error:
            raise InputError(
                f"models/{shown(file)} is damaged: {first_problem(error)}. Restore or delete it."
            ) from None
        return found if found.weights == weights else None

    def write(self, folder: Path, name: str = FILE) -> None:
        """Write it into a model's folder."""
        replace_file(folder / name, self.model_dump_json(indent=1).encode())

    def with_more(self, other: Self) -> Self:
        """Return this record with the associations that only `other` has."""
        neurons = (more | own for own, more in zip(self.neurons, other.neurons, strict=True))
        return self.model_copy(update={"neurons": tuple(neurons)})

    def effect(self, concepts: Sequence[str]) -> np.ndarray:
        """Return the (neurons, concepts) effects, with NaN where there is no association."""
        return np.array([[own.get(name, np.nan) for name in concepts] for own in self.neurons], np.float32)
