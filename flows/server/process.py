"""A Prefect server on loopback, in a child process that ends with its parent and not before."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from surgtwin.flows.environment import LOOPBACK, keep_private
from surgtwin.inputs import SettingsError

_START_TIMEOUT_S = 180


def listen(port: int) -> socket.socket:
    """Return a socket that listens on loopback. Port 0 takes any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise SettingsError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


class Server:
    """Starts a Prefect server, and points this process's environment at it."""

    def __init__(self, home: Path, port: int, *, temporary: bool = False) -> None:
        keep_private()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._log = (home / "server.log").open("w+")  # Kept open, as a temporary server removes it.
        listener = listen(port)
        self._port = listener.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self._port}"
        os.environ.update(PREFECT_HOME=str(home), PREFECT_API_URL=f"{self.url}/api")
        own = {
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": self.url,
            "PREFECT_UI_ENABLED": str(not temporary),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(not temporary),
            "PREFECT_UI_API_URL": "/api",
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
        }
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *["temporary"] * temporary]
        keeper = threading.Thread(
            target=self._keep_up, args=[command, os.environ | own, listener], daemon=True
        )
        keeper.start()

    def _keep_up(self, command: list[str], environment: dict[str, str], listener: socket.socket) -> None:
        """Run the server, and start it again whenever a signal kills it.

        The socket stays open here, so that requests wait for the next server and are not refused.
        """
        with listener:
            while True:
                process = subprocess.Popen(
                    command,
                    env=environment,
                    pass_fds=[listener.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=self._log,
                    stderr=self._log,
                    start_new_session=True,  # Ctrl-C must not take it away while a run records how it ended.
                )
                if process.wait() >= 0:  # Not by a signal, so it would only fail again.
                    return

    @classmethod
    def temporary(cls) -> Self:
        """Start a server that only this process can use, and whose database goes with it."""
        password = f"surgtwin:{secrets.token_hex(16)}"
        os.environ.update(PREFECT_SERVER_API_AUTH_STRING=password, PREFECT_API_AUTH_STRING=password)
        os.environ.pop("PREFECT_API_KEY", None)
        return cls(Path(tempfile.mkdtemp(prefix="surgtwin-prefect-")), 0, temporary=True)

    def wait(self) -> None:
        """Wait until the server answers. Raise with its log if it does not start."""
        # The socket listens already, so the request is answered as soon as the server is up.
        connection = HTTPConnection(LOOPBACK, self._port, timeout=_START_TIMEOUT_S)
        try:
            connection.request("GET", "/api/health")
            connection.getresponse()
        except OSError:
            self._log.seek(0)
            raise RuntimeError(f"Prefect's server did not start:\n{self._log.read()}") from None
        finally:
            connection.close()


def settings_from_environment() -> AbstractContextManager[object]:
    """Make Prefect read its settings afresh. A script may have imported it with a cloud's profile."""
    from prefect.context import SettingsContext
    from prefect.settings import Profile, Settings

    return SettingsContext(profile=Profile(name="surgtwin", settings={}, source=None), settings=Settings())


def wait_for(server: Server | None) -> None:
    """Wait for our own server. Without one, raise unless the one at `PREFECT_API_URL` answers."""
    from prefect import get_client

    if server:
        server.wait()
        return
    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise SettingsError(
                f"No Prefect server answers at PREFECT_API_URL={os.environ['PREFECT_API_URL']}. "
                "Start it, or unset the variable."
            )


def _serve(descriptor: int, temporary: bool) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    from surgtwin.flows.server.guard import AccessGuard

    has_password = bool(os.environ.get("PREFECT_SERVER_API_AUTH_STRING"))
    app = AccessGuard(create_app(ephemeral=temporary), any_user=has_password)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2, proxy_headers=False)
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # Returns when the parent ends, even if it was killed.
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    with ThreadPoolExecutor() as apart:  # In the main thread, uvicorn would take over the signals.
        apart.submit(server.run, [socket.socket(fileno=descriptor)]).result()


if __name__ == "__main__":
    # A job scheduler signals every process of a job. This one ends with its parent, and cleans up.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        _serve(int(sys.argv[1]), "temporary" in sys.argv)
    finally:
        if "temporary" in sys.argv:
            shutil.rmtree(os.environ["PREFECT_HOME"])
