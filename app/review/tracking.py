"""`surgtwin run` for one video, started from the page. It is a process of its own, as from a terminal."""

import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any

from surgtwin.inputs import InputError


class TrackingRun:
    """Runs the tracking of one video at a time in a child process."""

    def __init__(self, root: Path) -> None:
        self._root, self._video, self._lines = root, "", deque[str](maxlen=1)
        self._process: subprocess.Popen[str] | None = None

    def start(self, video: str) -> None:
        """Start `surgtwin run --to=quality` for a video. Raise if a run is still going."""
        if self.state()["running"]:
            raise InputError(f"{self._video} is still being tracked.")
        command = [sys.executable, "-P", "-m", "surgtwin", "run", str(self._root), "--to=quality"]
        self._video = video
        self._lines.append("Starting…")
        self._process = subprocess.Popen(
            [*command, f"--video={video}"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        threading.Thread(target=self._lines.extend, args=[self._process.stdout], daemon=True).start()

    def state(self) -> dict[str, Any]:
        """Return the latest run's video, whether it is running or has failed, and its last line of output."""
        code = self._process.poll() if self._process else 0
        line = "".join(self._lines.copy()).strip()
        return {"video": self._video, "running": code is None, "failed": bool(code), "line": line}

    def stop(self) -> None:
        """End the run, if there is one. The next run carries on from its last checkpoint."""
        if self._process:
            self._process.terminate()
            self._process.wait()
