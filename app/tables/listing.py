"""What a study's store lists for each video, beside the video's labels and its part in the split."""

import os
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.labels.reader import phases_of
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.video.source import Timeline
from surgtwin.results import judged, store_of, warn
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema.columns import Columns
from surgtwin.storage_schema.keys import Address
from surgtwin.training.leaks import part_of_training

_MOST_NAMES = 5


class Listing:
    """Opens the results of a study's videos for a table. A video whose recording was replaced is left out."""

    def __init__(
        self,
        study: str | os.PathLike[str],
        model: str | None = None,
        videos: Collection[str] = (),
        *,
        current_only: bool = False,
    ) -> None:
        """With a `model`, the phases are those that `evaluate` or `export` computed with it."""
        self.store, self.indexes, self._stale = (
            store_of(study),
            dict[str, dict[str, Address]](),
            dict[str, set[str]](),
        )
        replaced = set[str]()
        for store in (self.store, store_of(study, model)) if model else (self.store,):
            indexes = {name: store.index(name) for name in store.videos() if name in videos or not videos}
            staleness, self.folder = judged(store, indexes)
            replaced |= staleness.replaced
            for name, index in indexes.items():
                if model and not store.experiment:
                    index = {
                        stage: at for stage, at in index.items() if stage not in ("phase", "explanation")
                    }
                stale = staleness.reasons.get(name, {})
                if current_only:
                    index, stale = {stage: at for stage, at in index.items() if stage not in stale}, {}
                self.indexes[name] = self.indexes.get(name, {}) | index
                self._stale[name] = self._stale.get(name, set()) - index.keys() | stale.keys()
        self.warn_of(sorted(replaced), "are left out, because their recordings have been replaced")
        self.warn_of(
            [name for name, index in self.indexes.items() if not index],
            "are left out, because their index is damaged",
        )
        self.videos = sorted(
            name
            for name, index in self.indexes.items()
            if name not in replaced and index.keys() - {"prompts", "concepts"}
        )
        self.procedure = self.folder.settings.procedure if self.folder else Procedure()
        self._card = cache(self._read_card)

    def open(self, video: str, stages: Sequence[str]) -> dict[str, Columns]:
        """Return those of the stages that a video has; or else any one of its results that has its frames."""
        index = self.indexes[video]
        timed = (stage for stage in index if stage not in ("prompts", "concepts"))
        found = [stage for stage in stages if stage in index] or [next(timed)]
        return {stage: Columns(self.store.path(index[stage])) for stage in found}

    def is_stale(self, video: str, stages: Iterable[str]) -> bool:
        """Say whether a run would compute one of these stages again."""
        return not self._stale[video].isdisjoint(stages)

    def labels(self, video: str, frames: Timeline) -> PhaseLabels | None:
        """Return a video's phase labels, if it has any. Those that cannot be read give a warning."""
        try:
            return phases_of(self.folder, video, frames) if self.folder else None
        except InputError as error:
            warnings.warn(f"The labels of {video} are not used. {error}", stacklevel=2)
            return None

    def split(self, video: str, model: str | None) -> str:
        """Return how the model's training used a video, or else where `[split]` lists it; or nothing."""
        with suppress(InputError):  # Its recording cannot be read.
            if self.folder and video in self.folder and model and (card := self._card(model)):
                return part_of_training(self._context, card, video) or self._parts.get(video, "")
        return self._parts.get(video, "")

    @staticmethod
    def warn_of(videos: Sequence[str], what: str) -> None:
        """Warn that something holds of some videos, which a run would mend."""
        if videos:
            warn(
                f"These videos {what}: "
                f"{', '.join(videos[:_MOST_NAMES])}{', …' * (len(videos) > _MOST_NAMES)}."
            )

    def _read_card(self, model: str) -> PhaseCard | None:
        with suppress(InputError):
            return PhaseCard.read(self._context.study.model_folder(model))
        return None

    @cached_property
    def _context(self) -> Context:
        assert self.folder
        return Context(self.folder, runs_code=False)

    @cached_property
    def _parts(self) -> dict[str, str]:
        split = self.folder.settings.split.model_dump(exclude={"name"}) if self.folder else {}
        return {video: part for part, videos in split.items() for video in videos}
