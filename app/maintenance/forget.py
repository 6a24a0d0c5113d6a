"""`surgtwin forget`: removes all that was made from one video."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.label_memory import LabelMemory
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import shown, unknown
from surgtwin.outputs.folder import withdraw
from surgtwin.outputs.pseudonyms import forget_pseudonyms
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.durable import PARTIAL, read_json, remove
from surgtwin.storage_schema.keys import STUDY, Address
from surgtwin.storage_schema.store import NOTES, Store
from surgtwin.training.registry import scratch_holding


class Forgotten(NamedTuple):
    """Says what `forget` removed, and what is left for the user to do."""

    names: list[str]
    """The names that the recording had."""
    cleared: list[Path]
    """The folders of reports and exports that held it."""
    changed_files: list[Path]
    """Outputs that may hold it, and were left because the user has changed them."""
    models: list[str]
    """The models that learnt from it."""
    originals: list[str]
    """The user's own files of it."""


def forget(study: StudyFolder, video: str, confirm: Callable[[list[str]], object] | None = None) -> Forgotten:
    """Remove all that was made from a video. `confirm` first gets its names, and may raise to prevent it."""
    results = VideoResults(study, video)
    for folder in results.out_of_reach():
        console.print(f"A report or an export went to {folder}, which is not there. It cannot be cleared.")
    if confirm:
        confirm(results.names)
    originals = results.originals()  # Finding them leaves notes in the store, which must go too.
    return Forgotten(results.names, *results.erase(), results.models(), originals)


class VideoResults:
    """Finds and erases everything that was made from one video.

    It covers every recording that has had this name, unless another video now has that recording.
    """

    def __init__(self, study: StudyFolder, video: str) -> None:
        self._study, self._store, self._video = study, study.store, video
        listed: dict[str, set[str]] = {}
        for each in self._store.with_experiments():
            for name in each.videos():
                listed.setdefault(name, set()).update(_contents(each, name))
        own = _contents(self._store, video) if video in listed else set()
        if video in study.videos:
            with suppress(InputError):
                own.add(Context(study).content(video))
        others = {content for name in self._store.videos() for content in _contents(self._store, name)}
        earlier = {*listed.get(video, ()), *self._store.contents_once_called(video)}
        self._contents = own | (earlier - others)
        if not self._contents:
            raise SettingsError(unknown("video", video, {*study.videos, *self._store.videos()}))
        self.names = sorted({video} | {name for name, each in listed.items() if each & self._contents})
        """Copies of the recording, and its earlier names, lose their results too."""

    def models(self) -> list[str]:
        """Return the models that were trained or validated on the video, and whose cards name it."""
        cards = [
            *self._study.root.glob("models/*/card.json"),
            *self._study.root.glob("models/*/prompter.json"),
        ]
        return sorted(
            card.parent.name
            for card in cards
            if any(self._contents & set(read_json(card).get(part, {}).values()) for part in ("train", "val"))
        )

    def originals(self) -> list[str]:
        """Return the user's own files of the video, which are never removed. Of a shared table, its rows."""
        study = self._study
        rows = [
            f"the rows of {name} in {shown(path)}" for name in self.names for path in study.tables_with(name)
        ]
        return [shown(path) for name in self.names for path in study.files_of(name)] + rows

    def out_of_reach(self) -> list[Path]:
        """Return the folders outside the study that were written to, and are not there now."""
        inside = self._study.root
        return [
            each for each in self._store.outputs() if not each.exists() and not each.is_relative_to(inside)
        ]

    def erase(self) -> tuple[list[Path], list[Path]]:
        """Remove the video's results, and the reports, tables and exports that hold it.

        Return the folders that outputs were removed from, and the outputs left because a user changed them.

        Whatever leads to the video's results goes last, so that a killed call can be repeated.
        """
        store = self._store
        with store.alone():
            outputs = {folder: withdraw(folder, self._contents) for folder in store.outputs()}
            forget_pseudonyms(store, self._contents)
            shared = self._shared_results()
            for content in self._contents:
                store.note_name(self._video, content)
            for each in store.with_experiments():
                for video in (None, *each.videos()):
                    index = each.index(video).values()
                    kept = [at for at in index if at not in shared and at.content not in self._contents]
                    if len(kept) < len(index):
                        each.set_index(video, kept if video is None or _has_own(kept) else [])
            for path in (
                *self._paths_to_remove(),
                *map(store.path, sorted(shared, key=lambda at: at.content == STUDY)),
            ):
                remove(path)
            for name in self.names:
                store.name_file(name).unlink(missing_ok=True)
        changed = [folder for folder, (removed, _) in outputs.items() if removed]
        return changed, [folder / name for folder, (_, left) in outputs.items() for name in left]

    def _shared_results(self) -> set[Address]:
        """Return the study-wide results that it went into, as a neuron's example, and all made of those."""
        store, shared = self._store, set[Address]()
        for address in store.results(STUDY):
            recipe = store.recipe(address)
            if not recipe or self._contents & {name.partition("/")[2] for name in recipe.inputs}:
                shared.add(address)
        keys = {address.key for address in shared}
        recipes = ((address, store.recipe(address)) for address in (store.results() if keys else ()))
        return shared | {
            address for address, recipe in recipes if recipe and keys & set(recipe.inputs.values())
        }

    def _paths_to_remove(self) -> Iterator[Path]:
        store = self._store
        for folder in (store.root / "results", *(store.work / kind for kind in NOTES)):
            yield from (folder / content for content in self._contents)
            yield from folder.glob(f".*{PARTIAL}")  # What an earlier, killed call was removing.
        yield from (store.work / kind / STUDY for kind in NOTES)
        yield store.work / "last-error.txt"
        yield LabelMemory(store).folder
        yield from store.digests.memos_of(self._contents)
        yield from scratch_holding(store, self._contents)


def _contents(store: Store, video: str) -> set[str]:
    return {address.content for address in store.index(video).values()} - {STUDY}


def _has_own(entries: list[Address]) -> bool:
    return any(address.content != STUDY for address in entries)
