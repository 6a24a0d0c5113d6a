"""What is worked on, in which order and where."""

import subprocess
import sys
import time
from threading import Event
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

from support import new_study, work_through, write_video
from surgtwin.flows.plan import State, Step, make_plan
from surgtwin.flows.scheduling import worker_pool
from surgtwin.flows.scheduling.cluster import worker_environments
from surgtwin.flows.scheduling.payload import Failure
from surgtwin.flows.scheduling.retries import due
from surgtwin.flows.scheduling.task_queue import TaskQueue
from surgtwin.stages.base.contract import StepId
from surgtwin.stages.base.registry import load_study

# A run's scheduler shares its process with Prefect, and so may be slow to answer just as the run ends.
SLOW_SCHEDULER = """
import asyncio, threading
from surgtwin.flows.scheduling.cluster import local_cluster

async def slow_answer(**heartbeat):
    heard.set()
    await asyncio.sleep(1)
    return cluster.scheduler.heartbeat_worker(**heartbeat)

heard = threading.Event()
with local_cluster(1) as cluster:
    cluster.scheduler.handlers["heartbeat_worker"] = slow_answer
    assert heard.wait(60)
"""


def step(stage, video, *upstream):
    job = SimpleNamespace(stage=SimpleNamespace(uses_gpu=stage in ("masks", "concepts")))
    return Step(StepId(stage, video), State.MISSING, "", job, upstream=upstream)


def chain(videos, probe):
    frames = {video: step("frames", video) for video in videos}
    masks = {video: step("masks", video, frames[video]) for video in videos}
    concepts = step("concepts", None, *(masks[video] for video in probe))
    explanations = [step("explanation", video, masks[video], concepts) for video in videos]
    return [*frames.values(), *masks.values(), concepts, *explanations]


def test_the_longest_video_goes_first_and_decoding_waits_for_the_tracker():
    queue, decoded = TaskQueue(chain("abcd", "a"), {"a": 1, "b": 9, "c": 5, "d": 7}), []
    while each := queue.take([False], most_open=2):
        queue.succeed(each)
        decoded.append(str(each))
    assert decoded == ["b: frames", "d: frames"]
    queue.succeed(tracked := queue.take([True], most_open=2))
    assert [str(tracked), str(queue.take([False], most_open=2))] == ["b: masks", "c: frames"]


@given(st.integers(1, 3), st.randoms())
def test_every_step_ends_once_and_after_its_inputs_whatever_fails(most_open, random):
    steps = chain("abcde", random.sample("abcde", 2))
    queue = TaskQueue(steps, {video: random.random() for video in "abcde"})
    running, done, lost = [], [], []
    while queue:
        while each := queue.take([False, True], most_open):
            assert set(each.upstream) <= set(done)
            running.append(each)
        ended = running.pop(random.randrange(len(running)))
        if random.random() < 0.15:
            lost += [ended, *queue.fail(ended)]
        else:
            queue.succeed(ended)
            done.append(ended)
    assert sorted(map(str, done + lost)) == sorted(map(str, steps))


@pytest.mark.parametrize(
    ("workers", "gpus", "cores", "gigabytes", "expected"),
    [
        (None, [], 2, 24, [("", "2")]),
        (2, [], 2, 24, [("", "1"), ("", "1")]),
        (None, [], 15, 9, [("", "8"), ("", "7")]),
        (None, ["3", "5"], 14, 128, [("3", "4"), ("5", "4"), ("", "3"), ("", "3")]),
        (2, ["0"], 8, 128, [("0", "2"), ("0", "2"), ("", "2"), ("", "2")]),
    ],
)
def test_workers_share_the_gpus_and_the_cores(workers, gpus, cores, gigabytes, expected):
    environments = worker_environments(workers, gpus, cores, gigabytes * 2**30)
    assert [(each["CUDA_VISIBLE_DEVICES"], each["OMP_NUM_THREADS"]) for each in environments] == expected


def kinds(staff, *present):
    """With a stand-in for the scheduler, as there is no GPU to test on."""
    workers = {name: {"resources": {"GPU": name.endswith("gpu")}} for name in present}
    staff._client.sync = lambda *_, **__: {"workers": workers}
    staff.refresh(at_once=True)
    return [staff.kinds_for(worker) for worker in staff.fit]


def stand_in_roster(fault_of=lambda address: None, runs_networks=True, wait_s=60, say=print):
    client = SimpleNamespace(status="running", scheduler=SimpleNamespace(identity=None))
    client.run = lambda *_, workers: {address: fault_of(address) for address in workers}
    return worker_pool.WorkerPool(client, "", runs_networks, wait_s, say)


def test_networks_go_to_the_gpu_and_wait_for_it_while_it_restarts():
    staff = stand_in_roster(wait_s=0.5, say=(said := []).append)
    assert kinds(staff, "cpu") == kinds(staff, "gpu") == [(False, True)]
    assert kinds(staff, "gpu", "cpu") == [(True,), (False,)]
    assert kinds(staff, "cpu") == [(False,)]
    assert said == ["Waiting for a GPU's worker to join the cluster and answer."]
    time.sleep(0.5)
    with pytest.raises(Failure, match="No GPU's worker joined"):
        kinds(staff, "cpu")


def test_no_network_goes_to_a_cpu_while_the_gpu_is_still_being_checked():
    checked = Event()
    staff = stand_in_roster(lambda address: checked.wait() if address == "gpu" else None)
    assert kinds(staff, "gpu", "cpu") == [(False,)]
    checked.set()


def test_a_gpu_that_cannot_be_used_stops_a_run_that_has_networks_and_no_other_gpu():
    fault_of = {"old gpu": "has too old a driver"}.get
    with pytest.raises(Failure, match=r"No GPU's worker can do the work\. old gpu has too old a driver"):
        kinds(stand_in_roster(fault_of), "old gpu", "cpu")
    assert kinds(stand_in_roster(fault_of), "old gpu", "gpu", "cpu") == [(True,), (False,)]
    assert len(kinds(stand_in_roster(fault_of, runs_networks=False), "old gpu", "cpu")) == 1


def test_a_cluster_that_closes_during_a_heartbeat_says_nothing():
    closed = subprocess.run([sys.executable, "-P", "-c", SLOW_SCHEDULER], capture_output=True, text=True)
    assert (closed.returncode, closed.stderr) == (0, "")


def test_a_cluster_that_cannot_do_the_work_says_why(tmp_path, monkeypatch):
    def refresh(token, networks=False, wait_s=60):
        staff = worker_pool.WorkerPool(client, str(token), networks, wait_s, say=said.append)
        while not staff.fit:
            staff.refresh(at_once=True)
            time.sleep(0.05)
        return staff.fit

    said, options = [], {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, memory_limit="1GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        (token := tmp_path / "token").touch()
        assert len(refresh(token)) == 1
        with pytest.raises(Failure, match="does not see the study"):
            refresh(tmp_path / "absent")
        with pytest.raises(Failure, match=r"has 1\.0 GB of memory"):
            refresh(token, networks=True)
        newer = worker_pool.release() | {"masks": 99}
        monkeypatch.setattr(worker_pool, "release", lambda: newer)
        with pytest.raises(Failure, match=r"has the version masks \d+, not 99"):
            refresh(token)
        cluster.scale(0)
        client.retire_workers(list(client.nthreads()))
        with pytest.raises(Failure, match="No worker joined"):
            refresh(token, wait_s=0.2)
    assert "Waiting for a worker to join the cluster and answer." in said


def test_a_scheduled_run_waits_for_a_file_that_is_still_being_copied(tmp_path):
    write_video(new_study(tmp_path) / "videos/v.mp4", 1)
    (arriving,) = make_plan(load_study(tmp_path), ["frames"], settle_s=60).steps.values()
    assert (arriving.state, arriving.reason) == ("waiting", "videos/v.mp4 may still be being copied.")
    time.sleep(0.1)
    assert len(make_plan(load_study(tmp_path), ["frames"], settle_s=0.05).pending) == 1


def test_a_failing_video_is_tried_ever_more_rarely_and_at_once_if_it_changes(tmp_path, monkeypatch):
    def tried(after_h):
        study, now = load_study(tmp_path), time.time()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now + 3600 * after_h)
            return [str(each) for each in due(make_plan(study, ["prompts"]), study.store)[0]]

    write_video(new_study(tmp_path) / "videos/v.mp4", 1)
    (tmp_path / "prompts/v.csv").write_text("time_s,instance,x,y\n0,hook,5,5")
    study, both = load_study(tmp_path), ["v: frames", "v: prompts"]
    address = make_plan(study, ["frames"]).pending[0].address
    for pause_h, then in ((1, both), (6, both), (24, both), (10_000, [])):
        study.store.record_failure(address, "It broke.", "")
        assert (tried(pause_h - 0.1), tried(pause_h + 0.1)) == ([], then)
    write_video(tmp_path / "videos/v.mp4", 2)
    assert tried(0) == work_through(tmp_path, ["prompts"]) == both
