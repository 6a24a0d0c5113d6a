"""Writes a folder under `models/`. Replacing its card is the commit: until then, the old model is whole."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from surgtwin.inputs import InputError, SettingsError, neurons
from surgtwin.inputs.cards import DIGITS, KEPT, PREVIOUS, PROMPTER, ModelCard, NewerCard, digest_of
from surgtwin.inputs.settings import MODEL_NAME
from surgtwin.inputs.study import StudyFolder
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import replace_file
from surgtwin.storage_schema.store import Store


def folder_for(study: StudyFolder, name: str) -> Path:
    """Return the folder of a phase model. Raise if it may not have that name."""
    if name == PROMPTER:
        raise SettingsError(f"models/{PROMPTER} is the prompter's folder. Give the model another name.")
    if not re.fullmatch(MODEL_NAME, name) or name.endswith(KEPT):
        raise SettingsError(
            f"{name!r} cannot name a model. Use letters, digits, - and _, without {' or '.join(KEPT)}."
        )
    return study.model_folder(name)


@contextmanager
def reserved(study: StudyFolder, name: str) -> Iterator[None]:
    """Hold the lock on training this model, and mark the store as in use. Raise if the lock is taken."""
    with ExitStack() as held:
        held.enter_context(study.store.in_use())
        try:
            held.enter_context(study.store.lock(f"training-{name}").acquire(blocking=False))
        except Timeout:
            raise InputError(f"models/{name} is being trained already. Wait for that to end.") from None
        yield


def note_contents(scratch: Path, contents: Iterable[str]) -> None:
    """Note in a scratch folder which videos it holds frames of, by their content IDs.

    A killed training leaves those frames behind, and forgetting a video must find them.
    """
    for content in contents:
        replace_file(scratch / f"{content}.video", b"")


def scratch_holding(store: Store, contents: Iterable[str]) -> set[Path]:
    """Return the scratch folders that may hold frames of the videos with these content IDs.

    The prompter's is always among them: it is never resumed, and COCO images may be of any video.
    """
    notes = (note for content in contents for note in store.work.glob(f"training/*/{content}.video"))
    return {store.work / "training" / PROMPTER, *(note.parent for note in notes)}


def weights_name(weights: bytes) -> str:
    """Return the file name for these weights, which contains their digest."""
    return f"weights-{digest_of([weights])}.safetensors"


def put_backbone(folder: Path, files: Mapping[str, bytes]) -> str:
    """Write a fine-tuned backbone into a model's folder, and return the name of its subfolder.

    The name contains its digest, so that it leaves the old model's backbone alone.
    """
    name = f"backbone-{digest_of(files[file] for file in sorted(files))}"
    for file, content in files.items():
        replace_file(folder / name / file, content)
    return name


def put_model(folder: Path, card: ModelCard, weights: bytes, digests: Digests) -> None:
    """Write a model. The one that it replaces may have taken days, so it is kept beside the new one."""
    try:
        old = card.read_whole(folder, digests, afresh=True)
    except NewerCard:
        raise
    except InputError:  # There is none, or it is not whole and must not displace one that is.
        old = card
    if old.parts != card.parts:
        copy_model(folder, old, folder.with_name(folder.name + PREVIOUS))
    _commit(folder, card, weights)


def copy_model(folder: Path, card: ModelCard, to: Path) -> None:
    """Copy a model and what is known of its neurons to another folder, in place of any model there."""
    copy_subfolders(folder, card, to)
    for file in (folder / name for name in neurons.FILES if (folder / name).exists()):
        replace_file(to / file.name, file.read_bytes())
    _commit(to, card, (folder / card.weights).read_bytes())


def copy_subfolders(folder: Path, card: ModelCard, to: Path) -> None:
    """Copy those parts of a model that are folders, such as its backbone."""
    for file in (file for part in card.parts for file in folder.glob(f"{part}/[!.]*")):
        replace_file(to / file.relative_to(folder), file.read_bytes())


def _commit(folder: Path, card: ModelCard, weights: bytes) -> None:
    replace_file(folder / card.weights, weights)
    replace_file(folder / card.file, card.model_dump_json(indent=1).encode())
    digest, kept = "[0-9a-f]" * DIGITS, {folder / part for part in card.parts}
    for superseded in set(folder.glob(f"weights-{digest}.safetensors")) - kept:
        superseded.unlink()
    for superseded in set(folder.glob(f"backbone-{digest}")) - kept:
        shutil.rmtree(superseded)
