"""A seeded fuzzing pass over the parsers. A traceback, a hang, a crash or runaway memory is a fault.

    python benchmarks/fuzz.py [TARGET...] [--cases 300] [--seed 0] [--out FOLDER]

Each case damages one file of a small valid sample, and reads it as a command would. It depends only on the
seed, the sample's name and its number. The first input of each kind of fault is kept in FOLDER. It needs
Linux.
"""

import argparse
import io
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from fuzz_mutations import mutated
from fuzz_samples import TARGETS, Sample

from surgtwin.inputs import InputError
from surgtwin.models import ModelError

MOST_CPU_S = 3
MOST_BYTES = 500 * 10**6
"""For one case, beyond what the process held before."""
READ, REFUSED = "read", "refused"


def write(files: dict[str, bytes], folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def case(sample: Sample, seed: int, number: int) -> dict[str, bytes]:
    chance = random.Random(f"{seed} {sample.name} {number}")
    name = chance.choice(list(sample.damaged))
    return sample.beside | sample.damaged | {name: mutated(name, sample.damaged[name], chance)}


def outcome(sample: Sample, folder: Path) -> str:
    """Return READ, REFUSED, or the kind of fault. The kernel ends this process if the case runs too long."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_S)
    try:
        sample.read(folder)
        found = READ
    except (InputError, ModelError) as error:
        # Without the limit, that memory would have been taken.
        found = "out of memory" if "allocate memory" in str(error) else REFUSED
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next((each for each in frames[::-1] if "/surgtwin/" in each.filename), frames[-1])
        found = f"{type(error).__name__} at {last.filename.rpartition('/surgtwin/')[2]}:{last.lineno}"
    signal.setitimer(signal.ITIMER_PROF, 0)
    grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak)
    return f"more than {MOST_BYTES // 10**6} MB" if grown > MOST_BYTES else found


def work(sample: Sample, seed: int, numbers: range, folder: Path, results: Connection) -> None:
    """Send each case's outcome, and stop after a fault, which may have left the process in any state."""
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + 2 * MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    for number in numbers:
        results.send(found := outcome(sample, write(case(sample, seed, number), folder)))
        if found not in (READ, REFUSED):
            return


def outcomes(sample: Sample, seed: int, cases: int, folder: Path) -> Iterator[str]:
    """Yield the outcome of each case. They run in a child process, and in a new one after each fault."""
    done = 0
    while done < cases:
        receiver, sender = Pipe(duplex=False)
        if not (child := os.fork()):
            status = 1
            try:
                work(sample, seed, range(done, cases), folder, sender)
                status = 0
            finally:
                os._exit(status)
        sender.close()
        try:
            while True:
                yield receiver.recv()
                done += 1
        except EOFError:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status:
            yield (
                f"more than {MOST_CPU_S} CPU seconds" if status == -signal.SIGPROF else f"exit with {status}"
            )
            done += 1


def fuzz(sample: Sample, seed: int, cases: int, out: Path) -> Counter[str]:
    """Return how often each outcome came about, and keep the first input of each fault in `out`."""
    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        with redirect_stderr(io.StringIO()):
            sample.read(write(sample.beside | sample.damaged, folder))  # Undamaged, it must be read.
        for number, found in enumerate(outcomes(sample, seed, cases, folder)):
            if found not in (READ, REFUSED, *counts):
                kept = write(case(sample, seed, number), out / f"{sample.name}-{seed}-{number}")
                print(f"  {found}: {kept}", flush=True)
            counts[found] += 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"Default: {', '.join(TARGETS)}.")
    parser.add_argument("--cases", type=int, default=300, help="For each sample.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "surgtwin-fuzz"))
    given = parser.parse_args()
    if unknown := set(given.targets) - TARGETS.keys():
        parser.error(f"there is no target {unknown.pop()}.")
    total = Counter[str]()
    for target in given.targets or TARGETS:
        counts = sum(
            (fuzz(each, given.seed, given.cases, given.out) for each in TARGETS[target]()), Counter()
        )
        print(f"{target}: {summary(counts)}", flush=True)
        total += counts
    print(f"In all: {summary(total)}, in {time.process_time() + sum(os.times()[2:4]):.0f} CPU seconds")
    return bool(total.keys() - {READ, REFUSED})


def summary(counts: Counter[str]) -> str:
    faults = counts.total() - counts[READ] - counts[REFUSED]
    return f"{counts.total():,} cases, {counts[READ]:,} read, {counts[REFUSED]:,} refused, {faults:,} faults"


if __name__ == "__main__":
    sys.exit(main())
