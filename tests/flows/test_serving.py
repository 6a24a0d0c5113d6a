"""The scheduled run on the real server of `surgtwin serve`, and who may talk to that server."""

import base64
import os
import subprocess
import sys

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from processes import free_port, kill_family, started, wait_until
from support import new_study, numbered, steps, write_lossless, write_video
from surgtwin.stages.base.registry import load_study

PATIENTS = ("Secret-A", "Secret-B", "Secret-C")
"""Stand-ins for patients' names."""
SETTINGS = "[schedule]\ncron = '0 0 29 2 *'\nto = ['frames']\nsettle_s = 0"


class Api:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/api"

    def post(self, path, **body):
        answer = httpx.post(f"{self.url}/{path}", json=body, timeout=60)
        if answer.status_code == 503:  # SQLite is busy. Prefect's own client also asks again.
            return self.post(path, **body)
        assert answer.is_success, answer.text
        return answer.json()

    def start(self, **parameters):
        """As a tick does, but now."""
        url = f"{self.url}/deployments/name/surgtwin/process-new"
        deployment = wait_until(lambda: httpx.get(url, timeout=60).json().get("id"), every=0.5)
        state = {"type": "SCHEDULED"}
        return self.post(f"deployments/{deployment}/create_flow_run", parameters=parameters, state=state)[
            "id"
        ]

    def state(self, run):
        return httpx.get(f"{self.url}/flow_runs/{run}", timeout=60).json()["state_type"]

    def finish(self, run):
        """Its state and its summary."""
        wait_until(lambda: self.state(run) in ("COMPLETED", "FAILED", "CRASHED"), every=0.5)
        (artifact,) = self.post(
            "artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}, "key": {"any_": ["summary"]}}
        )
        return self.state(run), artifact["data"]


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A study whose server, runner and workers were all killed in the middle of a run, and started again."""
    folder, api = tmp_path_factory.mktemp("serving"), Api(port := free_port())
    root = new_study(folder / "study", SETTINGS)
    good, bad, _ = (root / f"videos/{name}.mp4" for name in PATIENTS)
    write_lossless(good, (numbered(n, 384, 192) for n in range(1000)), rate=1)
    bad.write_text("not a video")
    with started("serve", root, "--port", port, log=folder / "first.log") as serve:
        wait_until(lambda: "prefect deployment run" in (folder / "first.log").read_text())
        killed = api.start()
        wait_until(lambda: any(root.glob("store/work/drafts/*/*/checkpoint.safetensors")))
        kill_family(serve)
    with started("serve", root, "--port", port, log=folder / "second.log"):
        wait_until(lambda: "prefect deployment run" in (folder / "second.log").read_text())
        yield root, api, killed


def test_it_carries_on_rests_a_failing_video_and_tells_prefect_no_names(restarted):
    root, api, killed = restarted
    assert api.state(killed) == "CRASHED"
    state, summary = api.finish(api.start())
    bad = steps(root, ["frames"])[f"{PATIENTS[1]}: frames"]
    assert (state, bad.state) == ("FAILED", "failed")
    assert "| frames | 1 | 0 | 1 | 0 |" in summary
    assert f"`{bad.title}`: one of the study's files cannot be used." in summary
    assert "RUNNING" not in [
        task["state_type"] for task in api.post("task_runs/filter") if task["flow_run_id"] == killed
    ]
    assert "resumes at" in (root.parent / "second.log").read_text()

    state, summary = api.finish(api.start())
    assert (state, summary.splitlines()[0]) == (
        "COMPLETED",
        "## Nothing to do. Failed earlier, or with faulty files: 1.",
    )
    assert load_study(root).store.failure(bad.address)["attempts"] == 1

    write_video(root / f"videos/{PATIENTS[2]}.mp4", 1)
    assert "| frames | 1 | 1 | 1 | 0 |" in api.finish(api.start(retry=True))[1]
    assert load_study(root).store.failure(bad.address)["attempts"] == 2

    shared = [*root.glob("store/work/prefect/**/*"), *root.parent.glob("*.log")]
    everything = b"".join(path.read_bytes() for path in shared if path.is_file())
    everything += b"".join(
        base64.b64decode(path.read_text()) for path in root.glob("store/work/prefect/storage/*")
    )
    assert bad.title.encode() in everything
    assert b"Secret-" not in everything


def test_the_schedule_of_the_settings_is_prefects(restarted):
    deployment = httpx.get(f"{restarted[1].url}/deployments/name/surgtwin/process-new").json()
    (entry,) = deployment["schedules"]
    assert (entry["active"], entry["schedule"]["cron"], deployment["paused"]) == (True, "0 0 29 2 *", False)


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.example"}, {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}],
)
def test_a_request_from_another_sites_page_is_not_carried_out(restarted, headers):
    api = restarted[1]
    assert httpx.post(f"{api.url}/flows/", json={"name": "planted"}, headers=headers).status_code == 403
    assert [flow["name"] for flow in api.post("flows/filter")] == ["surgtwin"]


def test_its_own_pages_are_answered_and_others_get_no_websocket(restarted):
    url = restarted[1].url
    own = {"Origin": url.removesuffix("/api"), "Sec-Fetch-Site": "same-origin"}
    assert httpx.post(f"{url}/flows/filter", headers=own).status_code == 200
    events = url.replace("http", "ws") + "/events/in"
    with connect(events, subprotocols=["prefect"], proxy=None) as accepted:
        assert accepted.response.status_code == 101
    foreign = {"subprotocols": ["prefect"], "origin": "http://other.example", "proxy": None}
    with pytest.raises(InvalidStatus, match="403"), connect(events, **foreign):
        pass


@pytest.mark.skipif(os.getuid() != 0 or sys.platform != "linux", reason="Only root can act as another user.")
def test_another_user_of_the_machine_is_refused(restarted):
    port = httpx.URL(restarted[1].url).port
    request = r"GET /api/health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    ask = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3"
    answers = [
        subprocess.check_output(["bash", "-c", f"{ask}; head -1 <&3"], user=user, cwd="/").split()[1]
        for user in ("root", "nobody")
    ]
    assert answers == [b"200", b"403"]
