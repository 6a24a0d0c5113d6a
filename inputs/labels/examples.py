"""Operations that are known only by their labels: a folder with `NAME-phase` and `NAME-tool` files."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surgtwin.inputs import InputError, collect
from surgtwin.inputs.labels.numbering import Numbering
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.inputs.limits import MOST_HOURS
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.sidecars import LABELS, PHASE_KINDS, TOOL_KINDS, SidecarFiles
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.source import Timeline

_VIDEO_RATES = (24, 25, 30, 50, 60)
_MOST_SECONDS = 3 * 3600
"""As many pictures would last seven minutes, which no operation does."""


@dataclass(frozen=True)
class LabelledOperation:
    """Holds an operation's tool labels, and its phase at each of their rows."""

    name: str
    tools: ToolLabels
    phase: np.ndarray
    step_s: float
    """From one row to the next."""


def names_in(folder: Path) -> list[str]:
    """Return the operations that a folder has tool labels of."""
    return SidecarFiles(folder, LABELS, ()).names(*TOOL_KINDS) if folder.is_dir() else []


def read_operations(
    folder: Path, names: list[str], settings: Settings, fps: float | None
) -> list[LabelledOperation]:
    """Read those operations of a folder. `fps` is what their frames count in, if the user has said so."""
    files, reader = SidecarFiles(folder, LABELS, names), LabelReader.of(settings)

    def read(name: str) -> LabelledOperation:
        tools = ToolLabels.read(files.first(TOOL_KINDS, name) or folder)
        if not (phase_file := files.first(PHASE_KINDS, name)):
            raise InputError(f"{shown(tools.path)} has no {name}-phase file beside it.")
        if not tools.row_step:
            raise InputError(f"{shown(tools.path)} needs evenly spaced rows, such as one for each second.")
        rate = fps or _rate(tools, reader.tool_rows.fps)
        time_s = (tools.source_frame - tools.source_frame[0]) / rate
        if time_s[-1] > 3600 * MOST_HOURS:
            raise InputError(
                f"At {rate:g} frames a second, {shown(tools.path)} lasts more than {MOST_HOURS} hours."
            )
        phases = replace(reader, phase_rows=Numbering(None, 0)).read_phases(
            phase_file, Timeline(time_s, tools.source_frame)
        )
        if phases.unlabelled_share == 1:
            raise InputError(f"{shown(phase_file)} gives no phase.")
        return LabelledOperation(
            name, tools, phases.phase_at(tools.source_frame), float(np.diff(time_s).mean())
        )

    return collect(read, names)


def _rate(tools: ToolLabels, of_study: float | None) -> float:
    """Return what a file's frames count in. Tool labels have one row a second, or one for every picture."""
    if tools.row_step in _VIDEO_RATES:
        return tools.row_step
    if of_study or (tools.row_step == 1 and len(tools.source_frame) <= _MOST_SECONDS):
        return of_study or 1
    raise InputError(
        f"{shown(tools.path)} has no video that could say what its frames count in. "
        "Give --numbering-fps: 1 if they count seconds, or else the recording's rate."
    )
