"""What the tests share: videos that say which frame they are, and ways to run a study."""

import json
import subprocess
import sys
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import av.filter
import numpy as np
import xarray as xr

from surgtwin.flows.plan import make_plan
from surgtwin.methods.time_series import spans
from surgtwin.stages.base.contract import Block, Stage
from surgtwin.stages.base.registry import create_study, load_study
from surgtwin.stages.base.runner import compute
from surgtwin.storage_schema.arrays import Array

ROOT = Path(__file__).parents[1]
SURGTWIN = [sys.executable, "-P", "-m", "surgtwin"]
BITS = 12
SMALL = "epochs = 2\nwidth = 8\ndepth = 1\nheads = 2\n" + "\n".join(
    f"{model} = {{width = 8, depth = 1}}" for model in ("tecno", "asformer")
)
"""For `[training]`."""


def numbered(number, width=192, height=96):
    """A picture whose upper half spells `number` in binary bars. Its lower half is orange."""
    bars = np.array([235 if number >> bit & 1 else 40 for bit in range(BITS)], np.uint8)
    picture = np.empty((height, width, 3), np.uint8)
    picture[: height // 2] = np.repeat(bars, width // BITS)[:, None]
    picture[height // 2 :] = (200, 100, 30)
    return picture


def number_in(picture):
    height, width, _ = picture.shape
    bars = picture[height // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1]
    return sum(1 << bit for bit in range(BITS) if bars[bit] > 128)


def write_video(
    path, pictures, rate=25, codec="libx264", ticks=None, options=None, prepare=None, fields=None, **container
):
    """`pictures` may be a count of numbered ones. `ticks` are their times, in frames."""
    pictures = [numbered(n) for n in range(pictures)] if isinstance(pictures, int) else pictures
    with av.open(path, "w", **container) as output:
        stream = output.add_stream(codec, rate, options)
        stream.codec_context.height, stream.codec_context.width, _ = pictures[0].shape
        stream.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "libx264rgb": "rgb24"}.get(codec, "yuv420p")
        if prepare:
            prepare(stream)
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            output.mux(stream.encode(_interlaced(frame, fields) if fields else frame))
        output.mux(stream.encode())
    return path


def _interlaced(frame, order):
    graph = av.filter.Graph()
    source = graph.add_buffer(None, frame.width, frame.height, "rgb24", time_base=frame.time_base)
    graph.link_nodes(source, graph.add("setfield", order), graph.add("buffersink")).configure()
    graph.push(frame)
    flagged = graph.pull()
    flagged.colorspace, flagged.color_range = frame.colorspace, frame.color_range
    return flagged


def write_lossless(path, pictures, rate):
    return write_video(path, list(pictures), rate, "libx264rgb", options={"qp": "0", "preset": "ultrafast"})


def scrambled(module):
    """With every weight random, also those that start at zero."""
    for parameter in module.parameters():
        parameter.detach().normal_(std=0.3)
    return module.eval().requires_grad_(False)


def new_study(root, settings=""):
    create_study(root)
    (root / "surgtwin.toml").write_text(settings)
    return root


def add_settings(root, lines):
    """To the last section."""
    with (root / "surgtwin.toml").open("a") as settings:
        settings.write(f"\n{lines}\n")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def work_through(root, to=(), videos=(), experiment=None, **options):
    """Carry out the plan in this process, without Dask. Returns the steps that were computed."""
    study = load_study(root).with_experiment(experiment)
    plan = make_plan(study, to, videos, download=True, **options)
    plan.link(study)
    for step in plan.pending:
        compute(study.store, step.job)
        step.publish(study.store)
    return [str(step) for step in plan.pending]


def train(root, model, recipe="light", name=None):
    study = load_study(root)
    from surgtwin.training.phase import recipes  # Child processes need no torch.
    from surgtwin.training.phase.train import train

    return train(study, name or model, recipes.recipe_for(model, recipe, study))


def steps(root, to=()):
    return {str(step): step for step in make_plan(load_study(root), to).steps.values()}


def surgtwin(*arguments, **options):
    return subprocess.run([*SURGTWIN, *map(str, arguments)], capture_output=True, text=True, **options)


def status(root):
    return json.loads(surgtwin("status", root, "--json", check=True).stdout)["videos"]


def result_path(root, video, stage):
    return root / "store" / json.loads((root / f"store/videos/{video}.json").read_text())[stage]


def result(root, video, stage):
    """As the format page says to open it without the package."""
    return xr.open_zarr(result_path(root, video, stage)).load()


@dataclass(frozen=True)
class RunningSum(Stage):
    """A stand-in stage whose every row depends on its state. It notes each block that it starts in `log`."""

    log: Path

    name = "sum"
    version = 1
    arrays = (
        Array("total", ("frame",), "int64", "1 + 2 + ... up to the row"),
        Array("picture", ("frame", "x"), "uint8", "Zeros, then the total", pictures_per_file=4),
        Array("time_s", ("frame",), "float64", "Row", coordinate=True),
    )

    @classmethod
    def configure(cls, context, video):
        return cls(context.study.root / f"{video}.log")

    def header(self, inputs):
        return {"time_s": np.arange(9.0)}

    def blocks(self, inputs, start, state):
        total = int(state.get("total", 0))
        for span in spans(start, 9, 3):
            with self.log.open("a") as log:
                log.write(f"{span.start}\n")
            totals = total + np.cumsum(span)
            total = int(totals[-1])
            picture = np.outer(totals * (totals > 10), [1, 1]).astype(np.uint8)
            yield Block({"total": totals, "picture": picture}, {"total": np.array(total)})
