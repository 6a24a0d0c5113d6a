"""The commands that score predictions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.cli.arguments import (
    AsJson,
    ClassNames,
    NumberingFps,
    RecipeOption,
    StudyArgument,
    class_names,
    rate,
)
from surgtwin.evaluation.scoring.protocol import ABSENT, AVERAGES, Absent, Average, Relaxed
from surgtwin.inputs import InputError
from surgtwin.methods.imaging.corruptions import CHOLEC80_C, KINDS
from surgtwin.study import Study

commands = typer.Typer()


def _choices(meanings: Mapping[Average, str] | Mapping[Absent, str]) -> str:
    return " ".join(f"{name}: {meaning}." for name, meaning in meanings.items())


RelaxedOption = Annotated[
    Relaxed | None,
    typer.Option(help="Forgive 10 s at each change of phase, with the published script's bug or without it."),
]
AverageOption = Annotated[
    Average | None, typer.Option(help=f"{_choices(AVERAGES)} Default: video, or phase if relaxed.")
]
AbsentOption = Annotated[Absent, typer.Option(help=_choices(ABSENT))]
FileOrFolder = Annotated[Path, typer.Argument(exists=True, help="A file, or a folder of one for each video.")]


@commands.command()
def score(
    truth: FileOrFolder,
    predicted: FileOrFolder,
    fps: Annotated[
        float | None, typer.Option(callback=rate, help="The rate that the frame column counts in.")
    ] = None,
    relaxed: RelaxedOption = None,
    average: AverageOption = None,
    absent: AbsentOption = "skip",
    first_phase: Annotated[
        int | None, typer.Option(min=0, max=1, help="What phase numbers count from. Default: 0.")
    ] = None,
    phase: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Once for each phase, in order. Default: from the truth."),
    ] = None,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Also write CSV, JSON and Markdown to this folder.")
    ] = None,
) -> None:
    """Score any model's predictions. Files have the columns Frame and Phase."""
    from surgtwin.terminal.scores import print_scores

    score_tables = Study.score_tables(
        truth,
        predicted,
        fps=fps,
        relaxed=relaxed,
        average=average,
        absent=absent,
        first_phase=first_phase,
        phases=phase,
        out=out,
    )
    if as_json:
        typer.echo(score_tables.as_json(by_model=False))
    else:
        print_scores(score_tables)


@commands.command()
def evaluate(
    study: StudyArgument,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this model; repeatable.")
    ] = None,
    split: Annotated[Literal["test", "val"], typer.Option(help="The videos to score.")] = "test",
    explanations: Annotated[
        bool, typer.Option("--explanations", help="Test the explanations instead: SurgX's tables, and more.")
    ] = False,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Score on corrupted videos, and on those of [groups].")
    ] = False,
    corruption: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help=f"{', '.join(KINDS)}, all or none; repeatable. Default: {CHOLEC80_C}."
        ),
    ] = None,
    severity: Annotated[
        list[int] | None, typer.Option(metavar="N", min=1, max=5, help="Repeatable. Default: all five.")
    ] = None,
    first: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the first N videos. The paper takes 10.")
    ] = None,
    folds: Annotated[
        str | None,
        typer.Option(
            metavar="N|loo|COLUMN",
            help="Cross-validate on all labelled videos: in N folds, leaving out each, or by a column of "
            "cases.csv.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="With --folds: trainings of each fold.")] = 3,
    recipe: RecipeOption = "light",
    examples: Annotated[
        list[Path] | None,
        typer.Option(exists=True, help="With --folds: a folder of label files, as for train."),
    ] = None,
    twin: Annotated[
        bool, typer.Option("--twin", help="Score the twin itself, against tool labels and --masks.")
    ] = False,
    masks: Annotated[
        list[Path] | None,
        typer.Option(exists=True, help="Masks of the videos, as COCO, LabelMe or CVAT; repeatable."),
    ] = None,
    mapping: ClassNames = None,
    numbering_fps: NumberingFps = None,
    relaxed: RelaxedOption = None,
    average: AverageOption = None,
    absent: AbsentOption = "skip",
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="For the tables. Default: STUDY/evaluation.")
    ] = None,
) -> None:
    """Compare the study's models on its test videos, first computing their predictions."""
    folder = out or study / "evaluation"
    tables = Study(study).evaluation_tables(
        model,
        split=split,
        explanations=explanations,
        robustness=robustness,
        corruptions=corruption,
        severities=severity or (),
        first=first,
        folds=int(folds) if folds and folds.isdecimal() else folds,
        seeds=seeds,
        recipe=recipe,
        examples=examples or (),
        twin=twin,
        masks=masks or (),
        map=class_names(mapping),
        numbering_fps=numbering_fps,
        relaxed=relaxed,
        average=average,
        absent=absent,
        out=folder,
    )
    from surgtwin.terminal.scores import print_evaluation

    if as_json:
        typer.echo(tables.as_json())
    else:
        print_evaluation(tables)
        typer.echo(f"\nAll the tables are in {folder}.")
    if tables.problems:
        raise InputError("\n".join(tables.problems))
