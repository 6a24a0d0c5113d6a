"""`surgtwin run` and `surgtwin serve` as processes, with a real Prefect server and real Dask workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import safetensors
import xarray as xr

from support import (
    ROOT,
    SURGTWIN,
    new_study,
    result,
    result_path,
    status,
    surgtwin,
    write_lossless,
    write_video,
)

# A stand-in stage that takes its worker down for one video, as the kernel does when memory runs out.
CRASHING_RUN = """
import os, signal, sys
from support import RunningSum
from surgtwin.flows.launch import run
from surgtwin.inputs.study import Study
from surgtwin.stages.graph import STAGES

class Crashing(RunningSum):
    def blocks(self, *arguments):
        if self.log.stem == "a_crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.log.stem == "changes":
            (self.log.parent / "videos/changes.mp4").write_text("still being copied")
            raise ValueError("It changed under the run.")
        return super().blocks(*arguments)

STAGES["sum"] = Crashing
for step in run(Study.load(sys.argv[1]), ["sum"]).steps.values():
    print(step, step.state, step.reason)
"""


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


@contextmanager
def started(*arguments, log, **options):
    with log.open("w") as file:
        process = psutil.Popen([*SURGTWIN, *map(str, arguments)], stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()


def listening(process):
    family = [process, *process.children(recursive=True)]
    return [each.laddr for member in family for each in member.net_connections() if each.status == "LISTEN"]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_run_killed_in_mid_tracking_leaves_no_process_and_resumes_to_the_same_arrays(copy, tmp_path):
    expected = result(copy, "seen", "masks")
    shutil.rmtree(result_path(copy, "seen", "masks"))
    # A user's own Prefect may be set to report its use, or to talk to a cloud.
    environment = os.environ | {"PREFECT_SERVER_ANALYTICS_ENABLED": "true", "DO_NOT_TRACK": "0"}
    with started("run", copy, log=tmp_path / "log", env=environment) as run:
        checkpoint = wait_until(lambda: next(copy.glob("store/work/drafts/*/checkpoint.safetensors"), None))
        children, sockets = run.children(recursive=True), listening(run)
        (server,) = (child for child in children if "surgtwin.flows.server" in child.cmdline())
        settings = server.environ()
        anonymous = httpx.post(f"{settings['PREFECT_API_URL']}/flow_runs/filter", json={})
        run.kill()
        wait_until(lambda: not any(map(alive, children)), 30)

    assert len(sockets) >= 4
    assert {address.ip for address in sockets} == {"127.0.0.1"}
    assert (settings["PREFECT_SERVER_ANALYTICS_ENABLED"], settings["DO_NOT_TRACK"]) == ("false", "1")
    assert anonymous.status_code == 401
    assert not Path(settings["PREFECT_HOME"]).exists()
    with safetensors.safe_open(checkpoint, "numpy") as saved:
        position = int(saved.metadata()["position"])
    assert 0 < position < expected.sizes["frame"]

    resumed = surgtwin("run", copy)
    assert resumed.returncode == 0, resumed.stderr
    assert f"seen: masks resumes at {position}/" in resumed.stderr
    xr.testing.assert_identical(result(copy, "seen", "masks"), expected)


def test_one_bad_video_does_not_stop_the_others_and_the_run_exits_1(tmp_path):
    root = new_study(tmp_path, "[depth]\nmodel = './absent'\n[cluster]\nworkers = 2")
    (root / "videos/a [bad].mp4").write_text("not a video")
    for name, length in (("b", 60), ("c", 70), ("same as c", 70)):
        write_video(root / f"videos/{name}.mp4", length)
    run = surgtwin("run", root, "--to", "masks", "--to", "depth")

    assert run.returncode == 1
    assert "failed frames of a [bad]: videos/a [bad].mp4 cannot be read as video" in run.stdout
    assert "Traceback" not in run.stderr
    states = {
        name: [each[s]["state"] for s in ("frames", "masks", "depth")] for name, each in status(root).items()
    }
    good = ["current", "waiting", "failed"]
    assert states == {"a [bad]": ["failed", "waiting", "failed"], "b": good, "c": good, "same as c": good}


def test_a_video_that_keeps_killing_its_worker_fails_alone(tmp_path):
    root = new_study(tmp_path)
    for length, name in enumerate(("a_crashes", "b", "changes"), 1):
        write_video(root / f"videos/{name}.mp4", length)
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    lines = subprocess.check_output(
        [sys.executable, "-P", "-c", CRASHING_RUN, root], env=environment, text=True
    )
    assert "a_crashes: sum failed Its worker died on every try" in lines
    assert "b: sum current" in lines
    assert "changes: sum failed ValueError: It changed under the run." in lines


def test_a_named_server_that_does_not_answer_gives_one_sentence(tmp_path):
    write_video(new_study(tmp_path) / "videos/v.mp4", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        api = f"http://127.0.0.1:{silent.getsockname()[1]}/api"
        own = {
            "PREFECT_API_URL": api,
            "PREFECT_HOME": str(tmp_path / "home"),
            "PREFECT_CLIENT_MAX_RETRIES": "0",
        }
        run = surgtwin("run", tmp_path, "--to", "frames", env=os.environ | own)
    assert run.returncode == 2
    assert run.stderr.startswith("No Prefect server answers")


def test_a_run_with_nothing_to_do_loads_nothing_heavy(finished):
    command = [sys.executable, "-X", "importtime", *SURGTWIN[1:], "run", finished]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "surgtwin.flows.plan" in imported
    assert not imported & {"torch", "transformers", "prefect", "distributed", "xarray", "zarr", "pandas"}


def test_the_deployments_take_real_clips_to_a_twin_and_to_explanations(
    data, real_frames, finished, depth_folder, tmp_path
):
    root = new_study(tmp_path / "study", f"[depth]\nmodel = '{depth_folder}'\n[concepts]\nprobe = ['hook_a']")
    write_lossless(root / "videos/hook_a.mp4", real_frames[:4], rate=1)
    write_lossless(root / "videos/unprompted.mp4", real_frames[4:6], rate=1)
    shutil.copy(data / "clips/prompts/hook_a.csv", root / "prompts")
    shutil.copytree(finished / "models/dt-former", root / "models/dt-former")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    api = f"http://127.0.0.1:{port}/api"

    def deployment_run(name):
        environment = os.environ | {"PREFECT_API_URL": api, "PREFECT_HOME": str(tmp_path / "client")}
        command = [
            sys.executable,
            "-m",
            "prefect",
            "deployment",
            "run",
            name,
            "--watch",
            "--watch-interval",
            "1",
        ]
        return subprocess.run(command, env=environment, capture_output=True, timeout=300).returncode

    def current(video):
        return {stage for stage, step in status(root)[video].items() if step["state"] == "current"}

    with started("serve", root, "--port", port, log=(log := tmp_path / "log")) as serve:
        wait_until(lambda: "prefect deployment run" in log.read_text())
        assert deployment_run("surgtwin/extract-dt") == 0, log.read_text()
        assert current("hook_a") == {"frames", "prompts", "masks", "depth"}
        assert current("unprompted") == {"frames", "depth"}
        assert status(root)["unprompted"]["masks"]["state"] == "waiting"

        (root / "videos/bad.mp4").write_text("not a video")
        assert deployment_run("surgtwin/explain") == 1
        assert len(current("hook_a")) == 9

        tasks = {run["name"]: run for run in httpx.post(f"{api}/task_runs/filter", json={}).json()}
        inputs = {each["id"] for each in tasks["hook_a: masks"]["task_inputs"]["wait_for"]}
        assert inputs == {tasks["hook_a: frames"]["id"], tasks["hook_a: prompts"]["id"]}

        assert {address.ip for address in listening(serve)} == {"127.0.0.1"}
        assert httpx.get(f"{api}/health", headers={"Host": "other.example"}).status_code == 400
        from_a_page = httpx.get(f"{api}/health", headers={"Origin": "http://other.example"})
        assert "access-control-allow-origin" not in from_a_page.headers
        children = serve.children(recursive=True)
        serve.send_signal(signal.SIGTERM)
        wait_until(lambda: not any(map(alive, [serve, *children])), 60)

    masks = result(root, "hook_a", "masks")
    assert masks["mask"][0].sel(instance="hook", x=680, y=275)
    assert masks["present"].sel(instance="gallbladder").all()
    twin = [file for stage in ("masks", "depth") for file in result_path(root, "hook_a", stage).rglob("*")]
    assert sum(file.stat().st_size for file in twin if file.is_file()) / 4 <= 150_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", ".", "--to", "mask"], "Did you mean 'masks'"),
        (["run", ".", "--video", "../x"], "not a known video"),
        (["status", "videos"], "has no surgtwin.toml"),
        (["train", ".", "dt-former"], "[split] train"),
        (["train", ".", "techno"], "Did you mean 'tecno'"),
        (["evaluate", "."], "[split] test"),
        (["export", "."], "not a known trained model"),
        (["train", ".", "tecno", "--map", "a=b"], "go with the prompter"),
        (["score", ".", ".", "--fps", "0"], "above 0"),
        (["demo", "."], "holds other files"),
    ],
)
def test_bad_usage_exits_2_with_a_message(tmp_path, arguments, message):
    process = surgtwin(*arguments, cwd=new_study(tmp_path))
    assert process.returncode == 2
    assert message in process.stderr
