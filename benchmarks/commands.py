"""Times every command and public function on a small and a large input: `python benchmarks/commands.py`

`--against COMMIT` times that commit too, on what it has. Depth is a stand-in with Depth Anything Small's
architecture. The labels are made up, since nothing here is scored. `--keep` saves training the prompters.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import psutil

from footage import clip, data, join
from long_operations import add_operation, fill_archive
from machine import add_machine_options, use_machine
from prompters import configure, give_prompter
from releases import Release
from surgtwin.flows.server.process import listen
from surgtwin.inputs.settings import Procedure

_TWIN = ("--to", "masks", "--to", "depth")
_CLIPS = ("hook_b", "hook_c", "hook_d", "hook_e", "trocar", "hook_a")
_SPLIT = {"phase.model": "twin-tcn", "split.train": ["hook_b", "hook_c"], "split.test": ["hook_d"]}
_FUNCTIONS = {
    "open": "surgtwin.open(study, 'hook_d')['masks/mask'].sum().compute()",
    "table": "surgtwin.table(study)",
}
_NEW_FUNCTIONS = {
    "show": "surgtwin.show(surgtwin.open(study, 'hook_d'), time_s=3)",
    "segments": "surgtwin.segments(study)",
    "cases": "surgtwin.cases(study)",
    "Study.status": "surgtwin.Study(study).status()",
    "ClipDataset, every item": "list(surgtwin.ClipDataset(study, 'hook_d'))",
    "OperationDataset, every item": "list(surgtwin.OperationDataset(study))",
}


def new_study(
    root: Path, scratch: Path, videos: dict[str, int], settings: dict[str, object], *, clicks: bool
) -> Path:
    """Each video is the clip of its name, repeated for so many seconds; or all the clips in turn."""
    shutil.rmtree(root, ignore_errors=True)
    for folder in ("videos", "prompts", "labels", "models"):
        (root / folder).mkdir(parents=True)
    if not (depth := scratch / "depth-stand-in").exists():
        fit = "import pathlib, surgtwin.demo.stand_in as s; s.fit_stand_in(pathlib.Path(study))"
        Release().python(fit, depth)
    configure(root, {"depth.model": str(depth)} | settings)
    for name, seconds in videos.items():
        join([*map(clip, [name] if name in _CLIPS else _CLIPS)], root / f"videos/{name}.mp4", seconds)
        rows = (
            f"{frame}\t{Procedure().phases[frame * 4 // (25 * seconds)]}\n" for frame in range(25 * seconds)
        )
        (root / f"labels/{name}-phase.txt").write_text("Frame\tPhase\n" + "".join(rows))
        if clicks:
            prompts = pd.read_csv(data() / f"clips/prompts/{name}.csv")
            prompts[prompts["time_s"] < seconds].to_csv(root / f"prompts/{name}.csv", index=False)
    return root


def with_prompter(root: Path, scratch: Path, release: Release) -> Path:
    """Each release gets a prompter of its own, from the same masks and boxes."""
    if not release.site:
        give_prompter(root, scratch, "all")
        return root
    if not (trained := scratch / release.name / "training/models/prompter").exists():
        files = ("endoscapes-masks/train.coco.json", "cholect50-boxes/boxes.coco.json")
        unknown = ("tool", "calot_triangle", "cystic_artery", "cystic_duct", "cystic_plate")
        release.command("init", trained.parents[1])
        options = [
            *(f"--examples={data() / file}" for file in files),
            *(f"--map={name}=" for name in unknown),
        ]
        release.command("train", trained.parents[1], "prompter", *options)
    shutil.copytree(trained, root / "models/prompter")
    return root


def twin(scratch: Path, release: Release) -> dict[str, float]:
    """From a file to its twin. The time for a frame is what 192 more of them add."""

    def run(name: str, seconds: int) -> float:
        clicks = name == "hook_a"
        new_study(root, scratch, {name: seconds}, {}, clicks=clicks)
        return release.command("run", root if clicks else with_prompter(root, scratch, release), *_TWIN)

    root = scratch / "study"
    found = {"4 s with three clicked objects, s": min(run("hook_a", 4) for _ in range(3))}
    short, long = min(run("all", 12) for _ in range(2)), run("all", 204)
    found |= {"12 s with no clicks, s": short, "204 s, s": long, "A frame, ms": (long - short) / 0.192}
    for manifest in (
        json.loads(file.read_text())["attributes"] for file in root.glob("store/results/*/*/manifest/*")
    ):
        stage = manifest["recipe"]["stage"]
        part = "Frames, KB each" if stage == "frames" else "Twin, KB a frame"
        found[part] = found.get(part, 0) + sum(file["bytes"] for file in manifest["files"].values()) / 204e3
    return found


def contention(scratch: Path, release: Release) -> dict[str, float]:
    """A clicked video and one with no clicks, alone and while another process takes one core."""

    def run() -> float:
        root = new_study(scratch / "study", scratch, {"hook_a": 64, "hook_b": 64}, {}, clicks=True)
        (root / "prompts/hook_b.csv").unlink()
        return release.command("run", with_prompter(root, scratch, release), *_TWIN)

    alone = run()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            psutil.Process(other.pid).cpu_affinity(psutil.Process().cpu_affinity()[:1])
            beside = run()
        finally:
            other.kill()
    return {"Alone, s": alone, "Beside another process, s": beside, "Times as long": beside / alone}


def _until_served(release: Release, root: Path, command: str) -> float:
    began = time.perf_counter()
    with listen(0) as free:
        port = free.getsockname()[1]
    sign, options = ("token=", ["--no-browser"]) if command == "review" else ("deployment run", [])
    with release.serving(sign, command, root, f"--port={port}", *options) as line:
        if command == "review":
            link = re.search(r"http\S+", line)[0].replace("/?", "/api/video?video=hook_d&")
            build_opener(ProxyHandler({})).open(link).read()
        return time.perf_counter() - began


def commands(seconds: int, scratch: Path, release: Release) -> dict[str, float]:
    """In the order that a user would call them, so each computes what it is the first to need."""
    root = new_study(scratch / "study", scratch, dict.fromkeys(_CLIPS[:3], seconds), _SPLIT, clicks=True)
    call, tecno = release.command, next((data() / "formats/tecno").glob("*.pth"))
    found = {
        "init": call("init", root),
        "status": call("status", root),
        "run, to the twin": call("run", root, *_TWIN),
        "train": call("train", root, "twin-tcn"),
        "evaluate": call("evaluate", root),
        "export": call("export", root),
        "report": call("report", root),
        "run, the other stages": call("run", root),
        "run, with nothing to do": call("run", root),
        "export --format coco": call("export", root, "--format=coco", f"--out={root / 'coco'}"),
        "export --format mp4": call("export", root, "--format=mp4"),
        "score": call("score", root / "labels", root / "labels", "--fps=25"),
        **{name: _until_served(release, root, name) for name in ("review", "serve")},
        **{
            name: release.python(code, root)
            for name, code in (_FUNCTIONS | ({} if release.site else _NEW_FUNCTIONS)).items()
        },
        "verify": call("verify", root),
        "gc --frames": call("gc", root, "--frames"),
    }
    if not release.site:
        found["show, of evicted frames"] = release.python(_NEW_FUNCTIONS["show"], root)
        found |= {
            f"export --format {each}": call("export", root, f"--format={each}")
            for each in ("tables", "clips")
        }
        found["evaluate --folds loo"] = call("evaluate", root, "--folds=loo", "--seeds=1")
    (root / "prompts/hook_d.csv").unlink()
    with (root / "surgtwin.toml").open("a") as settings:
        settings.write("features.folder = 'labels'")  # A temporal TeCNO needs features from somewhere.
    return found | {
        "import-prompts": call("import-prompts", root, root / "coco/hook_d.coco.json", "--video=hook_d"),
        "import-model": call("import-model", root, tecno, "--first-output=0"),
        "fetch": call("fetch", root),
        "forget": call("forget", root, "hook_d", "--yes"),
    }


def _study_of_hours(scratch: Path) -> Path:
    root = new_study(scratch / "study", scratch, dict.fromkeys(_CLIPS[:3], 8), _SPLIT, clicks=True)
    Release().command("train", with_prompter(root, scratch, Release()), "twin-tcn")
    Release().command("run", root)
    add_operation(root, "short", clip("hook_a"), 32)
    return root


def length(scratch: Path, release: Release) -> dict[str, float]:
    """How many times as long each stage takes for ten times the frames.

    The encoders go from 33 frames to 330, and the other stages from 36 minutes to six hours.
    """
    root, source = _study_of_hours(scratch), clip("hook_a")
    few, many = (add_operation(root, f"of{frames}", source, frames) for frames in (33, 330))
    short, long = (add_operation(root, f"of{frames}", source, frames, "short") for frames in (2160, 21600))
    ratios = {
        f"{stage}, times": (long[stage] / short[stage] if stage in long else many[stage] / few[stage])
        for stage in many
    }
    return ratios | {"counterfactual, six hours, s": long["counterfactual"]}


def archive(scratch: Path, release: Release) -> dict[str, float]:
    """Operations of one hour with every stage and a warm disk cache: 500 for the report, and else 2,000.

    They are copies of one, so they share their pictures in the report.
    """
    add_operation(root := _study_of_hours(scratch), "hour", clip("hook_a"), 3600, "short")
    fill_archive(root, "hour", 500, evicts=False)
    found = {"report on 500, s": release.command("report", root)}
    fill_archive(root, "hour", 2000, evicts=True)
    calls = {
        "status, s": partial(release.command, "status", root),
        "run with nothing to do, s": partial(release.command, "run", root),
        "Study.status, s": partial(release.python, _NEW_FUNCTIONS["Study.status"], root),
        "open, s": partial(release.python, "surgtwin.open(study, 'v7')", root),
        **{
            f"{name}, s": partial(release.python, f"surgtwin.{name}(study)", root)
            for name in ("table", "segments", "cases")
        },
    }
    release.command("status", root)
    return found | {name: call() for name, call in calls.items()}


def demo(scratch: Path, release: Release) -> dict[str, float]:
    shutil.rmtree(scratch / "study", ignore_errors=True)
    return {"demo, s": release.command("demo", scratch / "study")}


def main() -> None:
    compared: dict[str, Callable[[Path, Release], dict[str, float]]] = {
        "twin": twin,
        "contention": contention,
        "small": partial(commands, 4),
        "large": partial(commands, 80),
    }
    parts = compared | {"length": length, "archive": archive, "demo": demo}
    add_machine_options(parser := argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--keep", type=Path, help="A folder for the studies and the prompters.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := (options.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        use_machine(options, scratch)
        earlier = [Release.at(options.against, scratch)] if options.against else []
        for name in options.parts:
            releases = [Release(), *earlier * (name in compared)]
            table = pd.DataFrame({each.name: pd.Series(parts[name](scratch, each)) for each in releases})
            if len(releases) > 1:
                table["ratio"] = table[options.against] / table["now"]
            print(f"\n{name}\n{table.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
