"""Starts real processes, watches them, and ends them."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from support import SURGTWIN

MODULE = [sys.executable, "-P", "-m"]


def wait_until(condition, seconds=120, every=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return value


@contextmanager
def started(*arguments, log, program=SURGTWIN, **options):
    with log.open("w") as file:
        process = psutil.Popen([*program, *map(str, arguments)], stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        kill_family(process)
        process.wait()


def kill_family(process):
    """As a power cut would."""
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def family_members(process, argument):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * any(argument in each for each in child.cmdline())
    return found


def workers_of(run):
    return family_members(run, "spawn_main")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def deployment_run(name, *options, env):
    command = [*MODULE, "prefect", "deployment", "run", f"surgtwin/{name}", *options]
    watched = [*command, "--watch", "--watch-interval", "1"]
    return subprocess.run(watched, env=env, capture_output=True, timeout=300).returncode


def listening(process):
    family = [process, *process.children(recursive=True)]
    return [each.laddr for member in family for each in member.net_connections() if each.status == "LISTEN"]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
