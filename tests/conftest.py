import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from support import new_study, numbered, work_through, write_lossless
from surgtwin.flows import launch
from surgtwin.flows import results as results_of
from surgtwin.flows.environment import keep_private
from surgtwin.flows.plan import make_plan
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.video.file import VideoFile
from surgtwin.inputs.video.source import Size
from surgtwin.models.runtime import hub
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import STAGES, load_study
from surgtwin.stages.depth import Depth
from surgtwin.stages.masks import MaskSettings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# The tests start every server that they talk to.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
keep_private()

SHORT_DEMO = """
import sys
from pathlib import Path
from surgtwin.demo.files import write_operation
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.demo.run import make_study, run_demo
root, operations = Path(sys.argv[1]), {"seen": Operation(1, (3, 3)), "unseen": Operation(2, (1, 2))}
make_study(root, operations)
write_operation(root, "unseen", Phantom(operations["unseen"]))  # With clicks, so it trains no prompter.
run_demo(root, operations)
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one process. The demo's come first, as they take longest."""
    for item in items:
        shared = [name for name in ("demo_run", "planted") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))
    items.sort(key=lambda item: "demo_run" not in item.fixturenames)


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("SURGTWIN_TEST_DATA")):
        pytest.skip("SURGTWIN_TEST_DATA does not name the folder of real surgical clips.")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_frames(data):
    """The first 19 seconds of hook_a, at one picture a second."""
    video = VideoFile(data / "clips/videos/hook_a.mp4")
    return list(video.pictures(video.timeline.sample(1)[:19].tolist(), Size(854, 480)))


@pytest.fixture(scope="session")
def sam_folder():
    return hub.cached(MaskSettings().model) or hub.download(MaskSettings().model)


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The demo on two very short operations: the real models, Prefect and Dask, through every stage."""
    root = tmp_path_factory.mktemp("demo")
    process = subprocess.run([sys.executable, "-P", "-c", SHORT_DEMO, root], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return root, process.stdout


@pytest.fixture(scope="session")
def finished(demo_run):
    """That study. Not to be changed."""
    return demo_run[0]


@pytest.fixture
def copy(finished, tmp_path):
    root = shutil.copytree(finished, tmp_path / "copy")
    yield root
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def clickless(finished, tmp_path_factory):
    """That study with a prompter, and with `bare`: the unseen operation, unprompted. Not to be changed."""
    from surgtwin.training.prompter.train import train_prompter

    root = shutil.copytree(finished, tmp_path_factory.mktemp("clickless") / "study")
    train_prompter(load_study(root))
    shutil.copy(root / "videos/unseen.mp4", root / "videos/bare.mp4")
    work_through(root, list(STAGES), ["bare", "seen", "unseen"])
    return root


@pytest.fixture
def clickless_copy(clickless, tmp_path):
    root = shutil.copytree(clickless, tmp_path / "copy")
    yield root
    shutil.rmtree(root)


@pytest.fixture
def released(tmp_path):
    """A tiny study with every stage and five models, as surgtwin 0.1.0 stored it."""
    with tarfile.open(Path(__file__).parent / "released/study-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path / "study", filter="data")
    return tmp_path / "study"


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("The pages are tested in Chromium, which is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """It fails the test if a script throws."""
    errors, page = [], browser.new_page(viewport={"width": 1400, "height": 900})
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def without_prefect(monkeypatch):
    """A stand-in for the Dask cluster, which takes seconds to start: the same jobs, run here."""

    def run(study, to, videos, **options):
        work_through(study.root, to, videos, study.experiment, **options)
        return make_plan(study, to, videos, **options)

    for module in (launch, results_of):
        monkeypatch.setattr(module, "run", run)


@pytest.fixture
def toy(tmp_path):
    """Four tiny videos with features of their own. Picture and feature both give the phase away."""
    split = "[split]\ntrain = ['a', 'b']\nval = ['c']\ntest = ['d']"
    root = new_study(
        tmp_path / "toy", f"[features]\nfolder = 'own'\n[phase]\nmodel = 'tecno'\n{split}\n[training]\n"
    )
    (root / "own").mkdir()
    random = np.random.default_rng(0)
    for name in "abcd":
        phases = np.repeat(np.arange(7), random.integers(2, 5, 7))
        write_lossless(root / f"videos/{name}.mp4", [numbered(1 << n) for n in phases], rate=1)
        np.save(root / f"own/{name}.npy", np.eye(8)[phases] + random.normal(0, 0.1, (len(phases), 8)))
        rows = "".join(f"{frame}\t{Procedure().phases[n]}\n" for frame, n in enumerate(phases))
        (root / f"labels/{name}-phase.txt").write_text(f"Frame\tPhase\n{rows}")
    return root


@pytest.fixture(scope="session")
def depth_folder(finished):
    """Depth Anything where it downloads, and otherwise the demo's stand-in."""
    return Depth.configure(Context(load_study(finished)), "").weights.fetch()


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A study whose model has a neuron for the hook and one for the clipper. Not to be changed."""
    from planted import make_study

    return make_study(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def own_copy(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "copy")
