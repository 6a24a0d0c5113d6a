"""SurgX on Cholec80's first five videos with real trained models, and its speed on a study of full size."""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from footage import VIDEOS, data, surgtwin
from surgtwin.methods.surgx.adaptation import EmbeddingSpace
from surgtwin.methods.surgx.auc import auc_table
from surgtwin.methods.surgx.encoder_check import EncoderCheck, ProbeSample
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.probe import ProbeLabels
from surgtwin.stages.base.registry import create_study, load_study
from surgtwin.stages.embeddings import Embeddings
from surgtwin.storage_schema.reader import open_result

MODELS = ["tecno", "asformer"]


def encoder(root: Path) -> None:
    """Each video is scored by an adaptation to the other four."""
    surgtwin("run", root, "--to", "embeddings")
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
    for video, left_out in zip(VIDEOS, samples, strict=True):
        others = EncoderCheck(
            [each for each in samples if each is not left_out], embed, adapts=True, is_surgical=False
        )
        cosines = others.space.frames(left_out.embedding) @ others.space.texts(embed(others.captions)).T
        labels = np.array([left_out.labelled[caption] for caption in others.captions]).T > 0
        by_video[video] = np.nanmean(auc_table(cosines, labels).diagonal())
    print("Mean tool AUC on each video left out:", pd.Series(by_video).round(3).to_dict(), flush=True)


def tables(root: Path) -> None:
    surgtwin("train", root, *MODELS)
    print(surgtwin("evaluate", root, "--explanations", *(f"--model={model}" for model in MODELS)), flush=True)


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
    parts = {"encoder": encoder, "tables": tables, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--study", type=Path, help="One of these videos to use, with its store.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (root := options.study):
            for name in ("videos", "labels"):
                Path(scratch, name).symlink_to(data().resolve() / "cholec80-five" / name)
            create_study(root := Path(scratch))
        (root / "surgtwin.toml").write_text(
            f"frames.numbering_fps = 25\n[split]\ntrain = {VIDEOS[:4]}\ntest = {VIDEOS[4:]}"
        )
        for name in options.parts:
            parts[name](Path(scratch) if name == "scale" else root)


if __name__ == "__main__":
    main()
