"""Times the command line and the Python interface of this checkout, or of an earlier commit."""

import os
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_TIMER = """
import sys, time, warnings
warnings.simplefilter("ignore")
began = time.perf_counter()
import surgtwin
study = sys.argv[1]
{}
print(time.perf_counter() - began)
"""


@dataclass(frozen=True)
class Release:
    name: str = "now"
    site: Path | None = None
    """Where its package lies, if it is not the installed one."""

    @classmethod
    def at(cls, commit: str, scratch: Path) -> Self:
        """Lay a commit out as a package. It runs on the libraries that are installed."""
        source, site = scratch / commit / "source", scratch / commit / "site"
        source.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "x", "-C", source], input=archive, check=True)
        folders = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
        for package, folder in folders.items():
            shutil.copytree(source / folder, site / package.replace(".", "/"), dirs_exist_ok=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", site], check=True)
        return cls(commit, site)

    def command(self, *arguments: object) -> float:
        began = time.perf_counter()
        self._run("-m", "surgtwin", *arguments)
        return time.perf_counter() - began

    def python(self, code: str, study: Path) -> float:
        """Return the seconds for a line that uses `study`, with the imports."""
        return float(self._run("-c", _TIMER.format(code), study).split()[-1])

    @contextmanager
    def serving(self, sign: str, *arguments: object) -> Iterator[str]:
        """Start a command that goes on, and yield the first line of its output that has `sign` in it."""
        command, options = (
            self._command("-u", "-m", "surgtwin", *arguments),
            {"env": self._environment(), "text": True},
        )
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        ) as process:
            try:
                yield next(line for line in process.stdout if sign in line)
            finally:
                process.terminate()

    def _run(self, *arguments: object) -> str:
        done = subprocess.run(
            self._command(*arguments), env=self._environment(), capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{self.name}: {arguments} failed.\n{done.stdout}{done.stderr}")
        return done.stdout

    def _command(self, *arguments: object) -> list[str]:
        return [sys.executable, "-P", *map(str, arguments)]

    def _environment(self) -> dict[str, str]:
        paths = filter(None, [self.site and str(self.site), os.environ.get("PYTHONPATH")])
        return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
