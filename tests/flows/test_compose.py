"""The Compose file's own commands, variables and health checks, as plain processes on a real PostgreSQL."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from processes import deployment_run, free_port, started, wait_until
from support import ROOT, new_study, steps, write_video
from surgtwin.flows.deployments import DEPLOYMENTS

COMPOSE = (ROOT / "docker/compose.yaml").read_text()
PASSWORD = "only4thistest"


def services(study, ports):
    """With the variables filled in, and every host and port moved to this machine's loopback."""
    given = {"STUDY": str(study), "PASSWORD": PASSWORD, "THREADS": "1"}
    text = re.sub(r"\$\{(\w+)(?::[-?]([^}]*))?\}", lambda it: given.get(it[1], it[2]), COMPOSE)
    text = re.sub(r"\b(database|prefect|scheduler)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
    text = re.sub(rf"\b({'|'.join(ports)})\b", lambda it: str(ports[it[0]]), text)
    return yaml.safe_load(text.replace("serve /study", f"serve {study}"))["services"]


@contextmanager
def postgresql(port, variables):
    """What its image does with those variables. It refuses to run as root."""
    if not (
        initdb := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0)
    ):
        pytest.skip("PostgreSQL is not installed.")
    programs, user = Path(initdb).resolve().parent, {"user": "nobody"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o777)
        (folder / "password").write_text(variables["POSTGRES_PASSWORD"])
        options = {"cwd": folder, "check": True, "capture_output": True, **user}
        name = variables["POSTGRES_USER"]
        subprocess.run(
            [initdb, "data", "-N", "-U", name, "--pwfile=password", "-A", "scram-sha-256"], **options
        )
        server = [programs / "postgres", "-D", "data"]
        subprocess.run(
            [server[0], "--single", *server[1:], "postgres"],
            input=b"CREATE DATABASE " + name.encode(),
            **options,
        )
        with started(
            "-h", "127.0.0.1", "-p", port, "-k", "", program=server, log=folder / "log", cwd=folder, **user
        ):
            yield programs


def test_only_loopback_is_published_and_every_service_is_pinned_and_checked():
    all_services = yaml.safe_load(COMPOSE)["services"].values()
    assert [port[:10] for each in all_services for port in each.get("ports", ())] == ["127.0.0.1:"]
    assert all("healthcheck" in each and each["restart"] == "unless-stopped" for each in all_services)
    assert all("build" in each or re.search(r":\d+\.\d+", each["image"]) for each in all_services)


def test_no_two_services_build_one_tag_and_the_gpus_has_shared_memory_to_train_in():
    all_services = yaml.safe_load(COMPOSE)["services"]
    tags = [each.get("image", name) for name, each in all_services.items() if "build" in each]
    assert len(set(tags)) == len(tags) == 5
    assert int(all_services["gpu-worker"]["shm_size"].removesuffix("gb")) >= 4


def test_prefect_yaml_has_the_deployments_that_serve_has():
    listed = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
    study = {"study": "{{ $SURGTWIN_STUDY }}"}
    assert {each["name"]: (each["parameters"], each["description"]) for each in listed} == {
        name: (study | parameters, description) for name, (parameters, description) in DEPLOYMENTS.items()
    }


def test_the_services_come_up_healthy_and_process_a_new_video(tmp_path):
    root = new_study(tmp_path / "study", "[schedule]\ncron = '0 0 29 2 *'\nto = ['frames']\nsettle_s = 0")
    write_video(root / "videos/v.mp4", 30)
    ports = {port: free_port() for port in ("5432", "4200", "8080", "8786", "8787", "8790")}
    stack = services(root, ports)

    with ExitStack() as running:
        programs = running.enter_context(postgresql(ports["5432"], stack["database"]["environment"]))
        path = os.pathsep.join([str(Path(sys.executable).parent), str(programs), os.environ["PATH"]])
        image = os.environ | {"PATH": path, "PREFECT_HOME": str(tmp_path / "home")}
        image["PREFECT_UI_STATIC_DIRECTORY"] = str(tmp_path / "ui")

        def environment(name):
            return image | {key: str(value) for key, value in stack[name].get("environment", {}).items()}

        def await_health(name):
            check = list(map(str, stack[name]["healthcheck"]["test"][1:]))
            wait_until(lambda: not subprocess.run(check, env=image, capture_output=True).returncode, every=1)

        for name in ("scheduler", "prefect", "worker", "deployments"):
            for needed in stack[name].get("depends_on", ()):
                await_health(needed)
            command = shlex.split(stack[name]["command"])
            running.enter_context(started(program=command, log=tmp_path / name, env=environment(name)))
        await_health("worker")
        await_health("deployments")

        api, login = environment("deployments")["PREFECT_API_URL"], ("surgtwin", PASSWORD)
        assert httpx.post(f"{api}/deployments/filter").status_code == 401
        wait_until(lambda: len(httpx.post(f"{api}/deployments/filter", auth=login).json()) == 3, every=0.5)
        status = deployment_run("process-new", env=environment("deployments"))
        assert status == 0, (tmp_path / "deployments").read_text()
    assert "Receive client connection" in (tmp_path / "scheduler").read_text()
    assert not list(tmp_path.glob("home/*.db"))
    assert steps(root, ["frames"])["v: frames"].state == "current"
