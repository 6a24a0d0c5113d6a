"""The commands that write `prompts/NAME.csv`."""

from pathlib import Path
from typing import Annotated

import typer

from surgtwin.cli.arguments import ClassNames, NumberingFps, StudyArgument, class_names
from surgtwin.study import Study

commands = typer.Typer()


@commands.command()
def review(
    study: StudyArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the link.")] = True,
) -> None:
    """Open a local page to look through the twins, and to give and correct prompts."""
    Study(study).review(port, browser=browser)


@commands.command()
def import_prompts(
    study: StudyArgument,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, help="Or folders of them.")],
    video: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the videos that the annotations name.")
    ] = None,
    mapping: ClassNames = None,
    numbering_fps: NumberingFps = None,
) -> None:
    """Add annotations from COCO, LabelMe, CVAT or Label Studio to the videos' prompts."""
    imported = Study(study).import_prompts(
        files, video=video, map=class_names(mapping), numbering_fps=numbering_fps
    )
    for name, added, left_out in imported.itertuples(index=False):
        others = f" {left_out} more were left out, where it had others already." * bool(left_out)
        typer.echo(f"Added {added} prompts to prompts/{name}.csv.{others}")
