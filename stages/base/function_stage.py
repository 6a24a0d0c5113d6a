"""`surgtwin.stage`: a function from blocks of frames to a dataset, as a stage."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.time_series import spans
from surgtwin.stages.base.contract import Block, Stage
from surgtwin.storage_schema.arrays import TEXT, TIMELINE, Array, Values

if TYPE_CHECKING:
    import xarray as xr

Function = TypeVar("Function", bound=Callable[..., Any])


def stage(*, reads: Sequence[str], block: int = 32, uses_gpu: bool = False) -> Callable[[Function], Function]:
    """Mark a function as a stage, which a study runs once `[stages]` names it.

    The function gets one `xarray.Dataset` for each of `reads`, in that order. Each holds the same
    consecutive frames, at most `block` of them. It returns a dataset whose variables all lie along `frame`.
    With `uses_gpu`, it runs on the workers that have a GPU. The function itself stays as it is.
    """
    if not isinstance(block, int) or block < 1:
        raise ValueError("block is a number of frames, at least 1")

    def mark(function: Function) -> Function:
        members = {"function": staticmethod(function), "reads": reads, "block": block, "uses_gpu": uses_gpu}
        vars(function)["stage"] = type(function.__name__, (FunctionStage,), members)
        return function

    return mark


class FunctionStage(Stage):
    """Calls a function on each block of frames. Its answer to the first block declares the arrays."""

    function: ClassVar[Callable[..., Any]]
    block: ClassVar[int]
    _first: xr.Dataset | None = None

    def declared(self, inputs: Inputs) -> Sequence[Array]:
        first, description = self._first_answer(inputs), (inspect.getdoc(type(self).function) or "")
        return [
            *(
                Array(
                    str(name),
                    tuple(map(str, each.dims)),
                    "str" if (dtype := _plain(each).dtype) == TEXT else dtype.name,
                    description.partition("\n")[0],
                    str(each.attrs.get("units", "")),
                    coordinate=name in first.coords,
                )
                for name, each in first.variables.items()
            ),
            *TIMELINE,
        ]

    def header(self, inputs: Inputs) -> Values:
        coordinates = self._first_answer(inputs).coords.variables
        return {**super().header(inputs), **{str(name): _plain(each) for name, each in coordinates.items()}}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        first = self._first_answer(inputs)
        for span in spans(start, self._length(inputs), self.block):
            answer = self._answer(inputs, span) if span.start else first
            if _layout(answer) != _layout(first) or not answer.coords.equals(first.coords):
                raise InputError(
                    f"The stage {self.name} must give the same variables, types and labels for every block. "
                    f"It gave {_layout(first)} at first, and {_layout(answer)} from frame {span.start}."
                )
            yield Block({str(name): _plain(each.variable) for name, each in answer.data_vars.items()})

    def _length(self, inputs: Inputs) -> int:
        return len(super().header(inputs)["time_s"])

    def _first_answer(self, inputs: Inputs) -> xr.Dataset:
        if self._first is None:
            self._first = self._answer(inputs, range(min(self.block, self._length(inputs))))
        return self._first

    def _answer(self, inputs: Inputs, span: range) -> xr.Dataset:
        """Return the function's dataset with `frame` first, and only the coordinates of all frames."""
        import xarray as xr

        rows = {"frame": slice(span.start, span.stop)}
        answer = type(self).function(*(inputs[name].isel(rows, missing_dims="ignore") for name in self.reads))
        if not isinstance(answer, xr.Dataset) or not answer.data_vars:
            raise InputError(
                f"The stage {self.name} must return an xarray.Dataset with a variable, and returned "
                f'{type(answer).__name__}. An array becomes one with .to_dataset(name="level").'
            )
        dropped = [name for name, each in answer.coords.items() if "frame" in each.dims or not each.dims]
        answer = answer.drop_vars([*dropped, *(each.name for each in TIMELINE)], errors="ignore")
        for name, each in answer.variables.items():
            if not (isinstance(name, str) and re.fullmatch(r"[^\W_][\w .-]*", name)):
                raise InputError(f"The stage {self.name} cannot store {name!r}. Use letters, digits and _.")
            if each.dtype.kind not in "biufUOT":
                raise InputError(f"The stage {self.name} gave {name} as {each.dtype}. Use numbers or text.")
            if name in answer.data_vars and each.sizes.get("frame") != len(span):
                raise InputError(
                    f"The stage {self.name} got {len(span)} frames, and gave {name} the sizes "
                    f"{dict(each.sizes)}. Each variable needs one entry along frame for each frame."
                )
        return answer.transpose("frame", ...).load()


def _plain(variable: xr.Variable) -> np.ndarray:
    values = variable.to_numpy()
    return values.astype(TEXT) if values.dtype.kind in "UOT" else values


def _layout(answer: xr.Dataset) -> dict[Any, str]:
    return {
        name: f"{'text' if each.dtype.kind in 'UOT' else each.dtype}{list(each.shape[1:]) or ''}"
        for name, each in answer.data_vars.items()
    }
