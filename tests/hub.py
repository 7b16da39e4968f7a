"""Stand-ins for the Hugging Face hub: its cache on disk, and a server on the loopback interface."""

import hashlib
import json
import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

REVISION = "a" * 40


def cached_snapshot(cache, kind, name):
    """The folder in which the hub's library looks for a repository's files. `kind` is "models" or "datasets"."""
    repository = cache / f"{kind}--{name.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True, exist_ok=True)
    (repository / "refs" / "main").write_text(REVISION)
    return repository / "snapshots" / REVISION


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["User-Agent"]))
        files, name = self.server.files, self.path.partition(f"/resolve/{REVISION}/")[2]
        if name:
            body = files[name]
        elif "/tree/" in self.path:
            listing = [{"type": "file", "path": n, "size": len(files[n]), "oid": sha1(files[n])} for n in files]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps(
                {"id": "acme/any", "sha": REVISION, "siblings": [{"rfilename": n} for n in files]}
            ).encode()
        fault = self.server.faults.get(name) if self.command == "GET" else None
        sent = body[: len(body) // 2] if fault else body
        self.send_response(200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", sha1(body))
        self.send_header("Content-Length", str(len(sent if fault == "short" else body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(sent)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def sha1(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def serving(files, home):
    """One repository, under any name. `faults` makes files "short" or "dropped"; `environment` leads a process here."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.faults = files, [], {}
        server.environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        server.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(home)}
        server.environment["no_proxy"] = "*"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
