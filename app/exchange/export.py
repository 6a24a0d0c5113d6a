"""`surgtwin export`: chooses what is written, and where."""

from collections.abc import Sequence
from pathlib import Path

from surgtwin.exchange.export_files import export_masks, export_phases
from surgtwin.exchange.overlay_video import export_overlay_videos
from surgtwin.flows.launch import keeping_workers
from surgtwin.flows.progress import console
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.outputs.pseudonyms import say_where_the_key_is

FORMATS = {"phases": "phases", "coco": "masks", "mp4": "overlay videos"}
"""What each format holds."""


def export(
    study: StudyFolder, form: str, model: str | None, videos: Sequence[str], folder: Path | None
) -> tuple[Path, ResultSet]:
    """Write the videos' results in one of `FORMATS`. Return the folder, and the results that went into it."""
    chosen = model or study.settings.phase.model
    folder = folder or study.root / "export" / (chosen if form == "phases" else form)
    if form == "phases":
        results = export_phases(study, chosen, videos, folder)
    elif form == "coco":
        results = export_masks(study, videos, folder)
    else:
        explains = model or study.model_folder(chosen).exists()
        with keeping_workers():
            results = export_overlay_videos(study, chosen if explains else None, videos, folder)
    for reason in results.reasons:
        console.print(reason)
    if not results.addresses:
        raise InputError(f"There are no {FORMATS[form]} to export. `surgtwin status` says what they lack.")
    if form == "mp4":
        say_where_the_key_is(study)
    return folder, results
