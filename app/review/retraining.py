"""Trains the study's phase model again from the page, and says what that has changed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.labels.reader import phases_of
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.training_videos import training_videos
from surgtwin.inputs.video.source import Timeline
from surgtwin.review.phases import decoded_phases, gives_reasons
from surgtwin.stages.base.context import Context
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.columns import Columns
from surgtwin.storage_schema.keys import Address
from surgtwin.training.leaks import part_of_training
from surgtwin.training.unadapted import check_none_forgotten


class _Change(NamedTuple):
    share: float
    """Of the frames whose predicted phase has changed."""
    agreement: tuple[float, float] | None
    """With the video's labels, before and after."""


class Retraining:
    """Remembers the predictions that a study had before its model was trained again."""

    def __init__(self, study: StudyFolder) -> None:
        if not training_videos(study):
            raise InputError("Label the phases of a video first, outside [split] val and test.")
        self._study, self._model = study, study.settings.phase.model
        self._before = _predictions(study)

    def commands(self, video: str) -> Iterator[list[str]]:
        """Yield the command that trains, and then the one that predicts.

        Besides `video`, only those are predicted whose twins are there, since a new twin may take hours.
        """
        root, store = str(self._study.root), self._study.store
        # It could not learn again from label files, or from whatever an imported model has seen.
        card, options = self._card(), []
        if card and (card.example_operations or card.imported) and not card.is_adaptable_by_default:
            check_none_forgotten(self._study, card, self._model)
            options = ["--adapt"]
        yield ["train", root, self._model, *options]
        new = PhaseCard.read(self._study.model_folder(self._model))
        asked = {video, *self._before, *new.train, *new.val}
        ready = [
            name for name in self._study.videos if name in asked or store.index(name).keys() >= {*new.reads}
        ]
        yield ["run", root, "--to=phase", *(f"--video={name}" for name in ready)]

    def before(self, video: str) -> np.ndarray | None:
        """Return (frames,) the phases that a video's prediction had, if it has been replaced since."""
        if (address := self._before.get(video)) in (None, self._study.store.index(video).get("phase")):
            return None
        return self._phases(address)

    def summary(self, study: StudyFolder) -> dict[str, object]:
        """Return `sentences` on the new model, and the share of each video whose prediction has `changed`."""
        card, context, now = (
            PhaseCard.read(study.model_folder(self._model)),
            Context(study),
            _predictions(study),
        )
        changes = {video: change for video in now if (change := self._change(study, video, now[video]))}
        learnt = sum(video in study for video in card.train)
        sentences = [
            f"{self._model} has learnt from {_counted(learnt)} of this study, "
            f"and has predicted {_counted(len(now))}."
        ]
        if changes:
            shares = [change.share for change in changes.values()]
            sentences.append(
                f"Of {len(shares)} earlier predictions, {np.count_nonzero(shares)} have changed, "
                f"in {np.mean(shares):.0%} of all their time."
            )
        if fair := [
            change.agreement
            for video, change in changes.items()
            if change.agreement and part_of_training(context, card, video) != "train"
        ]:
            then, after = np.mean(fair, 0)
            sentences.append(
                f"On {_counted(len(fair))} with labels that it has not learnt from, "
                f"its accuracy went from {then:.0%} to {after:.0%}."
            )
        else:
            sentences.append("To see whether it has become better, label a video of [split] test.")
        return {"sentences": sentences, "changed": {video: change.share for video, change in changes.items()}}

    def _change(self, study: StudyFolder, video: str, address: Address) -> _Change | None:
        then, now = self._phases(self._before.get(video)), self._phases(address)
        if then is None or now is None or len(then) != len(now):
            return None
        result, agreement = Columns(study.store.path(address)), None
        frames = Timeline(result["time_s"], result["source_frame"])
        with suppress(InputError):  # The list of videos shows it.
            if (labels := phases_of(study, video, frames)) and (known := labels.covers(frames.number)).any():
                truth = labels.phase_at(frames.number)[known]
                agreement = float(np.mean(then[known] == truth)), float(np.mean(now[known] == truth))
        return _Change(float(np.mean(then != now)), agreement)

    def _phases(self, address: Address | None) -> np.ndarray | None:
        with suppress(StoreError):  # `gc` has freed it.
            return decoded_phases(self._study, Columns(self._study.store.path(address))) if address else None
        return None

    def _card(self) -> PhaseCard | None:
        folder = self._study.model_folder(self._model)
        return PhaseCard.read(folder) if (folder / PhaseCard.file).exists() else None


def explaining(study: StudyFolder) -> list[list[str]]:
    """Return the command that gives reasons for all the predictions that can have any, if there are such."""
    context = Context(study)
    videos = [f"--video={video}" for video in _predictions(study) if context.has_prompts(video)]
    return (
        [["run", str(study.root), "--to=explanation", *videos]] if videos and gives_reasons(context) else []
    )


def _predictions(study: StudyFolder) -> dict[str, Address]:
    return {video: index["phase"] for video in study.videos if "phase" in (index := study.store.index(video))}


def _counted(videos: int) -> str:
    return f"{videos} video{'s' * (videos != 1)}"
