"""`surgtwin export`: chooses what is written, and where."""

from collections.abc import Sequence
from pathlib import Path

from surgtwin.exchange.clips import Excerpt, export_clips
from surgtwin.exchange.export_files import Exported, export_masks, export_phases, export_tables
from surgtwin.exchange.overlay_video import export_overlay_videos
from surgtwin.flows.launch import keeping_workers
from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import StudyFolder
from surgtwin.outputs.pseudonyms import say_where_the_key_is

FORMATS = {"phases": "phases", "tables": "tables", "coco": "masks", "mp4": "overlay videos", "clips": "clips"}
"""What each format holds."""


@keeping_workers()
def export(
    study: StudyFolder,
    form: str,
    model: str | None,
    videos: Sequence[str],
    folder: Path | None,
    excerpt: Excerpt,
) -> tuple[Path, Exported]:
    """Write the videos' results in one of `FORMATS`. Return the folder, and what went into it."""
    if excerpt != Excerpt() and form != "clips":
        raise SettingsError("--phase, --time and --margin go with --format clips.")
    chosen = model or study.settings.phase.model
    if_any = chosen if model or study.model_folder(chosen).exists() else None
    folder = folder or study.root / "export" / (chosen if form == "phases" else form)
    match form:
        case "phases":
            done = export_phases(study, chosen, videos, folder)
        case "tables":
            done = export_tables(study, if_any, videos, folder)
        case "coco":
            done = export_masks(study, videos, folder)
        case "mp4":
            done = export_overlay_videos(study, if_any, videos, folder)
        case _:
            done = export_clips(study, if_any, videos, folder, excerpt)
    for reason in done.reasons:
        console.print(reason)
    if not done.videos:
        raise InputError(f"There are no {FORMATS[form]} to export. `surgtwin status` says what they lack.")
    if form in ("mp4", "clips"):
        say_where_the_key_is(study)
    return folder, done
