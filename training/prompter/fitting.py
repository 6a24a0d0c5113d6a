"""Fits the prompter's two parts in turn, each on views that are encoded once into a scratch folder."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surgtwin.flows.progress import ProgressDisplay
from surgtwin.inputs.card_fields import TrainingHistory
from surgtwin.inputs.cards import PROMPTER, PrompterCard
from surgtwin.models.prompter.encoder import PatchEncoder
from surgtwin.models.prompter.outliner import PROFILE, Outliner
from surgtwin.models.prompter.prompter import in_one_file, trained_parts
from surgtwin.models.runtime.device import Placement
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.models.sam2.network import Sam2
from surgtwin.stages.base.context import Context
from surgtwin.stages.masks import MaskSettings
from surgtwin.stages.sightings import PrompterSettings
from surgtwin.training.loop import fit
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.prompter.adaptation import AdaptationTask
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.examples import Example
from surgtwin.training.prompter.tasks import ClassifierTask, OutlinerTask
from surgtwin.training.prompter.views import choose_views
from surgtwin.training.schedule import TrainingSchedule, with_settings
from surgtwin.training.scratch import unpack
from surgtwin.training.task import TrainingTask
from surgtwin.training.unadapted import Unadapted

_OUTLINED_VIEWS, _DRAWN_VIEWS, _LABELLED_VIEWS = 2000, 1500, 3000
"""The most views for the outliner, and for the classifier with a drawing and without."""
_HELD_VIEWS = 300
_FEWEST_STEPS = 200


class PrompterFitting:
    """Trains the outliner, if there are masks, and then the classifier, which looks where it points."""

    def __init__(
        self, context: Context, learnt: LearntCategories, scratch: Path, display: ProgressDisplay
    ) -> None:
        self._learnt, self._scratch, self._display = learnt, scratch, display
        self._given, settings = context.settings.training.of(PROMPTER), context.settings.of(PrompterSettings)
        self._dinov2 = context.weights(settings)
        self._sam = context.weights(context.settings.of(MaskSettings)) if learnt.outlined else None
        self._encoder = PatchEncoder(
            self._dinov2.fetch(), Placement.choose(settings.precision, allow_int8=True, allow_apple=False)
        )
        self.outliner: Outliner | None = None
        scratch.mkdir(parents=True, exist_ok=True)

    def record(self) -> dict[str, Any]:
        """Return the fields of the prompter's card that say what it reads and what it knows."""
        return asdict(self._learnt) | {
            "encoder": self._dinov2.digest,
            "segmenter": self._sam and self._sam.digest,
        }

    def fit_outliner(self, examples: Sequence[Example]) -> None:
        """Train `outliner` on those examples that have masks."""
        if not self._sam:
            return
        sam = Sam2.load(self._sam.fetch(), PROFILE, self._encoder.placement)
        chosen = choose_views([each for each in examples if each.outlined], _OUTLINED_VIEWS, self._given.seed)
        encode = partial(OutlinerTask.encode, learnt=self._learnt, encoder=self._encoder, sam=sam)
        task = OutlinerTask(self._encoded("masks", chosen, encode))
        self._fit("outliner", task, passes=18, batch=8, rate=4e-3, weight_decay=0.05)
        task.calibrate()
        self.outliner = task.outliner
        (self._scratch / "masks.npy").unlink()

    def classifier_views(
        self, examples: Sequence[Example], more: Sequence[Example] = ()
    ) -> tuple[list[Example], np.ndarray]:
        """Return the example behind each of the classifier's views, and the encoded views."""
        chosen = [
            *choose_views([each for each in examples if each.drawn], _DRAWN_VIEWS, self._given.seed),
            *choose_views([each for each in examples if not each.drawn], _LABELLED_VIEWS, self._given.seed),
            *more,
        ]
        encode = partial(
            ClassifierTask.encode, learnt=self._learnt, encoder=self._encoder, outliner=self.outliner
        )
        return chosen, self._encoded("examples", chosen, encode)

    def fit_classifier(self, views: np.ndarray) -> tuple[bytes, TrainingHistory]:
        """Train the classifier, and return the whole prompter's weights with the classifier's history."""
        torch.manual_seed(self._given.seed)
        task = ClassifierTask(views, self._learnt)
        history = self._fit("classifier", task, passes=10, batch=24, rate=3e-3, weight_decay=0.3)
        return serialised(in_one_file(task.classifier, self.outliner).state_dict()), history

    def adapt(
        self, base: Unadapted[PrompterCard], examples: Sequence[Example], unlabelled: Sequence[Example]
    ) -> tuple[bytes, TrainingHistory]:
        """Train the classifier of `base` further, and return the same. The outliner stays as it is.

        On the `unlabelled` frames, it is held to the answers that it gave before.
        """
        known = trained_parts(base.weights, self._encoder.width, base.card.taught, base.card.outlined)
        self.outliner = known[1] and known[1].to(self._encoder.placement.device)
        held = choose_views(unlabelled, _HELD_VIEWS, self._given.seed)
        views = self.classifier_views(examples, held)[1]
        torch.manual_seed(self._given.seed)
        task = AdaptationTask(views, self._learnt, known[0])
        history = self._fit("classifier", task, passes=8, batch=24, rate=2e-3, weight_decay=0)
        return serialised(in_one_file(task.classifier, self.outliner).state_dict()), history

    def _encoded(
        self, name: str, chosen: Sequence[Example], encode: Callable[[Example], Mapping[str, np.ndarray]]
    ) -> np.ndarray:
        def view(number: int) -> Mapping[str, np.ndarray]:
            self._display.advance(title, number, len(chosen))
            return encode(chosen[number])

        torch.manual_seed(self._given.seed)
        self._display.start(title := f"encoding {name}")
        unpack(view, len(chosen), file := self._scratch / f"{name}.npy")
        self._display.finish(title, "done")
        return np.load(file, mmap_mode="r")

    def _fit(
        self, name: str, task: TrainingTask, passes: int, batch: int, rate: float, weight_decay: float
    ) -> TrainingHistory:
        epochs = max(passes, math.ceil(_FEWEST_STEPS / math.ceil(task.examples / batch)))
        schedule = TrainingSchedule(
            "adamw",
            epochs,
            rate,
            batch,
            batch,
            final_rate=1e-5,
            warm_up=0.1,
            weight_decay=weight_decay,
            most_gradient_norm=1.0,
            mixed_precision=True,
        )
        self._display.start(title := f"training the {PROMPTER}'s {name}")
        checkpoint, report = self._scratch / f"{name}.safetensors", partial(self._display.advance, title)
        history = fit(task, with_settings(schedule, self._given), ProcessGroup(), checkpoint, report)
        checkpoint.unlink(missing_ok=True)
        self._display.finish(title, "done")
        return history
