"""Keeps a store's frames within `[frames] keep_gb`, and finds those that have been evicted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from surgtwin.flows.plan import Step, make_plan
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.training_videos import training_videos
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.frames import Frames
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.manifest import read_manifest, size_of


class FrameCache:
    """Evicts the oldest frames that a run has finished with, once there are too many.

    Those of the videos in `[split]` go last, and those whose recording is not there never do.
    """

    def __init__(self, study: StudyFolder, steps: Sequence[Step] = ()) -> None:
        """`steps` are those that the run is going to compute."""
        self._study, self._store, self._steps = study, study.store, steps
        self._readers = Counter(address for step in steps for address in _frames_read_by(step))
        self._bytes: dict[Address, int] = {}
        """Oldest first."""
        self._total = 0
        ages = {}
        for address in self._store.results(stage=Frames.name):
            with suppress(FileNotFoundError):  # Another run has evicted it.
                ages[address] = self._store.path(address).stat().st_mtime_ns
        for address in sorted(ages, key=ages.__getitem__):
            self._add(address)

    @property
    def is_too_large(self) -> bool:
        """Say whether the frames take more than they may."""
        return self._total > self._study.settings.frames.keep_gb * 1e9

    def finish(self, step: Step) -> None:
        """Note that a step has ended, in whichever way, and evict what is too much."""
        self._readers.subtract(_frames_read_by(step))
        if step.id.stage == Frames.name:
            self._add(step.address)
        self.trim()

    def trim(self) -> None:
        """Evict frames that no unfinished step reads, until the rest are within the limit."""
        if not self.is_too_large:
            return
        split = self._study.settings.split
        labelled, context = {*training_videos(self._study), *split.val, *split.test}, Context(self._study)
        spare = [address for address in self._bytes if not self._readers[address]]
        for address in sorted(spare, key=lambda at: not labelled.isdisjoint(self._names[at.content])):
            names = self._names[address.content]
            if self.is_too_large and any(_is_recording_of(context, name, address) for name in names):
                self._store.evict({address}, names)
                self._total -= self._bytes.pop(address)

    def _add(self, address: Address) -> None:
        self._total -= self._bytes.pop(address, 0)
        if manifest := read_manifest(self._store.path(address)):
            self._bytes[address] = size_of(manifest)
            self._total += self._bytes[address]

    @cached_property
    def _names(self) -> Mapping[str, set[str]]:
        """Return the names of the videos that have results, or are to get some, by content ID."""
        names = defaultdict(set)
        for step in (step for step in self._steps if step.id.video):
            names[step.address.content].add(str(step.id.video))
        for each in self._store.with_experiments():
            for video in each.videos():
                for address in each.index(video).values():
                    names[address.content].add(video)
        return names


def readable_frames(study: StudyFolder, indexes: Mapping[str, Mapping[str, Address]]) -> dict[str, Step]:
    """Return the frames step of each video that can be read, and that its listed results were made from."""
    there, found = [video for video in indexes if video in study], {}
    steps = make_plan(study, [Frames.name], there, runs_code=False).steps if there else {}
    for video in there:
        if (step := steps[StepId(Frames.name, video)]).is_readable(study.store):
            recipes = filter(None, map(study.store.recipe, indexes[video].values()))
            if {recipe.inputs.get(Frames.name) for recipe in recipes} <= {step.address.key, None}:
                found[video] = step
    return found


def _frames_read_by(step: Step) -> Iterator[Address]:
    return (source.address for source in step.upstream if source.id.stage == Frames.name)


def _is_recording_of(context: Context, video: str, frames: Address) -> bool:
    with suppress(InputError):
        return video in context.study and context.content(video) == frames.content
    return False
