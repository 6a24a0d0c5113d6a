"""The commands that write `prompts/NAME.csv`."""

from pathlib import Path
from typing import Annotated

import typer

from surgtwin.cli.arguments import ClassNames, StudyFolder, class_names, rate
from surgtwin.inputs.study import Study
from surgtwin.stages.context import Context

commands = typer.Typer()


@commands.command()
def review(
    study: StudyFolder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the link.")] = True,
) -> None:
    """Open a local page to look through the twins, and to give and correct prompts."""
    loaded = Study.load(study)
    from surgtwin.review.server import serve

    serve(loaded, port, browser)


@commands.command()
def import_prompts(
    study: StudyFolder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, help="Or folders of them.")],
    video: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the videos that the annotations name.")
    ] = None,
    mapping: ClassNames = None,
    numbering_fps: Annotated[
        float | None, typer.Option(callback=rate, help="What the numbers in pictures' names count in.")
    ] = None,
) -> None:
    """Add annotations from COCO, LabelMe, CVAT for video or Label Studio to the videos' prompts."""
    loaded, renamed = Study.load(study), class_names(mapping)
    from surgtwin.experiments.prompting import importing

    for name, done in importing.import_prompts(loaded, files, video, renamed, numbering_fps).items():
        kept = f" {done.kept} more were left out, where it had others already." if done.kept else ""
        typer.echo(f"Added {done.added} prompts to prompts/{name}.csv.{kept}")
        if Context(loaded).has_prompter and not done.revision.file.hands_over:
            typer.echo(
                "The prompter now leaves this video alone. A row of kind auto lets it fill in the rest."
            )
