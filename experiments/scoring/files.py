"""`surgtwin score`: pairs anyone's files of predictions with files of truth."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgtwin.experiments.scoring.frame_metrics import segments
from surgtwin.experiments.scoring.protocol import Protocol
from surgtwin.experiments.scoring.scores import Pair, Scores
from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.labels import PhaseFile, PhaseLabels
from surgtwin.inputs.recording import visible
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.text import nearest, plain, shown, unknown
from surgtwin.stages.model_input import GAP

_SUFFIXES = (".txt", ".csv", ".tsv")
_ENDING = re.compile(r"([-_](phases?|pred|predicted|predictions?))+$", re.IGNORECASE)
_LONGEST_USUAL_PHASE_S = 1800


class Scored(NamedTuple):
    scores: Scores
    unscored: list[str]
    """Videos that have truth and no prediction."""


def score_files(
    truth: Path,
    predicted: Path,
    protocol: Protocol,
    fps: float | None = None,
    first_phase: int = 0,
    phases: Sequence[str] = (),
) -> Scored:
    paths, unscored = _match(truth, predicted)
    true_files, predicted_files = (
        collect(PhaseFile.read, side) for side in zip(*paths.values(), strict=True)
    )
    phases = phases or _phases_in(true_files, predicted_files, first_phase)

    def pair(files: tuple[PhaseFile, PhaseFile]) -> Pair:
        true, found = (file.labels(phases, first_phase) for file in files)
        frames = _frames_to_score(true, found)
        step = float(np.diff(frames).mean()) if len(frames) > 1 else 1.0
        joined = Pair(true.phase_at(frames), found.phase_at(frames), step / (fps or 1))
        if protocol.relaxed and not fps:
            _check_seconds(joined, true.path)
        return joined

    pairs = collect(pair, zip(true_files, predicted_files, strict=True))
    return Scored(Scores(dict(zip(paths, pairs, strict=True)), phases, protocol), unscored)


def _match(truth: Path, predicted: Path) -> tuple[dict[str, tuple[Path, Path]], list[str]]:
    if truth.is_file() and predicted.is_file():
        return {_video(truth): (truth, predicted)}, []
    true, found = _by_video(truth), _by_video(predicted)
    if lacking := [
        f"{shown(path)} has no truth: {unknown('video', video, true)}"
        for video, path in found.items()
        if video not in true
    ]:
        raise InputError("\n".join(lacking))
    return {video: (true[video], path) for video, path in found.items()}, sorted(true.keys() - found.keys())


def _video(path: Path) -> str:
    return _ENDING.sub("", path.stem)


def _by_video(path: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in [path] if path.is_file() else visible(path):
        is_other = file.stem.casefold().endswith(("-tool", "-timestamp")) or file.name == "durations.csv"
        if file.suffix.casefold() not in _SUFFIXES or is_other:
            continue
        if (first := files.setdefault(_video(file), file)) != file:
            raise InputError(f"{shown(first)} and {file.name} are of the same video. Keep one.")
    if not files:
        raise InputError(f"{path} holds no {', '.join(_SUFFIXES)} files of phases.")
    return files


def _phases_in(truth: Sequence[PhaseFile], predicted: Sequence[PhaseFile], first_phase: int) -> Sequence[str]:
    """Cholec80's if the truth fits them, allowing for typing errors; otherwise the truth's own."""
    cholec80 = Procedure().phases
    spelt = list({plain(name): name for file in truth for name in file.spellings}.values())
    if not all(name.isdecimal() for name in spelt):
        return cholec80 if all(nearest(name, cholec80, 0.85) for name in spelt) else spelt
    numbers = [int(name) for file in (*truth, *predicted) for name in file.spellings if name.isdecimal()]
    # Numbers from 1 to 7 that lack --first-phase 1 must meet an error, not an eighth phase.
    if max(numbers) < len(cholec80) + (first_phase or min(numbers) > 0):
        return cholec80
    return [str(number) for number in sorted(set(numbers))]


def _frames_to_score(truth: PhaseLabels, predicted: PhaseLabels) -> np.ndarray:
    """Those of the file with the longer step, as far as both reach."""
    frames, true_frames = predicted.source_frame, truth.source_frame
    steps = np.diff(frames)
    if frames[0] != true_frames[0]:
        raise InputError(
            f"{shown(predicted.path)} starts at frame {frames[0]}, "
            f"but {shown(truth.path)} at {true_frames[0]}."
        )
    # Scored on its own rows, a list of changes or a file with a hole would skip the other frames in silence.
    skips = len(steps) and (steps.max() > GAP * np.median(steps) or np.diff(predicted.phase).all())
    if skips and len(frames) + 1 < len(true_frames):
        raise InputError(
            f"{shown(predicted.path)} has no rows between frames {frames[steps.argmax()]} and "
            f"{frames[steps.argmax() + 1]}. It needs a row for each frame that was sampled."
        )
    truth.check_span(frames, shown(predicted.path))
    coarser = true_frames if truth.row_step > steps.max(initial=0) else frames
    return coarser[coarser <= min(frames[-1], true_frames[-1])]


def _check_seconds(pair: Pair, path: Path) -> None:
    """With the wrong rate, the tolerance of 10 s would be 0.4 s or 250 s."""
    if pair.step_s != 1 or np.median(np.diff(segments(pair.truth))) > _LONGEST_USUAL_PHASE_S:
        raise SettingsError(
            f"The frame column of {shown(path)} does not seem to count seconds. Give its rate: "
            "--fps 25 for Cholec80's own files, even if they have one row a second."
        )
