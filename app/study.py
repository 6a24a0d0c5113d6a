"""`surgtwin.Study`: each command as a method. A method imports torch or pandas only when it is called."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from surgtwin.arguments import Names, PathLike, Paths, as_names, as_paths, one_of, within
from surgtwin.evaluation.scoring.protocol import Absent, Average, Protocol, Relaxed
from surgtwin.flows import deployments, launch
from surgtwin.flows.environment import keep_private
from surgtwin.flows.plan import Plan, State, make_plan
from surgtwin.flows.progress import console
from surgtwin.inputs import SettingsError
from surgtwin.inputs.limits import LEAST_FPS, MOST_FPS
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import composed
from surgtwin.maintenance.fetch import fetch_all
from surgtwin.maintenance.garbage_collection import FreedSpace, collect
from surgtwin.maintenance.verify import Health, verify_study
from surgtwin.stages.base.registry import create_study, load_study
from surgtwin.storage_schema import StoreError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from surgtwin.evaluate import Evaluation
    from surgtwin.evaluation.scoring.tables import ScoreTables
    from surgtwin.inputs.card_fields import Calibration
    from surgtwin.maintenance.forget import Forgotten


class Study:
    """Works on a study's folder. Each call reads the settings and the files afresh, as a command does.

    Progress and notices go to standard error, or into the notebook's cell.
    """

    def __init__(self, folder: PathLike) -> None:
        self.root = load_study(folder).root

    def __fspath__(self) -> str:
        return str(self.root)

    def __repr__(self) -> str:
        return f"Study({str(self.root)!r})"

    @classmethod
    def init(cls, folder: PathLike, bundle: PathLike | None = None) -> Self:
        """Make a study's folders and a commented settings file. Nothing that exists is changed.

        With a `bundle`, which is a file from `pack` or a hub name, the study starts with its models.
        """
        root = Path(folder).expanduser()
        if bundle is None:
            create_study(root)
        else:
            keep_private()
            from surgtwin.exchange.unpack import init_from

            init_from(root, bundle if isinstance(bundle, str) else Path(bundle))
        return cls(folder)

    @classmethod
    def demo(cls, folder: PathLike) -> Self:
        """Make a study of phantom operations in a new folder, and take it through every stage."""
        from surgtwin.demo.run import run_demo

        run_demo(Path(folder).expanduser())
        return cls(folder)

    @property
    def videos(self) -> list[str]:
        """Return the names of the recordings in `videos/`."""
        return self._folder.videos

    def run(self, to: Names | None = None, videos: Names | None = None) -> pd.DataFrame:
        """Bring the stages `to` up to date for `videos`; by default, all for all. Return their status.

        A stage that fails stops no other video. It gives a warning, and its row says why.
        """
        plan = self.run_plan(to, chosen := as_names("videos", videos) or None)
        if failed := plan.having(State.FAILED):
            warnings.warn(f"Failed stages: {len(failed)}. {failed[0]}: {failed[0].reason}", stacklevel=2)
        return _status(plan, chosen or self.videos)

    def run_plan(self, to: Names | None = None, videos: Names | None = None) -> Plan:
        """Do what `run` does, and return the plan as it stands afterwards."""
        return launch.run(self._checked_folder(), as_names("to", to), as_names("videos", videos))

    def status(self) -> pd.DataFrame:
        """Return a row for each video and stage: `video`, `stage`, `state` and `reason`."""
        return _status(self.plan(), self.videos)

    def plan(self) -> Plan:
        """Return the steps that `status` lists, with their keys. It computes and downloads nothing."""
        return make_plan(self._checked_folder())

    def open(self, name: str, experiment: str | None = None) -> xr.DataTree:
        """Return one video's results, as `surgtwin.open` does."""
        from surgtwin import results

        return results.open(self, name, experiment)

    def table(self) -> pd.DataFrame:
        """Return a row for each video and frame, as `surgtwin.table` does."""
        from surgtwin.tables.frames import table

        return table(self)

    def segments(self, model: str | None = None, *, labels: bool = True) -> pd.DataFrame:
        """Return a row for each stretch of one phase, as `surgtwin.segments` does."""
        from surgtwin.tables.operations import segments

        return segments(self, model, labels=labels)

    def cases(self, model: str | None = None, *, labels: bool = True) -> pd.DataFrame:
        """Return a row for each operation, as `surgtwin.cases` does."""
        from surgtwin.tables.operations import cases

        return cases(self, model, labels=labels)

    def train(
        self,
        models: Names,
        *more: str,
        recipe: str = "light",
        name: str | None = None,
        examples: Paths = (),
        map: Mapping[str, str] | None = None,
        numbering_fps: float | None = None,
        adapt: bool | None = None,
    ) -> pd.DataFrame:
        """Train phase models or the `"prompter"` on the training videos, first computing what they read.

        Return a row for each: `model`, the `epoch` that was kept, its `val_accuracy`, and any `stand_in`.
        `name` is another folder under `models/`. `examples` are the prompter's datasets, whose classes `map`
        renames; or for `twin-tcn` folders of label files, whose frames count in `numbering_fps`. With
        `adapt`, a model starts from its present weights. That is the default for one that came from a bundle
        or was adapted before.
        """
        wanted, folder = [*as_names("models", models), *more], self._folder
        one_of("recipe", recipe, "light", "paper")
        from surgtwin.training.train import train_models

        within("numbering_fps", numbering_fps, LEAST_FPS, MOST_FPS)
        cards = train_models(
            folder, wanted, recipe, name, as_paths(examples), map or {}, numbering_fps, adapt
        )
        rows = (
            (model, card.training.kept_epoch, card.training.val_accuracy, getattr(card, "stand_in", None))
            for model, card in cards.items()
            if card.training
        )
        return _table(rows, "model", "epoch", "val_accuracy", "stand_in").astype({"val_accuracy": float})

    def calibrate(self, model: str) -> Calibration | None:
        """Calibrate a model that was imported, or trained without it, on `[split] val`."""
        folder = self._folder
        from surgtwin.training.phase.train import calibrate_on_val

        return calibrate_on_val(folder, model).calibration

    def evaluate(self, models: Names | None = None, **options: Any) -> pd.DataFrame:
        """Score trained models on the test videos, first computing their predictions. Return a row for each.

        It takes the options of `evaluation_tables`. The result's `attrs` hold the protocol and the notes.
        """
        tables = self.evaluation_tables(models, **options)
        for problem in tables.problems:
            warnings.warn(problem, stacklevel=2)
        return _figures(tables)

    def evaluation_tables(
        self,
        models: Names | None = None,
        *,
        split: str = "test",
        explanations: bool = False,
        robustness: bool = False,
        corruptions: Names | None = None,
        severities: int | Iterable[int] = (),
        first: int | None = None,
        folds: int | str | None = None,
        seeds: int = 3,
        recipe: str = "light",
        examples: Paths = (),
        twin: bool = False,
        masks: Paths = (),
        map: Mapping[str, str] | None = None,
        numbering_fps: float | None = None,
        relaxed: Relaxed | None = None,
        average: Average | None = None,
        absent: Absent = "skip",
        out: PathLike | None = None,
    ) -> Evaluation:
        """Do what `evaluate` does, and return all the tables that it writes to `out`."""
        folder, protocol = self._folder, Protocol.choose(relaxed, average, absent)
        from surgtwin.evaluate import evaluate
        from surgtwin.evaluation.twin.truth import DrawnMasks

        files, label_files = as_paths(masks), as_paths(examples)
        if label_files and folds is None:
            raise SettingsError("--examples goes with --folds.")
        within("seeds", seeds, 1, 100)
        design = {"folds": folds, "seeds": seeds, "recipe": one_of("recipe", recipe, "light", "paper")}
        design |= {"examples": label_files, "numbering_fps": numbering_fps}
        return evaluate(
            folder,
            as_names("models", models),
            one_of("split", split, "test", "val"),
            protocol,
            _path(out) or self.root / "evaluation",
            explanations=explanations,
            robustness=robustness,
            twin=DrawnMasks(folder, files, map or {}, numbering_fps) if twin or files else None,
            corruptions=as_names("corruptions", corruptions),
            severities=list(severities) if isinstance(severities, Iterable) else [severities],
            first=first,
            folds=None if folds is None else design,
        )

    @classmethod
    def score(cls, truth: PathLike, predicted: PathLike, **options: Any) -> pd.DataFrame:
        """Score any model's files of predictions. It needs no study, and takes `score_tables`' options."""
        return _figures(cls.score_tables(truth, predicted, **options))

    @staticmethod
    def score_tables(
        truth: PathLike,
        predicted: PathLike,
        *,
        fps: float | None = None,
        relaxed: Relaxed | None = None,
        average: Average | None = None,
        absent: Absent = "skip",
        first_phase: int | None = None,
        phases: Names | None = None,
        out: PathLike | None = None,
    ) -> ScoreTables:
        """Do what `score` does, and return all the tables. With `out`, they are also written there."""
        from surgtwin.evaluation.scoring.files import score_files
        from surgtwin.evaluation.scoring.tables import ScoreTables
        from surgtwin.outputs.folder import OutputFolder

        within("fps", fps, 1e-9, 1e9)
        within("first_phase", first_phase, 0, 1)
        (true, found), protocol = as_paths([truth, predicted]), Protocol.choose(relaxed, average, absent)
        scores, notes = score_files(true, found, protocol, fps, first_phase, as_names("phases", phases))
        tables = ScoreTables({found.resolve().stem: scores}, notes)
        if folder := _path(out):
            OutputFolder(folder, "scores").replace(tables.files(by_model=False))
        return tables

    def report(self, models: Names | None = None, *, out: PathLike | None = None) -> Path:
        """Write static pages on the study, each video and each neuron. Return the path of the first page."""
        folder, root = self._folder, _path(out) or self.root / "report"
        from surgtwin.outputs.pseudonyms import say_where_the_key_is
        from surgtwin.report.site import write_report

        for problem in dict.fromkeys(write_report(folder, as_names("models", models), root)):
            console.print(problem)
        say_where_the_key_is(folder)
        return root.resolve() / "index.html"

    def export(
        self,
        format: str = "phases",
        *,
        model: str | None = None,
        videos: Names | None = None,
        out: PathLike | None = None,
        phase: str | None = None,
        time_s: float | str | None = None,
        margin_s: float | None = None,
    ) -> pd.DataFrame:
        """Write results as `"phases"`, `"tables"`, `"coco"`, `"mp4"` or `"clips"`, first computing them.

        A clip shows a `phase` or the moment `time_s`, and `margin_s` on either side; or else the whole
        operation. Return a row for each video: `video`, and whether it was `exported`. `attrs` hold the
        `folder`.
        """
        folder = self._folder
        from surgtwin.exchange.clips import Excerpt
        from surgtwin.exchange.export import FORMATS, export

        wanted = as_names("videos", videos) or folder.videos
        excerpt = Excerpt.of(folder, phase, time_s, margin_s)
        root, done = export(folder, one_of("format", format, *FORMATS), model, wanted, _path(out), excerpt)
        table = _table(((video, video in done.videos) for video in wanted), "video", "exported")
        table.attrs = {"folder": root, "stand_in": done.stand_in, "failed": done.failed}
        return table

    def pack(self, file: PathLike, *, model: str | None = None, licence: str | None = None) -> Path:
        """Write a bundle of the prompter and a phase model for another site, and return its path.

        It holds no name, picture or code. `licence` is that of what they learnt from beside public datasets.
        """
        folder, path = self._folder, Path(file).expanduser()
        from surgtwin.exchange.pack import pack

        pack(folder, path, model, licence)
        return path

    def review(self, port: int = 0, *, browser: bool = True) -> None:
        """Serve the page on which prompts are given and corrected. In a notebook, it returns at once."""
        folder = self._folder
        from surgtwin.review.server import serve

        serve(folder, port, browser)

    def import_prompts(
        self,
        files: Paths,
        *,
        video: str | None = None,
        map: Mapping[str, str] | None = None,
        numbering_fps: float | None = None,
    ) -> pd.DataFrame:
        """Add annotations from COCO, LabelMe, CVAT or Label Studio to the videos' prompts.

        Return a row for each video: `video`, the prompts `added`, and those `left_out` because it had others.
        """
        folder = self._folder
        from surgtwin.exchange.import_prompts import import_prompts

        done = import_prompts(folder, as_paths(files), video, map or {}, numbering_fps)
        return _table(
            ((name, each.added, each.left_out) for name, each in done.items()), "video", "added", "left_out"
        )

    def import_model(
        self,
        file: PathLike,
        *,
        name: str | None = None,
        fps: float = 1.0,
        frame_model: PathLike | None = None,
        relu: bool = False,
        first_output: int | None = None,
    ) -> Path:
        """Read a checkpoint of Surgformer, TeCNO or TimeSformer into `models/`. Return what was written."""
        folder = self._folder
        from surgtwin.exchange.import_model import TeCNOOptions, import_model

        within("fps", fps, LEAST_FPS, MOST_FPS)
        within("first_output", first_output, 0, 10**6)
        tecno = TeCNOOptions(as_paths(frame_model)[0] if frame_model else None, relu, first_output)
        return import_model(folder, as_paths(file)[0], name, fps, tecno)

    def serve(self, port: int = 4200) -> None:
        """Serve the Prefect deployments until it is interrupted. It needs a process of its own."""
        deployments.serve(self._folder, port)

    def fetch(self, models: Names | None = None, *, update: bool = False) -> pd.DataFrame:
        """Copy the pretrained models into `weights/`. Return a row for each, with a `message`."""
        keep_private()
        fetched = fetch_all(self._folder, as_names("models", models), update=update)
        return _table(fetched, "model", "on_disk", "message")

    def verify(self) -> Health:
        """Check every byte of every result and model. Raise a `StoreError` that lists any damage."""
        if (health := verify_study(self._folder)).faults:
            raise StoreError("\n".join(health.faults))
        return health

    def gc(
        self, grace_days: float = 7, *, frames: bool = False, corrupted: bool = False, dry_run: bool = False
    ) -> FreedSpace:
        """Free the results that nothing has referred to for `grace_days`, and with `frames` the frames."""
        within("grace_days", grace_days, 0, float("inf"))
        return collect(
            self._folder, grace_days, evicts_frames=frames, dry_run=dry_run, drops_corrupted=corrupted
        )

    def forget(self, video: str, confirm: Callable[[list[str]], object] | None = None) -> Forgotten:
        """Remove, for good, all that was made from one video. `confirm` gets its names, and may raise."""
        from surgtwin.maintenance.forget import forget

        if not isinstance(video, str):
            raise SettingsError("forget takes the name of one video. Call it once for each.")
        return forget(self._folder, composed(video), confirm)

    @property
    def _folder(self) -> StudyFolder:
        return load_study(self.root)

    def _checked_folder(self) -> StudyFolder:
        for sentence in (folder := self._folder).unused_files():
            console.print(sentence)
        return folder


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _table(rows: Iterable[tuple[Any, ...]], *columns: str) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(rows), columns=columns)


def _status(plan: Plan, videos: Iterable[str]) -> pd.DataFrame:
    rows = ((v, step.id.stage, str(step.state), step.reason) for v in videos for step in plan.of_video(v))
    return _table(rows, "video", "stage", "state", "reason")


def _figures(tables: Evaluation) -> pd.DataFrame:
    """Return an evaluation's figures, with its protocol and notes in `attrs`.

    The notes are printed too, since a figure may rest on a stand-in or be a development figure.
    """
    for note in tables.notes:
        console.print(note)
    figures = tables.figures
    figures.attrs = {"protocol": tables.caption, "notes": list(tables.notes)}
    return figures
