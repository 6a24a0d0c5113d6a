"""The commands that the page starts. Each is a process of its own, as if it were typed in a terminal."""

import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from surgtwin.inputs import InputError

_LINES = 8
_NICENESS = 10
"""So that the page's own pictures come first."""


@dataclass
class _Job:
    kind: str = ""
    video: str = ""
    running: bool = False
    error: str = ""
    is_stopped: bool = False
    began: float = field(default_factory=time.monotonic)
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES))


class Jobs:
    """Runs one job at a time, which is some of surgtwin's commands in turn."""

    def __init__(self) -> None:
        self._job, self._lock = _Job(), threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def start(self, kind: str, video: str, commands: Iterable[Sequence[str]]) -> None:
        """Start a job. Each command is asked for when the one before it is done. Raise if one is running."""
        with self._lock:
            if self._job.running:
                raise InputError("Another run is still going. Wait for it, or stop it.")
            self._job = _Job(kind, video, running=True)
        threading.Thread(target=self._work, args=[self._job, commands], daemon=True).start()

    def state(self) -> dict[str, Any]:
        """Return what the latest job is, whether it is running, its last line of output, and any error."""
        job = self._job
        about = {name: getattr(job, name) for name in ("kind", "video", "running", "error")}
        return about | {"seconds": time.monotonic() - job.began, "line": "".join(list(job.lines)[-1:])}

    def stop(self) -> None:
        """End the job, if there is one. The next carries on from its last checkpoint."""
        with self._lock:
            self._job.is_stopped, process = True, self._process
        if process:
            process.terminate()
            process.wait()

    def _work(self, job: _Job, commands: Iterable[Sequence[str]]) -> None:
        try:
            for command in commands:
                if error := self._run(job, command):
                    job.error = error
                    return
        except Exception as error:
            job.error = str(error)
        finally:
            job.running = False

    def _run(self, job: _Job, arguments: Sequence[str]) -> str:
        """Run one command, and return why it failed, if it did."""
        with self._lock:
            if job.is_stopped:
                return "It was stopped."
            job.lines.clear()
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", "-m", "surgtwin", *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        with suppress(psutil.Error):
            psutil.Process(process.pid).nice(_NICENESS)
        # A killed run's workers may hold the pipe open for a while.
        lines = filter(None, map(str.strip, process.stdout or ()))
        (reader := threading.Thread(target=job.lines.extend, args=[lines], daemon=True)).start()
        if not (code := process.wait()):
            return ""
        if job.is_stopped or code < 0:
            how = "stopped" if job.is_stopped else f"killed ({signal.Signals(-code).name})"
            return f"It was {how}. Starting it again carries on from there."
        reader.join(2)
        said = [line for line in list(job.lines) if not line.startswith("[")]
        return (
            "\n".join([line for line in said if line.startswith("failed")] or said)
            or f"Its exit status was {code}."
        )
