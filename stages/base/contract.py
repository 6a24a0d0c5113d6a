"""What a stage is. Stages never write files: `runner` checks, writes and commits what they yield."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from surgtwin.inputs.settings import StageSettings
from surgtwin.methods.coordinates import Inputs
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.store import Store

if TYPE_CHECKING:
    import xarray as xr

GPU_BLOCK = 64
"""On a GPU, memory limits a block of pictures sooner than time does."""

INHERITED = ("stand_in", "corruption")
"""Attributes that a result takes over from its inputs, so that whatever derives from one says so too."""


class StepId(NamedTuple):
    """Names one stage of one video."""

    stage: str
    video: str | None
    """None for a study-wide stage."""


@dataclass(frozen=True)
class Block:
    """Holds consecutive rows of every array that is not in the header."""

    values: Values
    state: Values = field(default_factory=dict)
    """All that is needed to carry on after these rows."""
    is_waypoint: bool = False
    """Whether to keep the state, for a later job whose `Stage.past` is the same up to here."""


class Cost(NamedTuple):
    """Says what one frame of a stage costs."""

    seconds: float
    bytes: float
    bytes_per_pixel: float = 0
    """In addition, for each pixel of the frame at working size."""


class Stage(ABC):
    """Computes one result of one video, a block at a time.

    A subclass needs `reads`, `arrays` and `blocks`. Its instances travel to the workers, so they are small.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raised by hand whenever equal inputs would give other values."""
    alike_versions: ClassVar[tuple[int, ...]] = ()
    """Earlier versions whose values meant the same, so that models trained on them go on working."""
    reads: ClassVar[Sequence[str]] = ()
    arrays: ClassVar[Sequence[Array]]
    """What `header` and `blocks` give. The timeline need not be listed."""
    settings: ClassVar[type[StageSettings] | None] = None
    per_video: ClassVar[bool] = True
    along: ClassVar[str] = "frame"
    uses_gpu: ClassVar[bool] = False
    """Whether it runs a network. The others are kept off the GPUs' workers."""
    looks_ahead: ClassVar[bool] = False
    """Whether a frame's values depend on later frames. No phase model may then read it."""
    is_evictable: ClassVar[bool] = False
    """Whether its results may leave the store at any time, so that only its `open_result` can read them."""
    is_minor: ClassVar[bool] = False
    """Whether the table of `status` leaves it out unless it has failed, so as to fit a terminal."""

    # While planning. None of these loads a model.

    @classmethod
    def applies(cls, context: Context) -> bool:
        """Say whether a plain run computes it. If not, it comes when it is named or read."""
        return True

    @classmethod
    def needs(cls, context: Context, video: Any) -> dict[str, StepId]:
        """Return the results that it reads. `video` is a name, or None for a study-wide stage."""
        return {stage: StepId(stage, video) for stage in cls.reads}

    @classmethod
    def configure(cls, context: Context, video: Any) -> Self:
        """Return the stage for one video. Raise `Waiting`, or an error about the user's files."""
        return cls()

    @classmethod
    def input_signature(cls, context: Context) -> dict[str, Any]:
        """Return the settings that give its numbers their meaning. A model holds only under its own."""
        return {}

    @classmethod
    def typical_cost(cls, context: Context) -> Cost | None:
        """Return its cost on two CPU cores with three instances in view; None if that is next to nothing."""
        return None

    def recipe(self) -> dict[str, Any]:
        """Return, as JSON, whatever affects the values besides the video and the inputs."""
        return {}

    def attributes(self) -> dict[str, str]:
        """Return what an analyst should see on opening the result."""
        return {}

    # Wherever its result is read.

    def open_result(self, store: Store, address: Address, *, chunked: bool = False) -> xr.Dataset:
        """Open the result that it has made."""
        from surgtwin.storage_schema.reader import open_result

        return open_result(store.path(address), chunked=chunked)

    # On a worker.

    def declared(self, inputs: Inputs) -> Sequence[Array]:
        """Return every array of the result. That of a video always has the timeline."""
        has_timeline = not self.per_video or any(array.name == "time_s" for array in self.arrays)
        return self.arrays if has_timeline else [*self.arrays, *TIMELINE]

    def header(self, inputs: Inputs) -> Values:
        """Return the arrays that are known before the work starts, such as coordinates."""
        return copied_coordinates(next(result for result in inputs.values() if "frame" in result.dims))

    @abstractmethod
    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        """Yield the other arrays from row `start` on. A block is about 15 s of work on two cores."""

    def past(self, inputs: Inputs, row: int) -> str:
        """Return a fingerprint of all that the rows before `row` depend on, if the stage has waypoints."""
        raise NotImplementedError

    def findings(self, inputs: Inputs) -> dict[str, str]:
        """Return the attributes that are known only with the inputs. `status` prints any `notice`."""
        return {}

    def provenance(self) -> dict[str, str]:
        """Return where and how the work was done. That is recorded, but is not part of the key."""
        return {}


def copied_coordinates(result: xr.Dataset, *names: str) -> dict[str, np.ndarray]:
    """Return the timeline of an input, and any other of its coordinates, for the header of a result."""
    return {name: result[name].to_numpy() for name in ("time_s", "source_frame", *names)}
