"""A stand-in for the Hugging Face hub on loopback. It speaks as much of the protocol as downloading needs."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from huggingface_hub import constants
from huggingface_hub.hf_api import api as hub_client


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models, self.gated = {}, set()
        self.is_busy, self.requests = False, 0

    def release(self, name, files):
        """Returns the new revision."""
        revision = _sha1(repr(files).encode())
        self.models.setdefault(name, {})[revision] = files
        return revision


@contextmanager
def serving(monkeypatch, cache):
    """A hub that the real client talks to, in place of the public one."""
    with Hub() as hub:
        Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        # The client has read HF_ENDPOINT and HF_HOME already.
        monkeypatch.setattr(hub_client, "endpoint", hub.url)
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield hub
        hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        pattern = r"/(?:api/models/)?([^/]+/[^/?]+)(?:/(revision|tree|resolve)/(\w+)/?([^?]*))?"
        name, action, revision, file = re.match(pattern, self.path).groups()
        if hub.is_busy:
            return self._send(429)
        if name not in hub.models:
            return self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        revision = list(hub.models[name])[-1] if revision in (None, "main") else revision
        if (files := hub.models[name].get(revision)) is None:
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            tree = [{"type": "file", "path": n, "size": len(c), "oid": _sha1(c)} for n, c in files.items()]
            return self._send(200, json.dumps(tree).encode())
        if action != "resolve":
            return self._send(200, json.dumps({"id": name, "sha": revision}).encode())
        if name in hub.gated:
            return self._send(401, headers={"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self._send(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": revision})
        return self._send(200, files[file], {"X-Repo-Commit": revision, "ETag": _sha1(files[file])})

    do_HEAD = do_GET

    def _send(self, status, content=b"", headers=None):
        self.send_response(status)
        for header in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


def _sha1(content):
    return hashlib.sha1(content).hexdigest()
