"""`surgtwin export --format mp4`: a video's frames with their masks, and the explanation below."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

from surgtwin.drawing import colours
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.sentences import FrameSentences
from surgtwin.exchange.export_files import Export, Exported
from surgtwin.flows.results import ResultSet
from surgtwin.inputs.cards import trained_models
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.time_series import clock
from surgtwin.outputs.images import RedactedVideo, ScreenedVideos
from surgtwin.outputs.pseudonyms import Pseudonyms

_RATE = 2
"""Frames a second: slow enough to see the masks. Each frame carries its own time."""
_WIDTH = 854
_CAPTION = 150
_MARGIN = 14
_LINE = 21


def export_overlay_videos(
    study: StudyFolder, model: str | None, videos: Sequence[str], folder: Path
) -> Exported:
    """Write each video as an MP4 with its masks and explanations.

    Without a model, they show the masks alone.
    """
    export = Export(folder, study, "mp4", ".mp4")
    names = Pseudonyms(study)
    if model:
        explained = ExplainedModel.compute(study, trained_models(study, [model])[0], videos)
    results = explained.results if model else ResultSet.compute(study, ["masks"], videos)
    if not results.addresses:
        return Exported.of(results)
    screened = ScreenedVideos.screen(study, list(results.addresses))
    screened.screened.require_complete("The videos could not be screened for frames shot outside the body.")
    sources = results.paths("explanation" if model else "masks")
    export.begin(
        {names.stem(video): at for video, at in sources.items()}, stand_in=results.stand_in, model=model
    )
    names.write_key()
    for video in sources:
        sentences = FrameSentences(explained.open(video)) if model else None
        with export.writing(f"{names.stem(video)}.mp4", results.content(video)) as file:
            _write(file, screened.images(video), sentences, results.stand_in)
    return Exported.of(results)


def _write(file: Path, images: RedactedVideo, sentences: FrameSentences | None, stand_in: str | None) -> None:
    with av.open(file, "w", "mp4", container_options={"movflags": "faststart"}) as container:
        options, height = {"crf": "21", "preset": "veryfast"}, images.size(_WIDTH)[1] + _CAPTION
        stream = container.add_stream("libx264", _RATE, options, width=_WIDTH, height=height)
        for row in range(len(images.time_s)):
            container.mux(stream.encode(av.VideoFrame.from_image(_picture(images, row, sentences, stand_in))))
        container.mux(stream.encode())


def _picture(
    images: RedactedVideo, row: int, sentences: FrameSentences | None, stand_in: str | None
) -> Image.Image:
    frame = images.with_masks(row, _WIDTH)
    picture = Image.new("RGB", (_WIDTH, frame.height + _CAPTION), "#161b23")
    picture.paste(frame)
    pen, top = ImageDraw.Draw(picture), frame.height + 8
    large, small = ImageFont.load_default(19), ImageFont.load_default(15)

    prediction, reasons = (
        (sentences.prediction(row), f"{sentences.reason(row)} {sentences.remarks(row)}")
        if sentences
        else ("", "")
    )
    pen.text((_MARGIN, top), f"{clock(images.time_s[row])}   {prediction}", "white", large)
    if stand_in:
        pen.text((_WIDTH - _MARGIN, top + 3), "Rests on a stand-in model", "#ffb454", small, "ra")
    for number, line in enumerate(textwrap.wrap(reasons, 112, max_lines=4)):
        pen.text((_MARGIN, top + 28 + number * _LINE), line, "#c9d1de", small)
    if (masks := images.inputs.get("masks")) is not None:
        names, left = masks["instance"].to_numpy(), float(_MARGIN)
        for name, colour, present in zip(
            names, colours(len(names)), masks["present"][row].to_numpy(), strict=True
        ):
            if present:
                pen.text((left, picture.height - 26), name, colour, small)
                left += pen.textlength(name, small) + _MARGIN
    return picture
