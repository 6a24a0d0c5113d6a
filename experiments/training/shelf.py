"""Writes a folder under `models/`. Replacing its card is the commit: until then, the old model is whole."""

import hashlib
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.settings import MODEL_NAME
from surgtwin.inputs.study import Study
from surgtwin.stages.model_card import CARD, PREVIOUS, Card, read_card
from surgtwin.storage_schema.durable import replace_file

_DIGITS = 12


def folder_for(study: Study, name: str) -> Path:
    if not re.fullmatch(MODEL_NAME, name) or name.endswith(PREVIOUS):
        raise SettingsError(
            f"{name!r} cannot name a model. Use letters, digits, - and _, without {PREVIOUS}."
        )
    return study.model_folder(name)


def weights_name(weights: bytes) -> str:
    return f"weights-{_digest(weights)}.safetensors"


def put_backbone(folder: Path, files: Mapping[str, bytes]) -> str:
    """Under a name of its own, which is returned, so that it leaves the old model's backbone alone."""
    name = f"backbone-{_digest(*(files[file] for file in sorted(files)))}"
    for file, content in files.items():
        replace_file(folder / name / file, content)
    return name


def put_model(folder: Path, card: Card, weights: bytes) -> None:
    """The model that is replaced may have taken days, so it is kept beside the new one."""
    with suppress(InputError, FileNotFoundError):  # There is none, or it is not whole.
        if ((old := read_card(folder)).weights, old.backbone) != (card.weights, card.backbone):
            kept = folder.with_name(folder.name + PREVIOUS)
            for file in folder.glob(f"{old.backbone}/[!.]*") if old.backbone else ():
                replace_file(kept / file.relative_to(folder), file.read_bytes())
            _commit(kept, old, (folder / old.weights).read_bytes())
    _commit(folder, card, weights)


def _commit(folder: Path, card: Card, weights: bytes) -> None:
    replace_file(folder / card.weights, weights)
    replace_file(folder / CARD, card.model_dump_json(indent=1).encode())
    digest = "[0-9a-f]" * _DIGITS
    for superseded in set(folder.glob(f"weights-{digest}.safetensors")) - {folder / card.weights}:
        superseded.unlink()
    for superseded in set(folder.glob(f"backbone-{digest}")) - {folder / (card.backbone or "")}:
        shutil.rmtree(superseded)


def _digest(*contents: bytes) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:_DIGITS]
