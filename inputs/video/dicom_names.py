"""What DICOM videos are called. Their tags name the patient, so names come from paths alone.

Archives call the first file of every series IM000001, so such a name needs the folders above it. A name does
not depend on the other videos: deleting one patient's file must not give their labels to another.
"""

import re
from contextlib import suppress
from pathlib import Path

from surgtwin.inputs.limits import MOST_BYTES
from surgtwin.inputs.video.file_names import VIDEO_SYNTAX, own_name

INDEX = "dicomdir"
"""The file that lists an export's files, in lower case."""

_COUNTER = re.compile(
    r"(i|im|img|image|se|series|es|vl|vid|video|mov|movie|file)?[-_ ]?\d+([-_]\d+){0,2}", re.IGNORECASE
)


def needs_folders(path: Path, index: Path | None) -> bool:
    """Return whether a DICOM file or folder has a name that recurs in archives, given any DICOMDIR above."""
    is_bare = not path.suffix and not path.is_dir()
    return bool(index or is_bare or _COUNTER.fullmatch(own_name(path)))


def name_by_path(path: Path, videos: Path) -> str:
    """Return the name of a file or folder with those of the folders between it and `videos`."""
    return "_".join([*path.relative_to(videos).parts[:-1], path.name if path.is_dir() else own_name(path)])


def lists_several(index: Path) -> bool:
    """Return whether a DICOMDIR lists more than one video. Each entry gives its file's transfer syntax."""
    with suppress(OSError), index.open("rb") as file:
        return len(re.findall(VIDEO_SYNTAX, file.read(MOST_BYTES))) > 1
    return False
