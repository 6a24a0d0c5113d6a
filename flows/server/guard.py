"""Who may talk to the local Prefect server. Whoever can, can run code as its user."""

import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from surgtwin.flows.environment import LOOPBACK

_SOCKETS = Path("/proc/net/tcp")
_ESTABLISHED = "01"


@dataclass(frozen=True)
class AccessGuard:
    """Wraps the Prefect server, and refuses requests from other sites' pages and from other users."""

    app: ASGIApp
    any_user: bool
    """With a password, the machine's other users may come in."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] != "lifespan" and (refusal := self._refusal(scope)):
            answer = PlainTextResponse(refusal, 403) if scope["type"] == "http" else WebSocketClose(1008)
        await answer(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        """Return why a request is refused, or None.

        CORS alone hides the answer from another site's page, but still carries out its request.
        """
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # A page can also point a name of its own at this machine.
        if host.partition(":")[0] not in (LOOPBACK, "localhost"):
            return "This server answers only as localhost."
        is_link = headers.get("sec-fetch-dest") == "document" and scope.get("method") == "GET"
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
        if is_foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server does not answer other sites' pages."
        if (
            not self.any_user
            and _SOCKETS.exists()
            and _owner(scope["client"], scope["server"]) != os.getuid()
        ):
            return "This server belongs to another user. With a password, it can be shared."
        return None


def _owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """Return the user at the client's end of a connection, as Linux lists it."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(ip), sys.byteorder):08X}:{port:04X}"
        for ip, port in (client, server)
    ]
    _, found, rest = _SOCKETS.read_text().partition(" ".join([*ends, _ESTABLISHED]))
    return int(rest.split(maxsplit=4)[3]) if found else None
