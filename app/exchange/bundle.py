"""A bundle's file: a ZIP of trained models, with a manifest of what they need and what they learnt from."""

import hashlib
import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from surgtwin.inputs import InputError
from surgtwin.inputs.cards import DIGITS, PROMPTER
from surgtwin.inputs.text import first_problem
from surgtwin.models.runtime.hub import NAME

MANIFEST, README = "bundle.json", "README.txt"
FORMAT = 1

SETTINGS = {
    "procedure": ("instances", "instruments", "phases"),
    "frames": ("fps", "longest_side"),
    "masks": ("profile", "tracker"),
    "depth": ("profile",),
    "features": ("restore_colours",),
}
"""All that a bundle may set, beside which models are used. None names a file, a host or any code."""

MOST_BYTES = 2 * 10**9
_MOST_JSON_BYTES = 16 * 10**6
_MODEL = r"[a-z][a-z-]{0,39}"
_DIGEST = f"[0-9a-f]{{{DIGITS}}}"
_MEMBER = (
    rf"{re.escape(README)}|models/{_MODEL}/((card|prompter|neurons)\.json|weights-{_DIGEST}\.safetensors"
    rf"|backbone-{_DIGEST}/((preprocessor_)?config\.json|model\.safetensors))"
)
_AS_WRITTEN = "Use the file as `surgtwin pack` wrote it, not unpacked or zipped again."

Line = Annotated[str, Field(pattern=r"^\P{C}+$", max_length=500)]
"""Text that is safe to print."""
Section = Literal["prompter", "masks", "depth", "features"]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class HubPin(_Record):
    """Names one revision of a model on the hub."""

    name: Annotated[str, Field(pattern=f"^{NAME}$")]
    revision: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
    files: tuple[Line, ...]


class Pretrained(_Record):
    """Identifies pretrained weights that the bundle's models need, and that it does not hold."""

    digest: Annotated[str, Field(pattern="^[0-9a-f]{24}$")]
    hub: HubPin | None
    """None if the site that packed it had them in a folder."""
    is_stand_in: bool
    licence: Line


class Licensed(_Record):
    """Names something that a model has learnt from, and its licence."""

    name: Line
    licence: Line


class BundleScores(_Record):
    """Holds the phase model's figures at the site that packed it, over all the videos together."""

    figures: dict[Line, float]
    protocol: Line
    part: Literal["test", "val"]
    videos: int
    prompted: int
    """How many of them had users' prompts."""
    from_predictions: int
    """How many had labels that began as predictions."""


class Manifest(_Record):
    """Describes a bundle, and vouches for each of its other files."""

    format_version: Literal[1] = 1
    written_by: Line
    model: Annotated[str, Field(pattern=f"^{_MODEL}$")]
    """The phase model's folder under `models/`."""
    settings: dict[str, dict[str, Any]]
    pretrained: dict[Section, Pretrained]
    learnt_from: dict[Line, tuple[Licensed, ...]]
    """By model."""
    scores: BundleScores | None
    calibrated_on: int
    """The number of videos; 0 if it gives no probabilities."""
    files: dict[str, str] = {}
    """Their SHA-256."""

    @field_validator("settings")
    @classmethod
    def _may_be_set(cls, settings: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for section, values in settings.items():
            if barred := values.keys() - SETTINGS.get(section, ()):
                raise ValueError(f"a bundle may not set {f'[{section}] {min(barred)}'!r}")
        return settings


@dataclass(frozen=True)
class Bundle:
    """Holds a bundle in memory. Its files are named by their paths in a study."""

    manifest: Manifest
    files: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> tuple[Self, str]:
        """Return the bundle in a file, and that file's SHA-256. Raise unless it is whole, and only data."""
        if path.is_dir():
            raise InputError(f"{path} is a folder. {_AS_WRITTEN}")
        try:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                members = {each.filename: each for each in archive.infolist() if not each.is_dir()}
                if MANIFEST not in members:
                    raise ValueError(f"it has no {MANIFEST} at its top. {_AS_WRITTEN[:-1]}")
                _check_sizes(list(members.values()))
                manifest = _manifest(_content(archive, members.pop(MANIFEST)))
                _check_names(manifest, set(members))
                bundle = cls(manifest, {name: _content(archive, each) for name, each in members.items()})
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if changed := [name for name, found in bundle.digests.items() if found != manifest.files[name]]:
                raise ValueError(f"its {changed[0]} has other bytes than were packed")
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path.name} is damaged, or is no bundle ({error}). Copy it again.") from None
        except ValueError as error:
            raise InputError(f"{path.name} cannot be used as a bundle: {error}.") from None
        return bundle, digest

    @property
    def digests(self) -> dict[str, str]:
        """Return the SHA-256 of each of its files."""
        return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(self.files.items())}

    def zipped(self) -> bytes:
        """Return the bytes of its file. They tell nothing of when or where it was made."""
        manifest = self.manifest.model_copy(update={"files": self.digests}).model_dump_json(indent=1).encode()
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, content in [(MANIFEST, manifest), *sorted(self.files.items())]:
                (member := zipfile.ZipInfo(name)).external_attr = 0o644 << 16
                archive.writestr(member, content)
        return buffer.getvalue()

    @property
    def models(self) -> list[str]:
        """Return the names of the folders under `models/` that it has."""
        return sorted({name.split("/")[1] for name in self.files if name != README})


def is_bundle(path: Path) -> bool:
    """Say whether a file is a ZIP with a bundle's manifest."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()


def _manifest(content: bytes) -> Manifest:
    try:
        return Manifest.model_validate_json(content)
    except ValidationError as error:
        later = (each["input"] for each in error.errors() if each["loc"] == ("format_version",))
        if isinstance(version := next(later, None), int) and version > FORMAT:
            raise ValueError(
                f"it has format {version}, and this surgtwin reads formats up to {FORMAT}. Upgrade surgtwin"
            ) from None
        raise ValueError(f"its {MANIFEST} is not valid: {first_problem(error)}") from None


def _check_sizes(members: list[zipfile.ZipInfo]) -> None:
    is_too_large = sum(each.file_size for each in members) > MOST_BYTES or any(
        each.file_size > _MOST_JSON_BYTES for each in members if not each.filename.endswith(".safetensors")
    )
    if is_too_large:
        raise ValueError("it would unpack to more than any models need")
    # Other methods do not stop at the size that is declared.
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
        raise ValueError(f"it is compressed in another way. {_AS_WRITTEN[:-1]}")


def _check_names(manifest: Manifest, names: set[str]) -> None:
    own = tuple(f"models/{model}/" for model in (manifest.model, PROMPTER))
    for name in sorted(names):
        if not (name in manifest.files and re.fullmatch(_MEMBER, name) and name.startswith((*own, README))):
            raise ValueError(f"it holds {name!r}, which is no part of one")
    if missing := manifest.files.keys() - names:
        raise ValueError(f"it lacks {min(missing)!r}")


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size)
