"""The plan: the state of each stage of each video, and the job that would make it current."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property

from surgtwin.flows.changes import what_changed
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import Study
from surgtwin.inputs.text import unknown
from surgtwin.models import ModelError
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Need, Waiting
from surgtwin.stages.graph import STAGES
from surgtwin.stages.runner import Job
from surgtwin.stages.weights import NotDownloaded
from surgtwin.storage_schema.keys import STUDY, Address, Recipe
from surgtwin.storage_schema.manifest import damage, read_manifest
from surgtwin.storage_schema.store import Store

NOT_YET = "Not computed yet."
EVICTED = "Evicted by `gc`. It comes back when something reads it."


class State(StrEnum):
    CURRENT = "current"
    MISSING = "missing"
    STALE = "stale"
    WAITING = "waiting"
    FAILED = "failed"


def short_id(content: str) -> str:
    return content[:12]


@dataclass(frozen=True, eq=False)
class Step:
    need: Need
    state: State
    reason: str
    job: Job | None = None
    """None if the step cannot even be tried."""
    computed: bool = False
    """Whether the job's result is in the store, though perhaps not yet in the index."""
    upstream: tuple["Step", ...] = field(default=(), repr=False)
    stand_in: str | None = None

    @property
    def address(self) -> Address:
        assert self.job
        return self.job.recipe.address

    @property
    def is_evicted(self) -> bool:
        return self.reason == EVICTED

    def __str__(self) -> str:
        return f"{self.need.video or 'study'}: {self.need.stage}"

    @property
    def title(self) -> str:
        """For whatever others may read. A file's name can be a patient's."""
        return f"{short_id(self.address.content)}: {self.need.stage}"

    def publish(self, store: Store) -> None:
        store.publish(self.need.video, self._lineage())

    def _lineage(self) -> Iterator[Address]:
        if self.job:
            yield self.job.recipe.address
        if self.need.video is not None:
            for step in self.upstream:
                yield from step._lineage()


@dataclass(frozen=True)
class Plan:
    steps: Mapping[Need, Step]
    """Each after those that it needs."""
    asked: Collection[str] = ()
    """The stages that were asked for by name."""

    @cached_property
    def pending(self) -> list[Step]:
        lacking = [step for step in self.steps.values() if step.job and not step.computed]
        read = {source for step in lacking for source in step.upstream}
        return [
            step for step in lacking if not step.is_evicted or step in read or step.need.stage in self.asked
        ]

    def having(self, *states: State) -> list[Step]:
        return [step for step in self.steps.values() if step.state in states]

    def with_failures(self, reasons: Mapping[Need, str]) -> "Plan":
        """A failure is recorded under its key, so a new plan misses it if the input has changed since."""
        return Plan({**self.steps, **{need: Step(need, State.FAILED, why) for need, why in reasons.items()}})

    def link(self, study: Study) -> None:
        """Put results that exist already into the index, as after a rename."""
        store = study.store
        unlisted = [step for step in self.steps.values() if step.computed and step.state != State.CURRENT]
        for video, content in {
            (s.need.video, s.address.content) for s in (*unlisted, *self.pending) if s.need.video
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
        """Whether a run would change the store."""
        return bool(self.pending) or any(s.computed and s.state != State.CURRENT for s in self.steps.values())


def make_plan(
    study: Study,
    to: Sequence[str] = (),
    videos: Sequence[str] = (),
    *,
    download: bool = False,
    settle_s: float = 0,
) -> Plan:
    """The steps that lead to the stages `to` for `videos`; by default, all for all.

    Keys need the digests of weights. With `download`, weights that this machine lacks are fetched for that.
    """
    check_stages(to)
    study.require(videos)
    context = Context(study, download=download, settle_s=settle_s)
    planner, stages = _Planner(context), to or [name for name in STAGES if STAGES[name].applies(context)]
    for video in videos or study.videos:
        for name in stages:
            planner.step(Need(name, video if STAGES[name].per_video else None))
    return Plan(planner.steps, to)


def check_stages(names: Sequence[str]) -> None:
    if problems := [unknown("stage", name, STAGES) for name in names if name not in STAGES]:
        raise SettingsError("\n".join(problems))


class _Planner:
    def __init__(self, context: Context) -> None:
        self.steps: dict[Need, Step] = {}
        self._context = context
        self._store = context.store
        self._index = cache(context.store.index)
        # One listing saves looking for notes on each of many thousand results.
        self._noted = {
            path.name for kind in ("failures", "evicted") for path in self._store.work.glob(f"{kind}/*")
        }

    def step(self, need: Need) -> Step:
        if need not in self.steps:
            try:
                self.steps[need] = self._plan(need)
            except Waiting as reason:
                self.steps[need] = Step(need, State.WAITING, str(reason))
            except NotDownloaded as reason:
                self.steps[need] = Step(need, State.MISSING, str(reason))
            except (InputError, ModelError) as error:
                self.steps[need] = Step(need, State.FAILED, str(error))
        return self.steps[need]

    def _plan(self, need: Need) -> Step:
        kind = STAGES[need.stage]
        upstream = {name: self.step(each) for name, each in kind.needs(self._context, need.video).items()}
        inputs = {name: step.job.recipe.address for name, step in upstream.items() if step.job}
        if blocked := [step for step in upstream.values() if not step.job]:
            return Step(need, *_held_up(need, blocked), upstream=tuple(upstream.values()))

        stage = kind.configure(self._context, need.video)
        content = STUDY if need.video is None else self._context.content(need.video)
        keys = {name: address.key for name, address in inputs.items()}
        recipe = Recipe(kind.name, kind.version, content, stage.recipe(), keys)
        stand_ins = [stage.attributes().get("stand_in"), *(step.stand_in for step in upstream.values())]
        stand_in = next(filter(None, stand_ins), None)

        manifest = read_manifest(path := f"{self._store.root}/{recipe.address.path}")
        computed = manifest is not None and not damage(path, manifest)
        listed = self._index(need.video).get(need.stage)
        if not (manifest and computed):
            state, reason = self._why_not_computed(need, recipe, upstream)
        elif listed == recipe.address:
            remarks = (manifest["provenance"].get("notice"), stand_in and f"Made with a stand-in: {stand_in}")
            state, reason = State.CURRENT, " ".join(filter(None, remarks))
        else:
            state, reason = State.STALE if listed else State.MISSING, "Computed before; `run` only links it."
        return Step(
            need, state, reason, Job(stage, recipe, inputs), computed, tuple(upstream.values()), stand_in
        )

    def _why_not_computed(
        self, need: Need, recipe: Recipe, upstream: Mapping[str, Step]
    ) -> tuple[State, str]:
        if stuck := [step for step in upstream.values() if step.state in (State.FAILED, State.WAITING)]:
            return _held_up(need, stuck)
        if recipe.content in self._noted and (failure := self._store.failure(recipe.address)):
            return State.FAILED, failure["reason"]
        if recipe.content in self._noted and self._store.is_evicted(recipe.address):
            return State.MISSING, EVICTED
        earlier = self._index(need.video).get(need.stage) or self._store.latest(recipe.content, need.stage)
        if earlier == recipe.address:
            return State.STALE, f"The result is damaged: {damage(self._store.path(earlier))}."
        if earlier and (old := self._store.recipe(earlier)):
            return State.STALE, what_changed(old, recipe)
        return State.MISSING, NOT_YET


def _held_up(need: Need, upstream: Sequence[Step]) -> tuple[State, str]:
    """The state and the reason of a step that cannot start, naming the first cause."""
    step = next((each for each in upstream if each.state != State.MISSING), upstream[0])
    name = step.need.stage + (f" of {step.need.video}" if step.need.video not in (need.video, None) else "")
    if step.state == State.FAILED:
        return State.WAITING, f"Needs {name}, which failed."
    own_cause = step.need.video in (need.video, None)
    return step.state, step.reason if own_cause else f"Needs {name}. {step.reason}"
