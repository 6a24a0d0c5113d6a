"""The commands that score predictions."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.cli.arguments import AsJson, StudyFolder, rate
from surgtwin.experiments.outputs.folder import OutputFolder
from surgtwin.experiments.scoring.protocol import ABSENT, AVERAGES, Absent, Average, Protocol, Relaxed
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import Study
from surgtwin.models.corruptions import CHOLEC80_C, KINDS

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
    from surgtwin.experiments.scoring.files import score_files
    from surgtwin.experiments.scoring.sheets import Sheets
    from surgtwin.terminal.scores import print_sheets

    protocol = Protocol.choose(relaxed, average, absent)
    scores, notes = score_files(truth, predicted, protocol, fps, first_phase, phase or ())
    sheets = Sheets({predicted.resolve().stem: scores}, notes)
    if out:
        OutputFolder(out, "scores").replace(sheets.files(by_model=False))
    if as_json:
        typer.echo(sheets.as_json(by_model=False))
    else:
        print_sheets(sheets)


@commands.command()
def evaluate(
    study: StudyFolder,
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
    relaxed: RelaxedOption = None,
    average: AverageOption = None,
    absent: AbsentOption = "skip",
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="For the tables. Default: STUDY/evaluation.")
    ] = None,
) -> None:
    """Compare the study's models on its test videos, first computing their predictions."""
    loaded, folder = Study.load(study), out or study / "evaluation"
    robustness = robustness or bool(corruption or severity or first)
    if explanations and robustness:
        raise SettingsError("Ask for --explanations or for --robustness, one at a time.")
    if explanations:
        _audit(loaded, model or [loaded.settings.phase.model], split, folder, as_json)
        return
    from surgtwin.experiments import evaluation
    from surgtwin.experiments.robustness.measuring import measure
    from surgtwin.experiments.robustness.trials import grid
    from surgtwin.terminal.scores import print_robustness, print_sheets

    protocol = Protocol.choose(relaxed, average, absent)
    if robustness:
        found = measure(loaded, model or (), split, protocol, grid(corruption or (), severity or ()), first)
        problems, text, show = found.problems, found.as_json(), partial(print_robustness, found)
        kind, files = "robustness", found.files()
    else:
        sheets, problems = evaluation.evaluate(loaded, model or (), split, protocol)
        text, show = sheets.as_json(by_model=True), partial(print_sheets, sheets)
        kind, files = "scores", sheets.files(by_model=True)
    OutputFolder(folder, kind, loaded.store).replace(files)
    if as_json:
        typer.echo(text)
    else:
        show()
        typer.echo(f"\nAll the tables are in {folder}.")
    if problems:
        raise InputError("\n".join(problems))


def _audit(
    study: Study, models: list[str], part: Literal["test", "val"], folder: Path, as_json: bool
) -> None:
    from surgtwin.experiments.evaluation import audit
    from surgtwin.terminal.scores import print_audit

    audits = audit(study, models, part)
    for each in audits:
        OutputFolder(folder, each.stem, study.store).replace(each.files())
    if as_json:
        typer.echo(json.dumps({"models": {each.model: each.plain() for each in audits}}, indent=1))
        return
    for each in audits:
        print_audit(each)
    typer.echo(f"\nAll the tables are in {folder}.")
