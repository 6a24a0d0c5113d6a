"""`surgtwin fetch`: copies every hub model that a study names into it, for a machine with no network."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial

from surgtwin.inputs.study import Study
from surgtwin.models import ModelError
from surgtwin.stages.weights import Weights

_SECTIONS = ("prompter", "masks", "depth", "features", "embeddings", "privacy")


def fetch_all(study: Study, extra: Sequence[str], *, update: bool) -> Iterator[str | ModelError]:
    """Copy each model into the study, and yield a sentence or an error for it."""
    settings = study.settings
    wanted = {name: "features" for name in (*extra, settings.training.backbone) if name}
    wanted |= {getattr(settings, section).model: section for section in _SECTIONS}
    for name, section in wanted.items():
        try:
            yield _fetch(study, section, name, update)
        except ModelError as error:
            yield error


def _fetch(study: Study, section: str, name: str, update: bool) -> str:
    find = partial(Weights.find, section, name, study.root, study.store, download=True)
    if not (before := find()).revision:
        if section == "embeddings" and before.local.is_file():
            from surgtwin.models.surgvlp import vocabulary_of

            if (vocabulary := vocabulary_of(before.local)).parent != before.local.parent:
                shutil.copy(vocabulary, before.local.parent)
        return f"{name} is on disk already."
    if update:
        before.move_pin(study.store)
    before.complete_pin(study.store)
    (weights := find()).keep_in_study(study.store)
    changed = " Its files have changed, so its results are stale." * (weights.digest != before.digest)
    return f"{name} is in weights/{weights.local.name}, at revision {weights.revision}.{changed}"
