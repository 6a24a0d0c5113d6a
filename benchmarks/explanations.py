"""Explanations of Cholec80's first five videos, each left out in turn with no clicks, and their speed."""

import argparse
import re
import tempfile
import time
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import surgtwin
from fact_check import false_facts
from footage import VIDEOS
from phases import five_study, label_files
from surgtwin.evaluation.explanations.ablation import twin_metrics
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.reasons import evidence_table, reason_table
from surgtwin.methods.surgx.adaptation import EmbeddingSpace
from surgtwin.methods.surgx.auc import auc_table
from surgtwin.methods.surgx.encoder_check import EncoderCheck, ProbeSample
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.models.encoders.sentences import SentenceEncoder
from surgtwin.models.runtime import hub
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.probe import ConceptSettings, ProbeLabels
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.embeddings import Embeddings
from surgtwin.storage_schema.reader import open_result

MODELS = ["twin-tcn-offline", "twin-tcn", "tecno"]


def encoder(root: Path) -> None:
    """Each video is scored by an adaptation to the other four."""
    surgtwin.Study(root).run("embeddings")
    context, samples = Context(load_study(root)), []
    for video in VIDEOS:
        embeddings = open_result(context.store.path(context.store.index(video)["embeddings"]))
        known = ProbeLabels.of(context, video).read({"embeddings": embeddings})
        samples.append(ProbeSample(embeddings["embedding"].to_numpy(), known, {}))
    embed = Embeddings.configure(context, None).embed_texts
    for adapts in (False, True):
        check = EncoderCheck(samples, embed, adapts=adapts, is_surgical=False)
        print(
            check.finding, dict(zip(check.captions, check.result.each[:, 0].round(2).tolist(), strict=True))
        )
    by_video = {}
    for video, own in zip(VIDEOS, samples, strict=True):
        others = EncoderCheck(
            [each for each in samples if each is not own], embed, adapts=True, is_surgical=False
        )
        cosines = others.space.frames(own.embedding) @ others.space.texts(embed(others.captions)).T
        labels = np.array([own.labelled[caption] for caption in others.captions]).T > 0
        by_video[video] = np.nanmean(auc_table(cosines, labels).diagonal())
    print("Mean tool AUC on each video left out:", pd.Series(by_video).round(3).to_dict(), flush=True)


def left_out(scratch: Path, video: str, model: str) -> ExplainedModel:
    """Explain a video by a model of the other four, which also learns from label files if it can."""
    split = {"split.train": [each for each in VIDEOS if each != video], "split.test": [video]}
    study, name = five_study(scratch, split | {"training.calibration_folds": 0}), f"{video}-{model}"
    if not (study.root / "models" / name).exists():
        study.train(model, name=name, examples=[label_files(scratch, 6, 40)] * model.startswith("twin"))
    return ExplainedModel.compute(load_study(study), name, [video])


def reasons(scratch: Path, models: list[str], videos: list[str]) -> None:
    judge, rows = SentenceEncoder(hub.download(ConceptSettings().sentence_encoder)).embed_texts, []
    for model, video in product(models, videos):
        explained = left_out(scratch, video, model)
        scene, said = (
            explained.open(video)["scene"].load(),
            explained.open(video)["explanation"]["reason"].to_numpy(),
        )
        false = [fact for row, reason in enumerate(said.tolist()) for fact in false_facts(reason, row, scene)]
        evidence, metrics = evidence_table(explained), twin_metrics(explained, judge)
        rows.append(
            {"model": model, "video": video, **reason_table(explained).loc[video], "false facts": len(false)}
        )
        rows[-1] |= {
            f"{kind}: {side}": row[side] for kind, row in evidence.iterrows() for side in ("cited", "other")
        }
        for kind, row in metrics.filter(regex="mean|shuffled|: p").iterrows():
            rows[-1] |= {f"{kind}: {name}": value for name, value in row.items()}
        print(model, video, *false[:3], *said[:: len(said) // 10], sep="\n  ", flush=True)
    for model, table in pd.DataFrame(rows).set_index(["model", "video"]).groupby("model"):
        print(model, table.droplevel(0).T.assign(mean=table.mean()).round(3).to_string(), sep="\n")


def shortcut(scratch: Path, models: list[str], _: list[str]) -> None:
    """The training labels say "clipping" wherever the irrigator is in view.

    Do the reasons for that name it?
    """
    root = five_study(scratch).root
    for video in VIDEOS:
        phases, tools = (
            pd.read_csv(root / f"labels/{video}-{kind}.txt", sep="\t") for kind in ("phase", "tool")
        )
        phases.loc[phases["Frame"].isin(tools.query("Irrigator == 1")["Frame"]), "Phase"] = "ClippingCutting"
        (root / f"labels/{video}-phase.txt").unlink()
        phases.to_csv(root / f"labels/{video}-phase.txt", sep="\t", index=False)
    try:
        for model in models:
            study = five_study(
                scratch, {"split.train": VIDEOS[1:], "phase.model": model, "training.calibration_folds": 0}
            )
            study.train(model)
            study.run("explanation", "video01")
            case = study.open("video01")
            is_fooled = (case["phase/predicted"] == 2) & case["masks/present"].sel(instance="irrigator")
            said = case["explanation/reason"].to_numpy()[is_fooled.to_numpy()].tolist()
            named = sum(
                bool(re.search("irrigator (is|has)( been| just come)? (in|at)", each)) for each in said
            )
            print(
                f"{model}: {named} of {len(said)} reasons name the irrigator, as in "
                f"{said[len(said) // 2 :][:1]}",
                flush=True,
            )
    finally:
        for video in VIDEOS:
            (root / f"labels/{video}-phase.txt").unlink()


def scale(root: Path) -> None:
    """256 neurons over 40 operations of 2,300 frames, of random numbers, read from Zarr."""
    random, videos = np.random.default_rng(0), []
    for number in range(40):
        arrays = {
            "activation": (("frame", "neuron"), random.standard_normal((2300, 256), np.float32).clip(0)),
            "embedding": (("frame", "feature"), random.standard_normal((2300, 768), np.float32)),
        }
        xr.Dataset(arrays, {"time_s": ("frame", np.arange(2300.0))}).to_zarr(
            path := root / f"{number}.zarr", consolidated=False
        )
        videos.append(
            dict.fromkeys(["phase", "embeddings"], xr.open_dataset(path, cache=False, consolidated=False))
        )
    tracemalloc.start()
    for count in (10, 40):
        tracemalloc.reset_peak()
        began = time.perf_counter()
        ProbeSet(videos[:count]).examples([ExampleSelection()], EmbeddingSpace.unadapted(768))
        seconds, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
        print(f"{count} operations: {seconds:.1f} s, {peak / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["reasons", "shortcut", "encoder", "scale"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--videos", nargs="+", default=VIDEOS)
    parser.add_argument("--keep", type=Path, help="A folder to leave the studies in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).resolve()
        for part in (part for part in (reasons, shortcut) if part.__name__ in options.parts):
            part(scratch, options.models, options.videos)
        if "encoder" in options.parts:
            encoder(five_study(scratch).root)
        if "scale" in options.parts:
            scale(Path(temporary))


if __name__ == "__main__":
    main()
