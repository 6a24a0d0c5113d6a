"""The page's server: on loopback, and only for whoever has the link that it prints."""

import os
import secrets
import sys
import webbrowser
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from threading import Thread

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware

from surgtwin.flows.environment import LOOPBACK, keep_private
from surgtwin.flows.progress import console
from surgtwin.flows.server.process import listen
from surgtwin.inputs import InputError
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.versions import ChangedMeanwhile
from surgtwin.models import ModelError
from surgtwin.review.api import routes
from surgtwin.review.jobs import Jobs
from surgtwin.storage_schema import StoreError

_PAGE = Path(__file__).with_name("page")
_HEADERS = {
    "Cache-Control": "no-store",  # Patients' pictures stay out of the browser's cache on disk.
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(study: StudyFolder, port: int, opens_browser: bool) -> None:
    """Print the review page's link, and serve the page until interrupted. In a notebook, return at once."""
    keep_private()
    listener, token = listen(port), secrets.token_urlsafe(24)
    link = f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
    print(
        f"Review {study.root} at\n\n  {link}\n\nWhoever has this link sees the videos. Ctrl-C ends it.",
        flush=True,
    )
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if opens_browser and has_screen:  # A text browser would take over the terminal.
        _open_privately(link, study.store.work / "review.html")
    config = uvicorn.Config(application(study, token), log_level="warning", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    if console.is_jupyter:  # The notebook's own event loop is running, and its user wants to go on working.
        Thread(target=server.run, args=[[listener]], daemon=True).start()
    else:
        server.run([listener])


def _open_privately(link: str, file: Path) -> None:
    """Open the link through a file, because the machine's other users can read the browser's command line."""
    with suppress(OSError):  # The study is read-only, and the link has been printed.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.touch(mode=0o600, exist_ok=False)
        file.write_text(f'<meta http-equiv="refresh" content="0;url={link}">')
        Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()


def application(study: StudyFolder, token: str) -> FastAPI:
    """Return the web application behind the review page. All but its static files need `token`."""
    jobs = Jobs()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        jobs.stop()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    _guard(app, token)
    app.mount("/page", StaticFiles(directory=_PAGE, follow_symlink=True))

    @app.get("/")
    def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    app.include_router(routes(study, jobs))
    return app


def _guard(app: FastAPI, token: str) -> None:
    """Refuse requests that lack the token or name another host.

    The token is not a cookie, which a browser would also send to every other port of this machine.
    """

    @app.middleware("http")
    async def check(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        given = request.query_params.get("token", "").encode()
        if not secrets.compare_digest(given, token.encode()) and not request.scope["path"].startswith(
            "/page/"
        ):
            return Response("Open the link that `surgtwin review` printed.", 401, _HEADERS, "text/plain")
        try:
            response = await respond(request)
        except (InputError, ModelError, StoreError, OSError) as error:
            response = JSONResponse(
                {"detail": str(error)}, 409 if isinstance(error, ChangedMeanwhile) else 400
            )
        response.headers.update(_HEADERS)
        return response

    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
