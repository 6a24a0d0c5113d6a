"""What stages may ask about a study while the plan is made. Each answer is worked out once."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TypeVar

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import PROMPTER, PhaseCard, PrompterCard, cards_in
from surgtwin.inputs.prompts.file import PromptFile, read_prompts
from surgtwin.inputs.settings import ModelSettings
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import shown
from surgtwin.inputs.training_videos import training_videos
from surgtwin.inputs.video.recording import Recording
from surgtwin.models import ModelError
from surgtwin.stages.base import KeyUnknown, Waiting
from surgtwin.stages.base.pinned_file import PinnedFile
from surgtwin.stages.base.weights import Weights
from surgtwin.storage_schema.keys import Address, fingerprint

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class Context:
    """Answers what stages ask about a study while the plan is made: its settings, files and weights."""

    def __init__(
        self, study: StudyFolder, *, download: bool = False, settle_s: float = 0, runs_code: bool = True
    ) -> None:
        """A recording that has changed within `settle_s` is taken to be still arriving.

        Without `runs_code`, the study's own stages are judged by what they have stored.
        """
        self.runs_code = runs_code
        self.study = study
        self.settings = study.settings
        self.store = study.store
        self._download, self._settle_s = download, settle_s
        self.recording = _once(self._recording)
        self.content = _once(self._content)
        self.prompts = _once(self._prompts)
        self.weights = _once(self._weights)
        self._card_in = _once(self._card)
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

    def _weights(self, settings: ModelSettings) -> Weights:
        return Weights.find(settings, self.study.root, self.store, download=self._download)

    @cached_property
    def model_folder(self) -> Path:
        """Return the folder of the phase model in use. Raise `Waiting` while it is being trained."""
        experiment = self.study.experiment
        if not (name := experiment.model if experiment else self.settings.phase.model):
            raise Waiting("The model is still being trained.")
        return self.study.model_folder(name)

    @property
    def card(self) -> PhaseCard:
        """Return the card of the phase model in use. Raise `Waiting` if it has not been trained."""
        return self._card_in(self.model_folder)

    def _card(self, folder: Path) -> PhaseCard:
        if not (folder / PhaseCard.file).exists():
            raise Waiting(
                f"There is no trained model in models/{folder.name}. {self._way_to_train(folder.name)}"
            )
        return PhaseCard.read_whole(folder, self.store.digests)

    def _way_to_train(self, model: str) -> str:
        if others := [path.name for path, kind in cards_in(self.study) if kind is PhaseCard]:
            return f'To use one that is there, set [phase] model = "{others[0]}" in surgtwin.toml.'
        if not training_videos(self.study):
            return (
                "To train it, label a video's phases in `surgtwin review` or put its labels in labels/, "
                f"and run `surgtwin train STUDY {model}`."
            )
        videos = "[split] train" if self.settings.split.train else "the labelled videos"
        return f"`surgtwin train STUDY {model}` trains it on {videos}."

    @cached_property
    def has_prompter(self) -> bool:
        """Say whether the study has a trained prompter."""
        return (self.study.model_folder(PROMPTER) / PrompterCard.file).exists()

    @cached_property
    def prompter(self) -> PrompterCard:
        """Return the prompter's card. Raise `Waiting` if it has not been trained."""
        if not self.has_prompter:
            raise Waiting("There is no prompter yet. `surgtwin train STUDY prompter` makes one.")
        return PrompterCard.read_whole(self.study.model_folder(PROMPTER), self.store.digests)

    def _prompts(self, video: str) -> PromptFile:
        """Return the user's own prompts for a video. A file that is not there has no marks."""
        if not (path := self.study.prompts_file(video)).exists():
            return PromptFile(path, "time_s", ())
        try:
            return read_prompts(path, self.settings.procedure.instances)
        except InputError as error:
            raise InputError(self._all_faults(video, path, str(error))) from None

    def _all_faults(self, video: str, path: Path, found: str) -> str:
        """Return the faults of a prompts file, with those that only the recording shows.

        Reading the recording takes long, so the answer is kept in the store.
        """
        try:
            about = [found, self.pinned(path).digest, self.settings.frames.model_dump(exclude={"keep_gb"})]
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

    def uses_prompter(self, video: str) -> bool:
        """Say whether the prompter has a say in a video's masks.

        Unless the prompts hand over to it, it keeps out of the prompted training videos, which teach it.
        """
        file = self.prompts(video)
        if self.settings.model_dump(include={"masks": {"tracker"}})["masks"]["tracker"] == "stock":
            return False
        teaches_it = bool(file.marks) and video in self.settings.split.train
        return file.hands_over or (self.has_prompter and not teaches_it)

    def has_prompts(self, video: str) -> bool:
        """Say whether a video has prompts, from the user or from the prompter.

        An explanation names instances where a video is prompted, and does not wait for that.
        """
        with suppress(InputError):  # The prompts stage reports it.
            return self.has_prompter or bool(self.prompts(video).marks)
        return True


def _once(function: Callable[[Key], T]) -> Callable[[Key], T]:
    """Cache like `functools.cache`, failures too, so that a refused download is not tried for each video."""

    @cache
    def outcome(name: Key) -> T | Exception:
        try:
            return function(name)
        except (InputError, ModelError, KeyUnknown, Waiting) as error:
            return error

    def remembered(name: Key) -> T:
        if isinstance(result := outcome(name), Exception):
            raise result.with_traceback(None)
        return result

    return remembered
