"""What a stage is. Stages never write files: `runner` checks, writes and commits what they yield."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from surgtwin.storage_schema.arrays import Array, Values

if TYPE_CHECKING:
    import xarray as xr

    from surgtwin.stages.context import Context

Inputs = Mapping[str, "xr.Dataset"]
"""The results that a stage reads, lazily, under the names that `Stage.needs` gave them."""

GPU_BLOCK = 64
"""On a GPU, memory limits a block of pictures sooner than time does."""


class Waiting(Exception):
    """The stage lacks something that only the user can give."""


class Need(NamedTuple):
    stage: str
    video: str | None
    """None for a study-wide stage."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows of every array that is not in the header."""

    values: Values
    state: Values = field(default_factory=dict)
    """All that is needed to carry on after these rows."""
    is_waypoint: bool = False
    """Whether to keep the state, for a later job whose `Stage.past` is the same up to here."""


class Stage(ABC):
    """A stage, configured for one video. Instances travel to the workers, so they are small."""

    name: ClassVar[str]
    version: ClassVar[int]
    """Raised by hand whenever equal inputs would give other values."""
    alike_versions: ClassVar[tuple[int, ...]] = ()
    """Earlier versions whose values meant the same, so that models trained on them go on working."""
    arrays: ClassVar[tuple[Array, ...]]
    reads: ClassVar[tuple[str, ...]] = ()
    per_video: ClassVar[bool] = True
    along: ClassVar[str] = "frame"
    uses_gpu: ClassVar[bool] = False
    """Whether it runs a network. The others are kept off the GPUs' workers."""

    @classmethod
    def applies(cls, context: Context) -> bool:
        """Whether a study has any use for it. If not, it is planned only when asked for by name."""
        return True

    @classmethod
    def means_the_same(cls, version: int) -> bool:
        """Say whether a model that was trained on that version's values may read this one's."""
        return version in (cls.version, *cls.alike_versions)

    @classmethod
    def needs(cls, context: Context, video: Any) -> dict[str, Need]:
        """`video` is a name, or None for a study-wide stage."""
        return {stage: Need(stage, video) for stage in cls.reads}

    @classmethod
    @abstractmethod
    def configure(cls, context: Context, video: Any) -> Self:
        """Raises `Waiting`, or an error about the user's files. Loads no model."""

    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """Whatever affects the values besides the video and the inputs, as JSON."""

    @abstractmethod
    def header(self, inputs: Inputs) -> Values:
        """The arrays that are known before the work starts, such as coordinates."""

    @abstractmethod
    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        """The other arrays from row `start` on. A block is about 15 s of work on two cores."""

    def past(self, inputs: Inputs, row: int) -> str:
        """A fingerprint of all that the rows before `row` depend on. Only a stage with waypoints has one."""
        raise NotImplementedError

    def attributes(self) -> dict[str, str]:
        """What an analyst should see on opening the result."""
        return {}

    def findings(self, inputs: Inputs) -> dict[str, str]:
        """More attributes, which are known only with the inputs. `status` prints a `notice` among either."""
        return {}

    def provenance(self) -> dict[str, str]:
        """Where and how the work was done. Recorded, but not part of the key."""
        return {}


def spans(start: int, stop: int, length: int) -> Iterator[range]:
    return (range(first, min(first + length, stop)) for first in range(start, stop, length))


def stack(rows: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """One mapping per row becomes one array per name."""
    listed = list(rows)
    return {name: np.stack([row[name] for row in listed]) for name in listed[0]}


def carried(result: xr.Dataset, *names: str) -> dict[str, np.ndarray]:
    """The timeline of an input, and any other of its coordinates, for the header of a result."""
    return {name: result[name].to_numpy() for name in ("time_s", "source_frame", *names)}
