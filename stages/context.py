"""What stages may ask about a study while the plan is made. Each answer is worked out once."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar

from surgtwin.inputs import InputError
from surgtwin.inputs.study import Study
from surgtwin.models import ModelError
from surgtwin.stages.contract import Waiting
from surgtwin.stages.model_card import CARD, Card, read_card
from surgtwin.stages.weights import NotDownloaded, Weights

T = TypeVar("T")


class Context:
    def __init__(self, study: Study, *, download: bool = False) -> None:
        self.study = study
        self.settings = study.settings
        self.store = study.store
        self._download = download
        self.recording = _once(study.recording)
        self.content = _once(self._content)
        self.weights = _once(self._weights)

    def _content(self, video: str) -> str:
        recording = self.recording(video)
        try:
            return self.store.digests.of(recording.path, recording.files())
        except OSError as error:
            raise InputError(f"videos/{recording.path.name} cannot be read: {error.strerror}.") from None

    def _weights(self, section: str) -> Weights:
        name = getattr(self.settings, section).model
        return Weights.find(section, name, self.study.root, self.store, download=self._download)

    @cached_property
    def card(self) -> Card:
        """Of the phase model that the settings name."""
        name = self.settings.phase.model
        folder = self.study.model_folder(name)
        if not (folder / CARD).exists():
            raise Waiting(f"There is no trained model in models/{name}. `surgtwin train` makes one.")
        return read_card(folder)

    def twin(self) -> dict[str, Any]:
        """The settings that give the twin's numbers their meaning. A phase model holds only under its own."""
        return {
            "[frames] fps": self.settings.frames.fps,
            "[procedure] instances": list(self.settings.procedure.instances),
            "[masks] model": self.weights("masks").digest,
            "[masks] profile": self.settings.masks.profile,
            "[depth] profile": self.settings.depth.profile,
            "[depth] model": self.weights("depth").digest,
        }


def _once(function: Callable[[str], T]) -> Callable[[str], T]:
    """Like `functools.cache`, but remembers failures too: a refused download is not tried for each video."""

    @cache
    def outcome(name: str) -> T | Exception:
        try:
            return function(name)
        except (InputError, ModelError, NotDownloaded) as error:
            return error

    def remembered(name: str) -> T:
        if isinstance(result := outcome(name), Exception):
            raise result.with_traceback(None)
        return result

    return remembered
