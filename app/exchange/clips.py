"""`surgtwin export --format clips`: de-identified video at the recording's rate, with no sound or tags."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from surgtwin.arguments import within
from surgtwin.exchange.export_files import Export, Exported, phases_of
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.inputs import SettingsError
from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.inputs.limits import MOST_HOURS
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.times import TimeFormat
from surgtwin.inputs.text import choose, plain
from surgtwin.inputs.video.source import DamagedPicture, Source
from surgtwin.methods.time_series import lasts_s, segments
from surgtwin.outputs.images import RedactedVideo, ScreenedVideos
from surgtwin.outputs.pseudonyms import Pseudonyms
from surgtwin.stages.base.context import Context
from surgtwin.stages.frames import Sampler
from surgtwin.stages.outside import PrivacySettings
from surgtwin.tables.listing import Listing
from surgtwin.tables.operations import Operation, Operations

_TICKS = 90_000
"""In a second of the clip."""
_PHASE_MARGIN_S, _MOMENT_MARGIN_S = 5, 30
_BT709 = 1
"""FFmpeg's number for that colour space."""


@dataclass(frozen=True)
class Excerpt:
    """Says what a clip shows: a phase, a moment, or with neither the whole operation."""

    phase: str | None = None
    time_s: float | None = None
    margin_s: float = 0

    @classmethod
    def of(
        cls, study: StudyFolder, phase: str | None, time: float | str | None, margin_s: float | None
    ) -> Self:
        """Return the excerpt that a user's options ask for. A phase may be spelt as the report does."""
        if (phase is not None) + (time is not None) != 1 and (phase, time, margin_s) != (None, None, None):
            raise SettingsError("Give a clip either --phase or --time.")
        phases = study.settings.procedure.phases
        by_name = {phase_title(each): each for each in phases} | {each: each for each in phases}
        try:
            phase = phase if phase is None else by_name[choose("phase", phase, by_name)]
            time_s = (
                time
                if time is None
                else TimeFormat().seconds(Row(0, {"--time": str(time).strip()}, ""), "--time")
            )
        except ValueError as problem:
            raise SettingsError(str(problem)) from None
        within("time", time_s, 0, 3600 * MOST_HOURS)
        within("margin", margin_s, 0, 3600 * MOST_HOURS)
        usual_s = _PHASE_MARGIN_S if phase else 0 if time_s is None else _MOMENT_MARGIN_S
        return cls(phase, time_s, usual_s if margin_s is None else margin_s)

    def spans_s(self, operation: Operation) -> list[tuple[float, float]]:
        """Return the stretches of an operation that it asks for. A phase that recurs has several."""
        if self.time_s is not None:
            is_within = self.time_s < operation.frames.time_s[-1] + lasts_s(operation.frames.time_s)[-1]
            spans = [(self.time_s, self.time_s)] * bool(is_within)
        elif not self.phase:
            spans = [(-np.inf, np.inf)]
        elif found := operation.segments:
            is_wanted = np.array([plain(each) == plain(self.phase) for each in operation.phases])[found.phase]
            spans = list(zip(found.start_s[is_wanted], found.end_s[is_wanted], strict=True))
        else:
            spans = []
        return [(start - self.margin_s, end + self.margin_s) for start, end in spans]


def export_clips(
    study: StudyFolder, model: str | None, videos: Sequence[str], folder: Path, excerpt: Excerpt
) -> Exported:
    """Write a clip of each video, with its phases as chapters. Labels give those, or else the model."""
    if study.settings.frames.fps < 1 and study.settings.of(PrivacySettings).blank_outside:
        raise SettingsError(
            "Clips need [frames] fps = 1 or more: a face could pass unseen between two frames."
        )
    export, names = Export(folder, study, "clips", ".mp4"), Pseudonyms(study)
    unlabelled = [video for video in videos if not study.has_labels(video)]
    phases = phases_of(study, model, unlabelled) if model and unlabelled else None
    screened = ScreenedVideos.screen(study, videos)
    reasons = [*(phases.reasons if phases else ()), *screened.screened.reasons]
    chosen = {}
    for operation in Operations(
        Listing(study.root, model if phases and phases.addresses else None, videos, current_only=True)
    ):
        if operation.name not in screened:
            continue
        if spans_s := excerpt.spans_s(operation):
            chosen[operation.name] = operation, spans_s
        elif excerpt.phase and not operation.segments:
            reasons.append(f"{operation.name} has neither labels nor predicted phases.")
        else:
            reasons.append(f"{operation.name} has no {excerpt.phase or 'such time'}.")
    about = {names.stem(video): each.about(["phase"]) for video, (each, _) in chosen.items()}
    sources = screened.screened.paths("frames")
    export.begin({names.stem(video): sources[video] for video in chosen}, **asdict(excerpt), phases=about)
    names.write_key()
    context = Context(study)
    with ProgressDisplay(len(chosen)) as display:
        for video, (operation, spans_s) in chosen.items():
            display.start(video)
            with export.writing(f"{names.stem(video)}.mp4", screened.screened.content(video)) as file:
                recording, report = Sampler.of(context, video).recording, partial(display.advance, video)
                write = partial(_write, file, screened.images(video), operation, spans_s, report)
                try:
                    write(recording.open())
                except DamagedPicture:  # It lies between the frames, so no run has met it.
                    write(recording.examined().open())
            display.finish(video, "clip written")
    failed = screened.screened.failed or bool(phases and phases.failed)
    return Exported(list(chosen), reasons, phases.stand_in if phases else None, failed)


def _write(
    file: Path,
    images: RedactedVideo,
    operation: Operation,
    spans_s: Sequence[tuple[float, float]],
    report: Callable[[int, int], None],
    source: Source,
) -> None:
    """Encode the pictures within the spans, end to end. Nothing else of the recording is copied."""
    time_s, lasts = source.timeline.time_s, lasts_s(source.timeline.time_s)
    positions = np.flatnonzero(
        np.any(
            [
                (time_s + lasts > start + 1e-6) & (time_s < end + (start == end) * 1e-6)
                for start, end in spans_s
            ],
            0,
        )
    )
    ticks = np.round(np.r_[0, lasts[positions].cumsum()] * _TICKS).astype(int).tolist()
    rate = Fraction(1 / np.median(lasts)).limit_denominator(1001)
    height, width = (images.inputs["frames"].sizes[axis] // 2 * 2 for axis in "yx")
    with av.open(file, "w", "mp4", container_options={"movflags": "faststart"}) as container:
        options = {"crf": "20", "preset": "veryfast"}
        stream = container.add_stream(
            "libx264", rate, options, width=width, height=height, time_base=Fraction(1, _TICKS)
        )
        stream.codec_context.colorspace = _BT709
        container.set_chapters(_chapters(operation, time_s[positions], ticks))
        for done, picture in enumerate(images.footage(source, positions.tolist())):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture[:height, :width]), "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=_BT709)
            frame.pts, frame.time_base = ticks[done], Fraction(1, _TICKS)
            container.mux(stream.encode(frame))
            report(done, len(positions))
        container.mux(stream.encode())


def _chapters(operation: Operation, time_s: np.ndarray, ticks: Sequence[int]) -> list[Any]:
    """Return a chapter for each run of one phase among the pictures at `time_s`."""
    if not (found := operation.segments):
        return []
    phase = found.phase_at(time_s)
    return [
        {
            "id": number,
            "start": ticks[first],
            "end": ticks[stop],
            "time_base": Fraction(1, _TICKS),
            "metadata": {"title": phase_title([*operation.phases, "unlabelled"][phase[first]])},
        }
        for number, (first, stop) in enumerate(pairwise(segments(phase)))
    ]
