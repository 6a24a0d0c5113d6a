"""`surgtwin fetch`: copies every hub model that a study names into it, for a machine with no network."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from surgtwin.inputs.settings import ModelSettings
from surgtwin.inputs.study import StudyFolder
from surgtwin.models import ModelError
from surgtwin.stages.base.registry import sections
from surgtwin.stages.base.weights import Weights
from surgtwin.stages.embeddings import EmbeddingSettings
from surgtwin.stages.features import FeatureSettings


class Fetched(NamedTuple):
    """Says what became of one pretrained model."""

    model: str
    on_disk: bool
    message: str


def fetch_all(study: StudyFolder, extra: Sequence[str], *, update: bool) -> Iterator[Fetched]:
    """Copy each pretrained model that the settings name into the study, and the `extra` backbones too."""
    settings = study.settings
    named: list[ModelSettings] = [
        *(FeatureSettings(model=name) for name in (*extra, settings.training.backbone) if name),
        *(settings.of(kind) for kind in sections() if issubclass(kind, ModelSettings)),
    ]
    for name, section in {section.model: section for section in named}.items():
        try:
            yield Fetched(name, True, _fetch(study, section, update))
        except ModelError as error:
            yield Fetched(name, False, str(error))


def _fetch(study: StudyFolder, section: ModelSettings, update: bool) -> str:
    name, find = section.model, partial(Weights.find, section, study.root, study.store, download=True)
    if not (before := find()).revision:
        if isinstance(section, EmbeddingSettings) and before.local.is_file():
            from surgtwin.models.encoders.surgvlp import vocabulary_of

            if (vocabulary := vocabulary_of(before.local)).parent != before.local.parent:
                shutil.copy(vocabulary, before.local.parent)
        return f"{name} is on disk already."
    if update:
        before.move_pin(study.store)
    before.complete_pin(study.store)
    (weights := find()).keep_in_study(study.store)
    changed = " Its files have changed, so its results are stale." * (weights.digest != before.digest)
    return f"{name} is in weights/{weights.local.name}, at revision {weights.revision}.{changed}"
