"""The plan: the state of each stage of each video, and the job that would make it current."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from surgtwin.flows.changes import what_changed
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import unknown
from surgtwin.inputs.user_code import user_fault
from surgtwin.models import ModelError
from surgtwin.stages.base import KeyUnknown, Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.base.registry import STAGES, stage_named, stage_names, step_id
from surgtwin.stages.base.runner import Job
from surgtwin.storage_schema.keys import STUDY, Address, ResultRecipe
from surgtwin.storage_schema.manifest import damage, read_manifest
from surgtwin.storage_schema.store import Store
from surgtwin.storage_schema.survey import surveying

if TYPE_CHECKING:
    import xarray as xr

NOT_YET = "Not computed yet."
_MANY_STEPS = 2000
"""For more, it pays to check the files on another core. The plan is made again only if one is damaged."""


class State(StrEnum):
    """Says whether a step's result is up to date, and if not, what keeps it from being so."""

    CURRENT = "current"
    MISSING = "missing"
    STALE = "stale"
    WAITING = "waiting"
    FAILED = "failed"


def short_id(content: str) -> str:
    """Return the start of a content ID, by which Prefect and `status --ids` know a video."""
    return content[:12]


@dataclass(frozen=True, eq=False)
class Step:
    """Describes one stage of one video, or of the study: its state, the reason for that, and its job."""

    id: StepId
    state: State
    reason: str
    job: Job | None = None
    """None if the step cannot even be tried."""
    computed: bool = False
    """Whether the job's result is in the store, though perhaps not yet in the index."""
    upstream: tuple[Step, ...] = field(default=(), repr=False)
    stand_in: str | None = None
    is_evicted: bool = False
    """Whether its result has been evicted, and so comes back only when a stage reads it."""

    @property
    def address(self) -> Address:
        """Return the address of the step's result in the store. The step must have a job."""
        assert self.job
        return self.job.recipe.address

    def is_readable(self, store: Store) -> bool:
        """Say whether `open` gives the step's result: it is current, or else decoded on demand."""
        return self.state == State.CURRENT or (self.is_evicted and bool(store.remains(self.address)))

    def open(self, store: Store, *, chunked: bool = False) -> xr.Dataset:
        """Open the step's result."""
        assert self.job
        return self.job.stage.open_result(store, self.address, chunked=chunked)

    def __str__(self) -> str:
        return f"{self.id.video or 'study'}: {self.id.stage}"

    @property
    def title(self) -> str:
        """Return the step's name by content ID, for whatever others may read.

        A file's name can be a patient's.
        """
        return f"{short_id(self.address.content)}: {self.id.stage}"

    def publish(self, store: Store) -> None:
        """List the step's result in its index, and for a video also the results that it was computed from."""
        store.publish(self.id.video, self._lineage())

    def _lineage(self) -> Iterator[Address]:
        if self.job:
            yield self.job.recipe.address
        if self.id.video is not None:
            for step in self.upstream:
                yield from step._lineage()


@dataclass(frozen=True)
class Plan:
    """Holds the steps that lead to some stages of some videos, each with its state."""

    steps: Mapping[StepId, Step]
    """Each after those that it needs."""
    restores: Collection[Step] = frozenset()
    """The evicted steps that were asked for."""

    @cached_property
    def stages(self) -> list[str]:
        """Return the names of the stages that it has: the built-in ones in their order, then the user's."""
        planned = dict.fromkeys(need.stage for need in self.steps)
        return [name for name in dict.fromkeys([*STAGES, *planned]) if name in planned]

    def of_video(self, video: str) -> list[Step]:
        """Return a video's steps in that order. The study-wide ones count for every video."""
        return [step for name in self.stages if (step := self.steps.get(step_id(name, video)))]

    @cached_property
    def pending(self) -> list[Step]:
        """Return the steps to compute. An evicted one is among them only if it is read or was asked for."""
        lacking = [step for step in self.steps.values() if step.job and not step.computed]
        read = {source for step in lacking for source in step.upstream}
        return [step for step in lacking if not step.is_evicted or step in read or step in self.restores]

    def having(self, *states: State) -> list[Step]:
        """Return the steps that are in any of these states."""
        return [step for step in self.steps.values() if step.state in states]

    def with_failures(self, reasons: Mapping[StepId, str]) -> Plan:
        """Return a copy of the plan in which these steps have failed for these reasons.

        A failure is recorded under its key, so a new plan misses it if the input has changed since.
        """
        return Plan({**self.steps, **{need: Step(need, State.FAILED, why) for need, why in reasons.items()}})

    def link(self, study: StudyFolder) -> None:
        """Put results that exist already into the index, as after a rename."""
        store = study.store
        unlisted = [step for step in self.steps.values() if step.computed and step.state != State.CURRENT]
        for video, content in {
            (s.id.video, s.address.content) for s in (*unlisted, *self.pending) if s.id.video
        }:
            store.note_name(video, content)
            store.unlist_other_recordings(video, content)
        for step in unlisted:
            step.publish(store)
        # A renamed video must not be counted under both names. One that is merely absent keeps its index.
        contents = {step.address.content for step in unlisted} - {STUDY}
        for former in set(store.videos()).difference(study.videos) if contents else ():
            if not contents.isdisjoint(address.content for address in store.index(former).values()):
                store.retire(former, {step.address for step in self.steps.values() if step.computed})

    @property
    def writes(self) -> bool:
        """Return whether a run would change the store."""
        return bool(self.pending) or any(s.computed and s.state != State.CURRENT for s in self.steps.values())


def make_plan(
    study: StudyFolder,
    to: Sequence[str] = (),
    videos: Sequence[str] = (),
    *,
    download: bool = False,
    settle_s: float = 0,
    runs_code: bool = True,
    on_demand: bool = False,
    checks_files: bool = True,
) -> Plan:
    """Return the plan that leads to the stages `to` for `videos`; by default, all for all.

    Keys need the digests of weights. With `download`, weights that this machine lacks are fetched for that.
    With `on_demand`, naming evicted frames does not bring back those that can be decoded as they are read.
    Without `checks_files`, a damaged result counts as whole.
    """
    check_stages(study.settings, to)
    study.require(videos)
    context = Context(study, download=download, settle_s=settle_s, runs_code=runs_code)
    stages = to or [name for name in stage_names(study.settings) if _applies(context, name)]
    needs = [step_id(name, video) for video in videos or study.videos for name in stages]
    steps = None
    if not checks_files:
        steps = _Planner(context, checks_files=False).plan(needs)
    elif len(needs) > _MANY_STEPS and 2 * len(videos or study.videos) > len(study.videos):
        with surveying(study.store.root) as is_whole:
            hopeful = _Planner(context, checks_files=False).plan(needs)
            steps = hopeful if is_whole() else None
    steps = steps or _Planner(context, checks_files=True).plan(needs)
    asked = (step for step in steps.values() if step.is_evicted and step.id.stage in to)
    return Plan(steps, {step for step in asked if not (on_demand and step.is_readable(study.store))})


def check_stages(settings: Settings, names: Sequence[str]) -> None:
    """Raise unless the study has all these stages."""
    known = stage_names(settings)
    if problems := [unknown("stage", name, known) for name in names if name not in known]:
        raise SettingsError("\n".join(problems))


def _applies(context: Context, name: str) -> bool:
    with suppress(InputError):  # Its steps say why it cannot be loaded.
        return stage_named(context, name).applies(context)
    return True


class _Planner:
    def __init__(self, context: Context, *, checks_files: bool) -> None:
        self.steps: dict[StepId, Step] = {}
        self._checks_files = checks_files
        self._context = context
        self._store = context.store
        self._index = cache(context.store.index)
        self._names = set(stage_names(context.settings))
        self._kind = cache(partial(stage_named, context))
        self._open: list[StepId] = []
        """The steps that are being planned, each for the one before it."""
        # One listing saves looking for notes on each of many thousand results.
        self._noted = {
            path.name for kind in ("failures", "evicted") for path in self._store.work.glob(f"{kind}/*")
        }

    def plan(self, needs: Sequence[StepId]) -> dict[StepId, Step]:
        for need in needs:
            self.step(need)
        return self.steps

    def step(self, need: StepId) -> Step:
        if need in self._open:
            circle = " reads ".join(each.stage for each in (*self._open[self._open.index(need) :], need))
            raise InputError(f"No stage can read its own result, but {circle}.")
        if need not in self.steps:
            self._open.append(need)
            try:
                self.steps[need] = self._plan(need)
            except Waiting as reason:
                self.steps[need] = Step(need, State.WAITING, str(reason))
            except KeyUnknown as reason:
                self.steps[need] = Step(need, State.MISSING, str(reason))
            except (InputError, ModelError) as error:
                self.steps[need] = Step(need, State.FAILED, str(error))
            except Exception as error:
                if not (problem := user_fault(error)) and need.stage in STAGES:
                    raise
                self.steps[need] = Step(need, State.FAILED, problem or f"{type(error).__name__}: {error}")
            self._open.pop()
        return self.steps[need]

    def _plan(self, need: StepId) -> Step:
        kind = self._kind(need.stage)
        needs = kind.needs(self._context, need.video)
        for source in (each.stage for each in needs.values() if each.stage not in self._names):
            self._kind(source)  # It says that there is no such stage.
        upstream = {name: self.step(step_id(*each)) for name, each in needs.items()}
        inputs = {name: step.job.recipe.address for name, step in upstream.items() if step.job}
        if blocked := [step for step in upstream.values() if not step.job]:
            return Step(need, *_held_up(need, blocked), upstream=tuple(upstream.values()))

        stage = kind.configure(self._context, need.video)
        content = STUDY if need.video is None else self._context.content(need.video)
        keys = {name: address.key for name, address in inputs.items()}
        recipe = ResultRecipe(kind.name, kind.version, content, stage.recipe(), keys)
        stand_ins = [stage.attributes().get("stand_in"), *(step.stand_in for step in upstream.values())]
        stand_in = next(filter(None, stand_ins), None)

        manifest = read_manifest(path := f"{self._store.root}/{recipe.address.path}")
        computed = manifest is not None and not (self._checks_files and damage(path, manifest))
        listed = self._index(need.video).get(need.stage)
        is_evicted = False
        if not (manifest and computed):
            if obstacle := self._obstacle(need, recipe, upstream):
                state, reason = obstacle
            elif is_evicted := recipe.content in self._noted and self._store.is_evicted(recipe.address):
                state, reason = State.MISSING, "Evicted. They are decoded again when something reads them."
            else:
                state, reason = self._why_not_computed(need, recipe)
        elif listed == recipe.address:
            remarks = (manifest["provenance"].get("notice"), stand_in and f"Made with a stand-in: {stand_in}")
            state, reason = State.CURRENT, " ".join(filter(None, remarks))
        else:
            state, reason = State.STALE if listed else State.MISSING, "Computed before; `run` only links it."
        sources = ((name, step.job.stage) for name, step in upstream.items() if step.job)
        job = Job(stage, recipe, inputs, {name: source for name, source in sources if source.is_evictable})
        return Step(need, state, reason, job, computed, tuple(upstream.values()), stand_in, is_evicted)

    def _obstacle(
        self, need: StepId, recipe: ResultRecipe, upstream: Mapping[str, Step]
    ) -> tuple[State, str] | None:
        if stuck := [step for step in upstream.values() if step.state in (State.FAILED, State.WAITING)]:
            return _held_up(need, stuck)
        if recipe.content in self._noted and (failure := self._store.failure(recipe.address)):
            return State.FAILED, failure["reason"]
        return None

    def _why_not_computed(self, need: StepId, recipe: ResultRecipe) -> tuple[State, str]:
        earlier = self._index(need.video).get(need.stage) or self._store.latest(recipe.content, need.stage)
        if earlier == recipe.address:
            return State.STALE, f"The result is damaged: {damage(self._store.path(earlier))}."
        if earlier and (old := self._store.recipe(earlier)):
            return State.STALE, what_changed(old, recipe)
        return State.MISSING, NOT_YET


def _held_up(need: StepId, upstream: Sequence[Step]) -> tuple[State, str]:
    """Return the state and the reason of a step that cannot start, naming the first cause."""
    step = next((each for each in upstream if each.state != State.MISSING), upstream[0])
    name = step.id.stage + (f" of {step.id.video}" if step.id.video not in (need.video, None) else "")
    if step.state == State.FAILED:
        return State.WAITING, f"Needs {name}, which failed."
    own_cause = step.id.video in (need.video, None)
    return step.state, step.reason if own_cause else f"Needs {name}. {step.reason}"
