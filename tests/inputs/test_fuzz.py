"""A few cases of `benchmarks/fuzz.py`, so that it keeps up with the parsers, and finds what it should."""

import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It limits memory as only Linux does.")

FAULTY = """
import os, sys
from pathlib import Path
import fuzz
from fuzz_samples import sample

def hang():
    while True:
        pass

fuzz.MOST_CPU_S, fuzz.MOST_BYTES = 0.2, 50 * 10**6
for fault in (lambda: 1 / 0, hang, lambda: bytearray(10**9), lambda: os._exit(7)):
    read = lambda folder: (folder / "a.txt").read_bytes() == b"sound 1" or fault()
    print(*fuzz.fuzz(sample("faulty", read, {"a.txt": "sound 1"}), 0, 1, Path(sys.argv[1])))
"""


def run(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT / "benchmarks", capture_output=True, text=True
    )


def test_damaged_annotations_prompts_and_labels_are_read_or_refused(tmp_path):
    done = run(
        "fuzz.py", "annotations", "run-lengths", "prompts", "labels", "--cases", "10", "--out", tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_traceback_a_hang_runaway_memory_and_a_crash_are_found(tmp_path):
    found = [line.partition(" at ")[0] for line in run("-c", FAULTY, tmp_path).stdout.splitlines()[1::2]]
    assert found == ["ZeroDivisionError", "more than 0.2 CPU seconds", "MemoryError", "exit with 7"]
