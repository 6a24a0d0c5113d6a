"""What stages may ask about a study while the plan is made. Each answer is worked out once."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from surgtwin.inputs import InputError
from surgtwin.inputs.prompts import PromptFile, read_prompts
from surgtwin.inputs.recording import Recording
from surgtwin.inputs.study import Study
from surgtwin.inputs.text import shown
from surgtwin.models import ModelError
from surgtwin.stages.contract import Waiting
from surgtwin.stages.model_card import PROMPTER, Card, PrompterCard
from surgtwin.stages.pinned import PinnedFile
from surgtwin.stages.weights import NotDownloaded, Weights
from surgtwin.storage_schema.keys import Address, fingerprint

T = TypeVar("T")

LONGEST_SIDE = "[frames] longest_side"


class Context:
    def __init__(self, study: Study, *, download: bool = False, settle_s: float = 0) -> None:
        """A recording that has changed within `settle_s` is taken to be still arriving."""
        self.study = study
        self.settings = study.settings
        self.store = study.store
        self._download, self._settle_s = download, settle_s
        self.recording = _once(self._recording)
        self.content = _once(self._content)
        self.prompts = _once(self._prompts)
        self.weights = _once(self._weights)
        self.pinned = cache(partial(PinnedFile.at, store=self.store))

    def _recording(self, video: str) -> Recording:
        if self._settle_s and time.time() - self.study.changed_s(video) < self._settle_s:
            raise Waiting(f"{shown(self.study.files_of(video)[0])} may still be being copied.")
        return self.study.recording(video)

    def _content(self, video: str) -> str:
        recording = self.recording(video)
        try:
            return self.store.digests.of(recording.path, recording.files())
        except OSError as error:
            raise InputError(f"{shown(recording.path)} cannot be read: {error.strerror}.") from None

    def length_s(self, video: str) -> float:
        """Return about how long a video is, from its headers; 0 if they do not say."""
        return round(self.recording(video).length_s(), 1)

    def _weights(self, section: str) -> Weights:
        name = self.backbone if section == "features" else getattr(self.settings, section).model
        assert name
        return Weights.find(section, name, self.study.root, self.store, download=self._download)

    @cached_property
    def model_folder(self) -> Path:
        """Of the phase model."""
        experiment = self.study.experiment
        if not (name := experiment.model if experiment else self.settings.phase.model):
            raise Waiting("The model is still being trained.")
        return self.study.model_folder(name)

    @cached_property
    def card(self) -> Card:
        folder = self.model_folder
        if not (folder / Card.file).exists():
            raise Waiting(f"There is no trained model in models/{folder.name}. `surgtwin train` makes one.")
        return Card.read_whole(folder, self.store.digests)

    @cached_property
    def backbone(self) -> str | None:
        """What gives the features: the phase model's own backbone, if any. None for the user's files."""
        if self.study.experiment and self.study.experiment.backbone:
            return self.study.experiment.backbone
        with suppress(Waiting, InputError):  # The phase stage reports these.
            if self.card.backbone:
                return f"models/{self.model_folder.name}/{self.card.backbone}"
        return None if self.settings.features.folder else self.settings.features.model

    @property
    def restores_colours(self) -> bool:
        """For the features. A model's own backbone gets pictures as it got them in its training."""
        features = self.settings.features
        return features.restore_colours and self.backbone == features.model

    @cached_property
    def has_prompter(self) -> bool:
        return (self.study.model_folder(PROMPTER) / PrompterCard.file).exists()

    @cached_property
    def prompter(self) -> PrompterCard:
        if not self.has_prompter:
            raise Waiting("There is no prompter yet. `surgtwin train STUDY prompter` makes one.")
        return PrompterCard.read_whole(self.study.model_folder(PROMPTER), self.store.digests)

    def _prompts(self, video: str) -> PromptFile:
        """The user's own. A file that is not there has no marks."""
        if not (path := self.study.prompts_file(video)).exists():
            return PromptFile(path, "time_s", ())
        try:
            return read_prompts(path, self.settings.procedure.instances)
        except InputError as error:
            raise InputError(self._all_faults(video, path, str(error))) from None

    def _all_faults(self, video: str, path: Path, found: str) -> str:
        """With those that only the recording shows. Reading that takes long, so the answer is kept."""
        try:
            about = [found, self.pinned(path).digest, self.settings.frames.model_dump()]
            note = Address(self.content(video), "prompts", fingerprint(about))
        except InputError:
            return found
        if known := self.store.failure(note):
            return known["reason"]
        try:
            read_prompts(path, self.settings.procedure.instances, self.recording(video).open)
        except InputError as error:
            found = str(error)
        with suppress(OSError):
            self.store.record_failure(note, found, "")
        return found

    def is_proposed(self, video: str) -> bool:
        """Whether the prompter has a say in a video."""
        file = self.prompts(video)
        return file.hands_over or (self.has_prompter and not file.marks)

    def has_prompts(self, video: str) -> bool:
        """An explanation names instances where a video is prompted, and does not wait for that."""
        with suppress(InputError):  # The prompts stage reports it.
            return self.has_prompter or bool(self.prompts(video).marks)
        return True

    def meaning(self, reads: Sequence[str]) -> dict[str, Any]:
        """The settings that give those stages' numbers their meaning. A model holds only under its own."""
        settings = self.settings
        meaning: dict[str, Any] = {"[frames] fps": settings.frames.fps}
        if tuple(reads) != ("features",) or self.backbone:
            meaning[LONGEST_SIDE] = settings.frames.longest_side
        if "masks" in reads:
            meaning["[procedure] instances"] = list(settings.procedure.instances)
        for stage in ("masks", "depth"):
            if stage in reads:
                meaning[f"[{stage}] model"] = self.weights(stage).digest
                meaning[f"[{stage}] profile"] = getattr(settings, stage).profile
        if "features" in reads and self.backbone:
            meaning["[features] model"] = self.weights("features").digest
            meaning["[features] restore_colours"] = self.restores_colours
        elif "features" in reads:
            meaning["[features] folder"] = settings.features.folder
        return meaning


def _once(function: Callable[[str], T]) -> Callable[[str], T]:
    """Like `functools.cache`, but remembers failures too: a refused download is not tried for each video."""

    @cache
    def outcome(name: str) -> T | Exception:
        try:
            return function(name)
        except (InputError, ModelError, NotDownloaded, Waiting) as error:
            return error

    def remembered(name: str) -> T:
        if isinstance(result := outcome(name), Exception):
            raise result.with_traceback(None)
        return result

    return remembered
