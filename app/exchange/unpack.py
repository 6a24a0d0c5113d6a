"""`surgtwin init --from`: a study that starts with a bundle's models, settings and pins.

The whole study is first made and checked in a hidden folder. Only then is it moved to where nothing lies yet.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from surgtwin.exchange.bundle import README, Bundle, Manifest
from surgtwin.exchange.bundle_checks import check_models
from surgtwin.exchange.bundle_text import description, place_of, stand_in_notice
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import cards_in
from surgtwin.inputs.settings import with_values
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import SETTINGS_FILE
from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.stages.base.pins import Pin
from surgtwin.stages.base.registry import create_study, load_study, settings_template
from surgtwin.stages.base.weights import pin_of, put_pin
from surgtwin.storage_schema.durable import PARTIAL, read_json, remove, rename, replace_file

ON_HUB = "bundle.zip"
ABOUT = "BUNDLE.txt"
"""In the study: the bundle's description, with its licences."""


def init_from(root: Path, source: str | Path) -> None:
    """Make a study from a bundle's file or hub name, or add the bundle to a study that it fits.

    Nothing that exists is changed.
    """
    path = _fetched(source)
    bundle, digest = Bundle.read(path)
    root = root.resolve()
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    staging = nearest / f".{uuid.uuid4().hex}{PARTIAL}"
    try:
        try:
            staged = unpack_afresh(bundle, digest, staging / root.relative_to(nearest))
        except (InputError, ModelError) as error:
            raise InputError(f"{path.name} cannot be used as a bundle. {error}") from None
        if (root / SETTINGS_FILE).exists():
            _check_fits(load_study(root), staged, bundle.manifest)
        for model in _installed(root, bundle, digest):
            shutil.rmtree(staged.model_folder(model))
        with ExitStack() as undo:
            for entry in _lacking(staging, nearest):
                rename(entry, target := nearest / entry.relative_to(staging))
                undo.callback(remove, target)
            undo.pop_all()
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    console.print(f"{description(bundle)}\nIts SHA-256 is {digest}.")


def unpack_afresh(bundle: Bundle, digest: str, root: Path) -> StudyFolder:
    """Make a study of a bundle in a new folder. Raise unless its settings and models are sound."""
    text = with_values(settings_template(), _values(bundle.manifest), "as the bundle needs it")
    replace_file(root / SETTINGS_FILE, text.encode())
    create_study(root)
    for name, content in bundle.files.items():
        if name != README:
            replace_file(root / name, content)
    replace_file(root / ABOUT, description(bundle).encode())
    check_models(study := load_study(root), bundle)
    for folder, kind in cards_in(study):
        card = kind.read(folder).model_copy(update={"bundle": digest, "adapted_from": None})
        replace_file(folder / kind.file, card.model_dump_json(indent=1).encode())
    remove(study.store.root)  # It has only the digests of files that are about to move.
    for pin in _pins(bundle.manifest):
        put_pin(pin, study.store)
    return study


def _fetched(source: str | Path) -> Path:
    """Return a bundle's file. A mistyped path is not sent to the hub."""
    if (path := Path(source).expanduser()).exists():
        return path
    name, _, revision = str(source).partition("@")
    if isinstance(source, Path) or not hub.is_name(name, Path()):
        raise SettingsError(f"{source} is neither a file nor a hub name (owner/name).")
    return hub.current_file(name, ON_HUB, revision or None)


def _values(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Return all that a bundle sets, by section and key."""
    values = {section: dict(each) for section, each in manifest.settings.items()}
    for section, weights in manifest.pretrained.items():
        values.setdefault(section, {})["model"] = weights.hub.name if weights.hub else place_of(section)
    return values | {"phase": {"model": manifest.model}}


def _pins(manifest: Manifest) -> Iterator[Pin]:
    for section, weights in manifest.pretrained.items():
        if weights.hub:
            stand_in = stand_in_notice(section) if weights.is_stand_in else None
            named = {key: value for key, value in weights.hub.model_dump(mode="json").items() if value}
            yield named | {"digest": weights.digest, "stand_in": stand_in}


def _check_fits(study: StudyFolder, staged: StudyFolder, manifest: Manifest) -> None:
    """Raise unless a study that exists has the settings and the pins that the bundle needs."""
    own, needed = (each.settings.model_dump(mode="json") for each in (study, staged))
    # Weights that are not on the hub may lie anywhere, and are known by their digest.
    free = {(section, "model") for section, weights in manifest.pretrained.items() if not weights.hub}
    lines = [
        f"[{section}] {key} = {json.dumps(needed[section][key], ensure_ascii=False)}"
        for section, values in _values(manifest).items()
        for key in values
        if own[section][key] != needed[section][key] and (section, key) not in free
    ]
    if lines:
        raise SettingsError(
            "\n".join(
                [
                    f"{study.root} has a {SETTINGS_FILE} already, and the bundle needs other settings:",
                    *lines,
                    "Nothing was changed. Set these, or move that file away, or start another study.",
                ]
            )
        )
    for pin in _pins(manifest):
        if pin_of(pin["name"], study.root, study.store).get("digest", pin["digest"]) != pin["digest"]:
            raise SettingsError(
                f"{study.root} uses another revision of {pin['name']} than the bundle needs. "
                "Nothing was changed. Start another study."
            )


def _installed(root: Path, bundle: Bundle, digest: str) -> list[str]:
    """Return those of a bundle's models that a study has from it already. Raise if another is in the way."""
    there = [model for model in bundle.models if (root / "models" / model).exists()]
    for model in there:
        if digest not in (read_json(file).get("bundle") for file in (root / "models" / model).glob("*.json")):
            raise SettingsError(
                f"{root} has a models/{model} already. Nothing was changed. "
                "Move it away, or start another study."
            )
    return there


def _lacking(staged: Path, target: Path) -> Iterator[Path]:
    """Yield the files and folders in `staged` that `target` lacks, and the settings last of all."""
    for entry in sorted(staged.iterdir(), key=lambda entry: entry.name == SETTINGS_FILE):
        if not os.path.lexists(same := target / entry.name):
            yield entry
        elif entry.is_dir():
            yield from _lacking(entry, same)
