"""Makes a stage of a study out of a class or function that `[stages]` names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

from surgtwin.inputs import InputError
from surgtwin.inputs.user_code import code_digest, load
from surgtwin.methods.coordinates import Inputs
from surgtwin.stages.base import KeyUnknown
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.storage_schema.arrays import Values
from surgtwin.storage_schema.keys import ResultRecipe


def user_stage(context: Context, name: str) -> type[Stage]:
    """Return the study's own stage of that name. Its file is run, unless the context forbids that."""
    file, symbol = context.study.code(context.settings.stages[name])
    return _bound(name, context.pinned(file), symbol, context.runs_code)


@lru_cache(maxsize=64)
def _bound(name: str, file: PinnedFile, symbol: str, runs_code: bool) -> type[Stage]:
    """Return a subclass of the user's stage that has its name, and its file's digest in its key."""
    defined: Any = _defined(file, symbol) if runs_code else _StoredStage
    digest = code_digest(file.path, symbol)

    class UserStage(defined):
        version = 1  # The digest stands for it.

        @classmethod
        def input_signature(cls, context: Context) -> dict[str, Any]:
            return super().input_signature(context) | {f"[stages] {name}": digest}

        def recipe(self) -> dict[str, Any]:
            return super().recipe() | {"code": [file.digest, symbol]}

        def __reduce__(self) -> tuple[Any, ...]:
            """A worker runs the file itself, since its module exists only in the process that ran it."""
            return _blank_instance, (name, file, symbol), vars(self)

    UserStage.name = name
    return UserStage


def _defined(file: PinnedFile, symbol: str) -> type[Stage]:
    found, where = load(file.fetch(), symbol), f"{file.path.name}:{symbol}"
    kind = getattr(found, "stage", found)
    if not (isinstance(kind, type) and issubclass(kind, Stage)):
        raise InputError(f'{where} is not a stage. Put @surgtwin.stage(reads=["frames"]) above a function.')
    if isinstance(kind.reads, str) or not kind.reads:
        raise InputError(f'{where} must list the stages that it reads, as in reads = ["frames"].')
    if lacking := sorted(kind.__abstractmethods__):
        raise InputError(f"{where} lacks the method {lacking[0]}.")
    if kind.declared is Stage.declared and not hasattr(kind, "arrays"):
        raise InputError(f"{where} must list what it stores, as in arrays = [surgtwin.Array(...)].")
    if not kind.per_video or kind.settings:
        raise InputError(f"{where} is study-wide or has settings, which only a built-in stage can.")
    return kind


def _blank_instance(name: str, file: PinnedFile, symbol: str) -> Stage:
    file.fetch()
    return object.__new__(_bound(name, file, symbol, True))


@dataclass(frozen=True)
class _StoredStage(Stage):
    """Takes the place of a user's stage where its code may not run, with the recipe of its listed result."""

    stored: ResultRecipe
    arrays: ClassVar = ()

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        return {name: StepId(name, video) for name in cls.configure(context, video).stored.inputs}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        listed = context.store.index(video).get(cls.name)
        if not (listed and (recipe := context.store.recipe(listed))):
            raise KeyUnknown("Not computed yet.")
        return cls(recipe)

    def recipe(self) -> dict[str, Any]:
        return dict(self.stored.settings)

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        raise RuntimeError("A plan that may not run the study's code cannot be carried out.")
