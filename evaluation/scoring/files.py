"""`surgtwin score`: pairs anyone's files of predictions with files of truth."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgtwin.evaluation.scoring.label_use import LabelUse
from surgtwin.evaluation.scoring.phase_names import HOW_TO_NAME, phases_in
from surgtwin.evaluation.scoring.protocol import TOLERANCE_S, Protocol
from surgtwin.evaluation.scoring.scores import PhasePair, Scores
from surgtwin.evaluation.scoring.tables import TIMING_TITLES, TITLES
from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.labels.rows import UNLABELLED, PhaseFile, PhaseLabels
from surgtwin.inputs.text import plain, shown, unknown
from surgtwin.inputs.video.file_names import visible
from surgtwin.inputs.video.source import GAP
from surgtwin.methods.time_series import segments
from surgtwin.storage_schema.durable import read_json
from surgtwin.storage_schema.outputs import DURATIONS, RECORD

_SUFFIXES = (".txt", ".csv", ".tsv")
_ENDING = re.compile(r"([-_](phases?|pred|predicted|predictions?))+$", re.IGNORECASE)
_OUR_TABLES = {DURATIONS, *(f"scores-{name}.csv" for name in (*TITLES, *TIMING_TITLES, "labels"))}
_LONGEST_USUAL_PHASE_S = 1800


class FileScores(NamedTuple):
    """Holds the scores of a set of files, and notes on what was left out or may mislead."""

    scores: Scores
    notes: list[str]


def score_files(
    truth: Path,
    predicted: Path,
    protocol: Protocol,
    fps: float | None = None,
    first_phase: int | None = None,
    phases: Sequence[str] = (),
) -> FileScores:
    """Score a file or folder of predicted phases against the truth, pairing a folder's files by video."""
    paths, unscored = _match(truth, predicted)
    paths, remarks = _without_training_videos(paths)
    true_files, predicted_files = (
        collect(PhaseFile.read, side) for side in zip(*paths.values(), strict=True)
    )
    if len(set(map(plain, phases))) < len(phases):
        raise SettingsError("--phase names one phase twice.")
    phases = phases or phases_in(true_files, predicted_files, first_phase or 0)
    truths: dict[str, PhaseLabels] = {}

    def pair(files: tuple[PhaseFile, PhaseFile]) -> PhasePair:
        try:
            true, found = (file.labels(phases, first_phase or 0) for file in files)
        except InputError as error:
            raise InputError(f"{error}\n{HOW_TO_NAME}" if "known phase" in str(error) else error) from None
        frames = _frames_to_score(true, found)
        step = float(np.diff(frames).mean()) if len(frames) > 1 else 1.0
        truths[_video(true.path)] = PhaseLabels(true.path, frames, true.phase_at(frames))
        if not len(frames := frames[true.phase_at(frames) != UNLABELLED]):
            raise InputError(f"{shown(true.path)} gives no phase to any frame that is predicted.")
        if len(lacking := frames[found.phase_at(frames) == UNLABELLED]):
            raise InputError(
                f"{shown(found.path)} predicts no phase for frame {lacking[0]}, which has a label."
            )
        joined = PhasePair(true.phase_at(frames), found.phase_at(frames), step / (fps or 1))
        if protocol.relaxed and not fps:
            _check_seconds(joined, true.path)
        return joined

    pairs = collect(pair, zip(true_files, predicted_files, strict=True))
    if first_phase is None:
        _check_counting(pairs)
    notes = [f"Not scored, for lack of a prediction: {', '.join(unscored)}."] if unscored else []
    notes += remarks + LabelUse(truths).notes
    if protocol.relaxed and fps and _usual_phase_s(pairs) < TOLERANCE_S:
        notes.append(
            f"At --fps {fps:g}, most true phases are shorter than the {TOLERANCE_S} s that are forgiven. "
            "If the frame column counts seconds, these figures are inflated: give --fps 1."
        )
    return FileScores(Scores(dict(zip(paths, pairs, strict=True)), phases, protocol), notes)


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


def _without_training_videos(
    paths: dict[str, tuple[Path, Path]],
) -> tuple[dict[str, tuple[Path, Path]], list[str]]:
    """An export of ours records what its model has learnt from. Those videos never mix with the others."""
    record = read_json(next(iter(paths.values()))[1].with_name(RECORD), learnt_from=dict)
    learnt = [
        video
        for video, (_, file) in paths.items()
        if file.name.removesuffix("-phase.txt") in record.get("learnt_from", ())
    ]
    if not learnt:
        return paths, []
    if len(learnt) == len(paths):
        return paths, ["The model has learnt from every one of these videos, so this is no test of it."]
    held_out = {video: pair for video, pair in paths.items() if video not in learnt}
    return held_out, [f"Not scored, because the model has learnt from them: {', '.join(learnt)}."]


def _video(path: Path) -> str:
    return _ENDING.sub("", path.stem)


def _by_video(path: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in [path] if path.is_file() else visible(path):
        is_other = file.stem.casefold().endswith(("-tool", "-timestamp")) or file.name in _OUR_TABLES
        if file.suffix.casefold() not in _SUFFIXES or is_other:
            continue
        if (first := files.setdefault(_video(file), file)) != file:
            raise InputError(
                f"{shown(first)} and {file.name} are of the same video. Put them in separate folders."
            )
    if not files:
        raise InputError(f"{path} holds no {', '.join(_SUFFIXES)} files of phases.")
    return files


def _frames_to_score(truth: PhaseLabels, predicted: PhaseLabels) -> np.ndarray:
    """Return the frames of the file with the longer step, as far as both files reach."""
    frames, true_frames = predicted.source_frame, truth.source_frame
    steps = np.diff(frames)
    if frames[0] != true_frames[0]:
        raise InputError(
            f"{shown(predicted.path)} starts at frame {frames[0]}, "
            f"but {shown(truth.path)} at {true_frames[0]}."
        )
    # Scored on its own rows, a list of changes or a file with a hole would skip the other frames in silence.
    if len(steps):
        is_gap = np.diff(predicted.phase).all() | (steps > GAP * np.median(steps))
        predicted.check_gaps(is_gap, true_frames)
    truth.check_span(frames, shown(predicted.path))
    coarser = true_frames if truth.row_step > steps.max(initial=0) else frames
    return coarser[coarser <= min(frames[-1], true_frames[-1])]


def _check_seconds(pair: PhasePair, path: Path) -> None:
    """Raise unless the frame column seems to count seconds.

    With the wrong rate, the tolerance of 10 s would be 0.4 s or 250 s.
    """
    if pair.step_s != 1 or _usual_phase_s([pair]) > _LONGEST_USUAL_PHASE_S:
        raise SettingsError(
            f"The frame column of {shown(path)} does not seem to count seconds. Give its rate: "
            "--fps 25 for Cholec80's own files, even if they have one row a second."
        )


def _usual_phase_s(pairs: Sequence[PhasePair]) -> float:
    return float(np.median(np.concatenate([np.diff(segments(each.truth)) * each.step_s for each in pairs])))


def _check_counting(pairs: Sequence[PhasePair]) -> None:
    """Raise if one side's phases seem to count from 1.

    Numbers from 1 give themselves away by a 7. Where that never occurs, they do so by their shift.
    """
    truth, predicted = (np.concatenate(side) for side in list(zip(*pairs, strict=True))[:2])
    for early, late, whose in ((truth, predicted, "predictions"), (predicted, truth, "truth")):
        if len(np.unique(early)) > 2 and late.min() > 0 and np.mean(late - 1 == early) > 0.5:
            raise SettingsError(
                f"The phases of the {whose} seem to count from 1. If so, give --first-phase 1; if not, 0."
            )
