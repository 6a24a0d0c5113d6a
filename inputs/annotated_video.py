"""Finds annotation files, and the picture of a recording that an annotation was drawn on."""

from collections.abc import Sequence
from pathlib import Path

from surgtwin.inputs import InputError, SettingsError, collect
from surgtwin.inputs.annotations.files import SUFFIXES, read_annotations
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.sources import numbered
from surgtwin.inputs.limits import LEAST_FPS, MOST_FPS
from surgtwin.inputs.prompts.file import picture_at
from surgtwin.inputs.video.file_names import visible
from surgtwin.inputs.video.recording import Recording


def annotations_in(paths: Sequence[Path]) -> list[FrameAnnotation]:
    """Read these files, and those in these folders. One error lists all their problems."""
    files = [
        file
        for path in paths
        for file in (
            [f for f in visible(path) if f.suffix.casefold() in SUFFIXES] if path.is_dir() else [path]
        )
    ]
    return [annotation for each in collect(read_annotations, files) for annotation in each]


class AnnotatedVideo:
    """Places annotations on the pictures of one recording."""

    def __init__(self, name: str, recording: Recording, numbering_fps: float | None) -> None:
        """`numbering_fps` is what the numbers in images' names count in, if not as in the recording's own."""
        if numbering_fps is not None and not LEAST_FPS <= numbering_fps <= MOST_FPS:
            raise SettingsError(f"--numbering-fps must lie between {LEAST_FPS} and {MOST_FPS}.")
        self._name, self.source = name, recording.open()
        self._numbering_fps = numbering_fps or recording.numbering_fps

    def size_problem(self, annotation: FrameAnnotation) -> str | None:
        """Return the end of a sentence if the annotation is of another size than the recording."""
        if annotation.is_relative or annotation.size == self.source.size:
            return None
        return "made on a picture of {}×{}, but {} is {}×{}.".format(
            *annotation.size, self._name, *self.source.size
        )

    def picture(self, annotation: FrameAnnotation) -> int:
        """Return the position in the recording of the picture that was annotated."""
        try:
            if problem := self.size_problem(annotation):
                raise InputError(f"The annotations were {problem}")
            if annotation.clock != "name":
                return picture_at(self.source.timeline, annotation.clock, annotation.when)
            if (number := numbered(annotation.source)[1]) is None:
                raise ValueError("its name has no number, so its time is unknown.")
            if self._numbering_fps is None:
                raise SettingsError(
                    f"Give --numbering-fps, the rate that the number in {annotation.source} counts in: "
                    "the video's own for frame numbers from 0, or 1 for seconds."
                )
            return picture_at(self.source.timeline, "time_s", number / self._numbering_fps)
        except ValueError as error:
            raise InputError(f"{annotation.source}: {error}") from None
