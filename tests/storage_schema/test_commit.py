import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import ROOT, RunningSum
from surgtwin.stages.base.contract import Block
from surgtwin.stages.base.runner import Job, compute
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.keys import ResultRecipe
from surgtwin.storage_schema.reader import open_result
from surgtwin.storage_schema.store import Store

RECIPE = ResultRecipe("sum", 1, "content", {}, {})
TOTALS = [0, 1, 3, 6, 10, 15, 21, 28, 36]

# Forks a run for each n, which is killed just before its n-th change to the file system, until one survives.
KILL_AT_EVERY_STEP = """
import itertools, os, signal, sys
from pathlib import Path
import surgtwin.storage_schema.draft, surgtwin.storage_schema.reader
from support import RunningSum
from surgtwin.stages.base.runner import Job, compute
from surgtwin.storage_schema.keys import ResultRecipe
from surgtwin.storage_schema.store import Store

recipe = ResultRecipe("sum", 1, "content", {}, {})
for n in itertools.count():
    root = Path(sys.argv[1], str(n))
    root.mkdir()
    if not (child := os.fork()):
        changes = itertools.count()
        def kill(event, arguments):
            if event in ("os.rename", "os.rmdir", "shutil.rmtree") and next(changes) == n:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        compute(Store(root), Job(RunningSum(root / "log"), recipe, {}))
        Store(root).publish("video", [recipe.address])
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, flush=True)
    if status != -signal.SIGKILL:
        break
"""


def run(root, stage=RunningSum, **options):
    store = Store(root)
    compute(store, Job(stage(root / "log"), RECIPE, {}), **options)
    store.publish("video", [RECIPE.address])
    return store.path(RECIPE.address)


def blocks_started(root):
    return [int(line) for line in (root / "log").read_text().split()]


def assert_right(path):
    stored = open_result(path)
    assert stored["total"].to_numpy().tolist() == TOTALS
    assert stored["picture"].to_numpy()[:, 1].tolist() == [0, 0, 0, 0, 0, 15, 21, 28, 36]


def interrupt_after_two_blocks(root):
    def report(done, total):
        if done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(root, report=report)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_a_run_killed_at_any_step_resumes_to_the_same_arrays_and_redoes_at_most_one_block(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-P", "-c", KILL_AT_EVERY_STEP, tmp_path]
    *killed, survivor = map(int, subprocess.check_output(command, env=environment).split())
    assert survivor == 0
    assert len(killed) >= 20
    assert set(killed) == {-signal.SIGKILL}
    clean = Store(tmp_path / str(len(killed))).path(RECIPE.address)

    committed = []
    for n in range(len(killed)):
        root = tmp_path / str(n)
        store = Store(root)
        committed.append(store.path(RECIPE.address).exists())
        if committed[-1]:
            assert_right(store.path(RECIPE.address))
        else:
            assert store.index("video") == {}
        path = run(root)
        assert_right(path)
        assert files(path) == files(clean)
        assert blocks_started(root) in ([0, 3, 6], [0, 0, 3, 6], [0, 3, 3, 6], [0, 3, 6, 6])
        assert not list(root.glob("work/drafts/*/*/result"))
    assert [side for side, _ in itertools.groupby(committed)] == [False, True]


def test_a_second_run_waits_for_the_lock_and_finds_the_result(tmp_path):
    holding, release = threading.Event(), threading.Event()

    def hold(done, total):
        holding.set()
        release.wait(30)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(run, tmp_path, report=hold)
        holding.wait(30)
        second = pool.submit(run, tmp_path)
        with pytest.raises(TimeoutError):
            second.result(0.5)
        release.set()
        assert first.result() == second.result()
    assert blocks_started(tmp_path) == [0, 3, 6]


def test_a_draft_that_lost_a_shard_starts_again(tmp_path):
    interrupt_after_two_blocks(tmp_path)
    next(tmp_path.glob("work/drafts/*/*/result/picture/c/1/0")).unlink()
    assert_right(run(tmp_path))
    assert blocks_started(tmp_path) == [0, 3, 0, 3, 6]


def test_chunks_of_zeros_are_written_also_after_resuming(tmp_path):
    class Zeros(RunningSum):
        def blocks(self, *arguments):
            for block in super().blocks(*arguments):
                yield Block({name: 0 * value for name, value in block.values.items()}, block.state)

    def report(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, Zeros, report=report)
    assert len(files(run(tmp_path, Zeros) / "picture/c")) == 3


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: (path / "picture/c/1/0").unlink(), "picture/c/1/0 is missing"),
        (lambda path: os.truncate(path / "picture/c/1/0", 5), "has 5 bytes"),
        (lambda path: shutil.rmtree(path / "manifest"), "manifest is missing"),
        (lambda path: os.truncate(path / "manifest/zarr.json", 50), "manifest is missing or unreadable"),
    ],
)
def test_a_damaged_result_is_never_read_and_is_computed_again(tmp_path, harm, message):
    path = run(tmp_path)
    harm(path)
    with pytest.raises(StoreError, match=message):
        open_result(path)
    assert_right(run(tmp_path))


def test_a_result_of_a_newer_format_is_refused_and_left_alone(tmp_path):
    manifest = run(tmp_path) / "manifest/zarr.json"
    manifest.write_text(newer := manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(StoreError, match="Upgrade surgtwin"):
        run(tmp_path)
    assert manifest.read_text() == newer


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values | {"total": values["total"].astype(float)}, "declared int64"),
        (lambda values: values | {"picture": values["picture"][:2]}, "2 entries along frame"),
        (lambda values: values | {"extra": np.zeros(3)}, "are declared"),
        (lambda values: {name: value[:2] for name, value in values.items()}, "Got 6 rows"),
    ],
)
def test_blocks_that_differ_from_the_declaration_are_never_committed(tmp_path, change, message):
    class Wrong(RunningSum):
        def blocks(self, *arguments):
            return (Block(change(block.values)) for block in super().blocks(*arguments))

    with pytest.raises(ValueError, match=message):
        run(tmp_path, Wrong)
    assert not (tmp_path / "results").exists()
