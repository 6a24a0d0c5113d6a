"""`surgtwin run` and `surgtwin serve` as processes, with a real Prefect server and real Dask workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import pytest
import safetensors
import xarray as xr

from processes import alive, deployment_run, family_members, free_port, listening, started, wait_until
from support import (
    SURGTWIN,
    add_settings,
    new_study,
    result,
    result_path,
    status,
    surgtwin,
    write_lossless,
    write_video,
)
from surgtwin.stages.base.registry import load_study

# Python imports this as every process starts. It notes each host that the process turns to, and lets it
# reach none but this machine.
WATCHMAN = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    with open(os.environ["HOSTS_LOG"], "a") as log:
        print(os.getpid(), host, file=log)
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise OSError("There is no network.")

sys.addaudithook(watch)
"""


def test_a_run_killed_in_mid_tracking_leaves_no_process_and_resumes_offline_to_the_same_arrays(
    copy, tmp_path
):
    expected = result(copy, "seen", "masks")
    shutil.rmtree(result_path(copy, "seen", "masks"))
    with started("run", copy, log=tmp_path / "log") as run:
        checkpoint = wait_until(
            lambda: next(copy.glob("store/work/drafts/*/masks-*/checkpoint.safetensors"), None)
        )
        children, sockets = run.children(recursive=True), listening(run)
        assert not family_members(run, "surgtwin.flows.server.process")
        run.kill()
        wait_until(lambda: not any(map(alive, children)), 30)

    assert len(sockets) >= 3
    assert {address.ip for address in sockets} == {"127.0.0.1"}
    with safetensors.safe_open(checkpoint, "numpy") as saved:
        position = int(saved.metadata()["position"])
    assert 0 < position < expected.sizes["frame"]

    for stage in ("depth", "redaction", "embeddings", "outside", "phase", "concepts"):
        shutil.rmtree(result_path(copy, "unseen", stage))
    (tmp_path / "sitecustomize.py").write_text(WATCHMAN)
    watched = {"PYTHONPATH": str(tmp_path), "HOSTS_LOG": str(tmp_path / "hosts")}
    unproxied = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    resumed = surgtwin("run", copy, env=unproxied | watched)
    processes, hosts = zip(*map(str.split, (tmp_path / "hosts").read_text().splitlines()), strict=True)
    assert set(hosts) <= {"127.0.0.1", "::1", "localhost"}
    assert len(set(processes)) >= 2
    assert resumed.returncode == 0, resumed.stderr
    assert "Traceback" not in resumed.stderr
    assert f"seen: masks resumes at {position}/" in resumed.stderr
    xr.testing.assert_identical(result(copy, "seen", "masks"), expected)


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
    add_settings(root, "[schedule]\ncron = '0 0 29 2 *'")
    write_lossless(root / "videos/hook_a.mp4", real_frames[:4], rate=1)
    write_lossless(root / "videos/unprompted.mp4", real_frames[4:6], rate=1)
    shutil.copy(data / "clips/prompts/hook_a.csv", root / "prompts")
    shutil.copytree(finished / "models/dt-former", root / "models/dt-former")
    api = f"http://127.0.0.1:{(port := free_port())}/api"
    client = os.environ | {"PREFECT_API_URL": api, "PREFECT_HOME": str(tmp_path / "client")}

    def current(video):
        return {stage for stage, step in status(root)[video].items() if step["state"] == "current"}

    with started("serve", root, "--port", port, log=(log := tmp_path / "log")) as serve:
        wait_until(lambda: "prefect deployment run" in log.read_text())
        assert deployment_run("extract-dt", env=client) == 0, log.read_text()
        assert current("hook_a") == {"frames", "prompts", "masks", "depth"}
        assert current("unprompted") == {"frames", "depth"}
        assert status(root)["unprompted"]["masks"]["state"] == "waiting"

        (root / "videos/bad.mp4").write_text("not a video")
        assert deployment_run("explain", env=client) == 1
        assert len(current("hook_a")) == 9

        tasks = {run["name"]: run for run in httpx.post(f"{api}/task_runs/filter", json={}).json()}
        own = load_study(root).store.index("hook_a")["frames"].content[:12]
        inputs = {each["id"] for each in tasks[f"{own}: masks"]["task_inputs"]["wait_for"]}
        assert inputs == {tasks[f"{own}: frames"]["id"], tasks[f"{own}: prompts"]["id"]}

        assert {address.ip for address in listening(serve)} == {"127.0.0.1"}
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
        (["train", ".", "dt-former"], "no video to learn from"),
        (["train", ".", "techno"], "Did you mean 'tecno'"),
        (["evaluate", "."], "[split] test"),
        (["export", "."], "not a known trained model"),
        (["train", ".", "tecno", "--map", "a=b"], "goes with the prompter"),
        (["score", ".", ".", "--fps", "0"], "above 0"),
        (["demo", "."], "holds other files"),
    ],
)
def test_bad_usage_exits_2_with_a_message(tmp_path, arguments, message):
    process = surgtwin(*arguments, cwd=new_study(tmp_path))
    assert process.returncode == 2
    assert message in process.stderr
