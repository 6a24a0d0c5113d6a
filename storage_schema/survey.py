"""Checks the sizes of all a store's files in a process of its own, while the caller makes a plan."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from surgtwin.storage_schema.manifest import damage


@contextmanager
def surveying(store: Path) -> Iterator[Callable[[], bool]]:
    """Start the check. The block gets a function that waits for it, and says whether all are whole."""
    command = [sys.executable, "-P", "-m", __name__, str(store)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield lambda: process.wait() == 0
        finally:
            process.kill()


if __name__ == "__main__":
    contents = (each for each in os.scandir(f"{sys.argv[1]}/results") if not each.name.startswith("."))
    results = (each for content in contents for each in os.scandir(content) if each.name.endswith(".zarr"))
    sys.exit(any(damage(result.path) for result in results))
