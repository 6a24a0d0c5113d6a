"""Each row of the table of faults in the docs, with real processes. The work is the real frames stage."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest
import safetensors

import surgtwin as package
from processes import (
    MODULE,
    alive,
    family_members,
    free_port,
    started,
    wait_until,
    workers_of,
)
from support import (
    SURGTWIN,
    add_settings,
    new_study,
    number_in,
    numbered,
    result_path,
    steps,
    surgtwin,
    work_through,
    write_lossless,
)
from surgtwin.maintenance.verify import verify_store
from surgtwin.stages.base.registry import load_study
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.reader import open_result

LENGTH = 1000
FRAMES = ("--to", "frames")

# The stage as it is, but one video takes its worker down, as the kernel does when memory runs out.
CRASHING_RUN = """
import os, signal
from surgtwin.cli import main
from surgtwin.stages.frames import Frames
import surgtwin.stages.frames

class Crashing(Frames):
    def blocks(self, *arguments):
        if self.sampler.recording.path.stem == "long":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().blocks(*arguments)

def run():
    surgtwin.stages.frames.Frames = Crashing
    main()
"""


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    write_lossless(folder / "long.mp4", (numbered(n, 384, 192) for n in range(LENGTH)), rate=1)
    write_lossless(folder / "short.mp4", map(numbered, range(3)), rate=1)
    return folder


@pytest.fixture
def root(videos, tmp_path):
    """A study in which one video is finished, and a long one is not."""
    root = new_study(tmp_path / "study", "[cluster]\n")
    shutil.copy(videos / "short.mp4", root / "videos")
    work_through(root, ["frames"])
    shutil.copy(videos / "long.mp4", root / "videos")
    return root


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """One Prefect server for all, since each takes ten seconds to start."""
    home, port = tmp_path_factory.mktemp("prefect"), free_port()
    own = os.environ | {"PREFECT_HOME": str(home), "PREFECT_UI_ENABLED": "false"}
    arguments = "prefect", "server", "start", "--port", port
    with started(*arguments, program=MODULE, log=home / "log", env=own) as server:
        wait_until(lambda: any(each.net_connections() for each in (server, *server.children())))
        yield own | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}


def under_way(root):
    """Waits for a first block. Returns the checkpoint."""
    return wait_until(lambda: next(root.glob("store/work/drafts/*/*/checkpoint.safetensors"), None))


def position(checkpoint):
    with safetensors.safe_open(checkpoint, "numpy") as saved:
        return int(saved.metadata()["position"])


def assert_whole(root, *videos):
    """Exactly these have results, every byte of which is right."""
    store = load_study(root).store
    assert verify_store(store) == (len(videos), [])
    assert store.videos() == sorted(videos)
    for video in videos:
        rgb = package.open(root, video)["frames/rgb"].to_numpy()
        assert list(map(number_in, rgb)) == list(range(len(rgb)))


def assert_resumable(root):
    assert_whole(root, "short")
    assert 0 < position(under_way(root)) < LENGTH
    assert work_through(root, ["frames"]) == ["long: frames"]
    assert_whole(root, "short", "long")


def test_a_worker_killed_once(root, env, tmp_path):
    env = env | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "10ms"}  # As if it were slow to come back.
    with started("run", root, *FRAMES, log=(log := tmp_path / "log"), env=env) as run:
        under_way(root)
        workers_of(run)[0].kill()
        assert run.wait(120) == 0, log.read_text()
    assert "long: frames lost its worker, and is tried again" in log.read_text()
    assert "long: frames resumes at" in log.read_text()
    assert_whole(root, "short", "long")


def test_a_worker_killed_every_time_and_a_bad_file(root, env):
    add_settings(root, "workers = 2")
    write_lossless(root / "videos/other.mp4", map(numbered, range(5)), rate=1)
    (root / "videos/a [bad].mp4").write_text("not a video")
    (root.parent / "crashing.py").write_text(CRASHING_RUN)
    command = [sys.executable, "-P", "-c", "import crashing; crashing.run()", "run", root, *FRAMES]
    run = subprocess.run(
        command, env=env | {"PYTHONPATH": str(root.parent)}, capture_output=True, text=True, timeout=240
    )
    assert run.returncode == 1
    assert "failed frames of long: Its worker died on every try" in run.stdout
    assert "failed frames of a [bad]: videos/a [bad].mp4 cannot be read as video" in run.stdout
    assert "Traceback" not in run.stderr
    assert_whole(root, "short", "other")


def test_the_scheduler_killed(root, env, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    add_settings(root, f"address = '{address}'")
    quiet = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as stack:
        options = {"program": [*MODULE, "dask"], "log": tmp_path / "dask"}
        scheduler = stack.enter_context(started("scheduler", "--port", port, *quiet, **options))
        worker = stack.enter_context(started("worker", address, "--nthreads", 1, *quiet, **options))
        run = stack.enter_context(started("run", root, *FRAMES, log=(log := tmp_path / "log"), env=env))
        under_way(root)
        (busy,) = workers_of(worker)
        busy.suspend()  # Or it would finish without its scheduler.
        scheduler.kill()
        assert run.wait(120) == 1
    assert log.read_text().endswith("Dask's scheduler has gone. Start it again. The next run carries on.\n")
    assert_resumable(root)


def test_the_demos_prefect_server_is_private_and_may_be_killed(root, tmp_path):
    script = (
        "import surgtwin.cli, surgtwin.flows.launch as launch; launch.ensure_server(); surgtwin.cli.main()"
    )
    # A user's own Prefect may be set to report its use.
    reporting = os.environ | {"PREFECT_SERVER_ANALYTICS_ENABLED": "true", "DO_NOT_TRACK": "0"}
    options = {"program": [sys.executable, "-P", "-c", script], "env": reporting}
    with started("run", root, *FRAMES, log=(log := tmp_path / "log"), **options) as run:
        under_way(root)
        (server,) = family_members(run, "surgtwin.flows.server.process")
        settings = server.environ()
        assert httpx.post(f"{settings['PREFECT_API_URL']}/flow_runs/filter", json={}).status_code == 401
        server.kill()
        assert run.wait(120) == 0, log.read_text()
    assert (settings["PREFECT_SERVER_ANALYTICS_ENABLED"], settings["DO_NOT_TRACK"]) == ("false", "1")
    wait_until(lambda: not Path(settings["PREFECT_HOME"]).exists(), 30)
    assert "Traceback" not in log.read_text()
    assert_whole(root, "short", "long")


def test_ctrl_c(root, env, tmp_path):
    # A shell has its background jobs ignore the signal, and they would pass that on.
    heeded = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started("run", root, *FRAMES, log=(log := tmp_path / "log"), env=env, **heeded) as run:
        under_way(root)
        children = run.children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(30) == 130
        wait_until(lambda: not any(map(alive, children)), 30)
    assert "Traceback" not in log.read_text()
    assert_resumable(root)


def test_two_runs_at_once(root, env, tmp_path):
    with started("run", root, *FRAMES, log=tmp_path / "first", env=env) as first:
        under_way(root)
        (worker := workers_of(first)[0]).suspend()
        with started("run", root, *FRAMES, log=(log := tmp_path / "second"), env=env) as second:
            wait_until(lambda: "long: frames waits for another run" in log.read_text())
            assert "A run or a training is using the store" in surgtwin("gc", root).stderr
            worker.resume()
            assert (first.wait(120), second.wait(120)) == (0, 0)
    assert "resumes" not in log.read_text()
    assert_whole(root, "short", "long")


def test_the_disk_full(root, env, tmp_path):
    """On a file system of 2 MB that only these processes see. What is left on it is copied out."""
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("This machine does not let a process mount a file system of its own.")
    noise = np.random.default_rng(0).integers(0, 255, (200, 48, 192, 3), np.uint8)
    pictures = (np.vstack([numbered(n)[:48], each]) for n, each in enumerate(noise))
    write_lossless(root / "videos/long.mp4", pictures, rate=1)
    script = """mv store before && mkdir store && mount -t tmpfs -o size=2m none store && cp -r before/. store
    "$@"; status=$?; cp -r store after; exit $status"""
    command = ["unshare", "-rm", "sh", "-c", script, "sh", *SURGTWIN, "run", root, *FRAMES]
    run = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=240)
    assert run.returncode == 1
    assert run.stderr.splitlines()[-1].startswith("The disk is full. Free some space")
    (root / "after").replace(root / "store")
    assert steps(root, ["frames"])["long: frames"].state == "missing"
    assert_resumable(root)


def test_a_video_replaced_during_its_run(root, env, tmp_path):
    with started("run", root, *FRAMES, log=(log := tmp_path / "log"), env=env) as run:
        under_way(root)
        write_lossless(tmp_path / "new.mp4", map(numbered, range(7)), rate=1).replace(
            root / "videos/long.mp4"
        )
        assert run.wait(120) == 1
    assert "videos/long.mp4 changed while it was being read. Run again." in log.read_text()
    assert_whole(root, "short")
    work_through(root, ["frames"])
    assert package.open(root, "long")["frames"].sizes["frame"] == 7

    assert surgtwin("forget", root, "long", "--yes").returncode == 0
    assert not list(root.glob("store/work/drafts/*/*"))  # It held pictures of the first file.


def test_a_shard_deleted(root, env):
    (root / "videos/long.mp4").unlink()
    opened, expected = package.open(root, "short"), package.open(root, "short")["frames/rgb"].load()
    plain = open_result(result_path(root, "short", "frames"))
    (result_path(root, "short", "frames") / "rgb/c/0/0/0/0").unlink()
    with pytest.raises(StoreError, match="rgb/c/0/0/0/0 is missing"):
        package.open(root, "short")
    assert opened["frames/rgb"].load().identical(expected)  # It is decoded, and never read as zeros.
    with pytest.raises(StoreError, match="removed since its result was opened"):
        plain["rgb"].load()
    assert surgtwin("verify", root).returncode == 1
    assert surgtwin("run", root, *FRAMES, env=env).returncode == 0
    assert_whole(root, "short")


def test_a_read_only_study(root):
    def as_a_plain_user(*arguments):
        """Root would write anyway, but not from a user namespace."""
        command = [*["unshare", "-U"] * (os.getuid() == 0), *SURGTWIN, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    if os.getuid() == 0 and subprocess.run(["unshare", "-U", "true"]).returncode:
        pytest.skip("This machine does not let root give up its powers.")
    subprocess.run(["chmod", "-R", "a-w", root], check=True)
    for command in (["status", root], ["verify", root], ["run", root, *FRAMES, "--video", "short"]):
        assert (done := as_a_plain_user(*command)).returncode == 0, done.stderr
    refused = as_a_plain_user("run", root, *FRAMES)
    subprocess.run(["chmod", "-R", "u+w", root], check=True)
    assert refused.returncode == 1
    assert refused.stderr == f"There is work to do, but {root}/store cannot be written: Permission denied.\n"
    assert_whole(root, "short")
