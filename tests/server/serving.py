"""A real `cgttrl serve` process, for tests."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from cgttrl.runtime import Hardware, Runtime
from cgttrl.runtimes import find_provider

TOKEN = "a-token-for-tests"


class ServerProcess:
    """`with ServerProcess("--model", folder) as server`. A client needs CGTTRL_TOKEN set to `TOKEN`.

    `environment` overrides the server's variables.
    """

    def __init__(self, *options: object, **environment: str) -> None:
        self._scratch = TemporaryDirectory(ignore_cleanup_errors=True)
        self._options, self._log = [str(option) for option in options], Path(self._scratch.name) / "log"
        self._environment = os.environ | {"CGTTRL_TOKEN": TOKEN, "CGTTRL_HOME": self._scratch.name} | environment
        self.port = 0

    def __enter__(self) -> "ServerProcess":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(120)
        finally:
            self.kill()
            self._scratch.cleanup()

    def start(self) -> None:
        """On a free port; after `kill`, on the same one."""
        command = [sys.executable, "-m", "cgttrl", "serve", "--json", "--port", str(self.port), *self._options]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, env=self._environment, text=True
            )
        printed = ""
        while not printed.endswith("\n}\n"):
            line = self.process.stdout.readline()
            assert line, f"the server did not start:\n{self.log()}"
            printed += line
        self.facts = json.loads(printed[printed.rindex("{\n") :])
        self.url = self.facts["url"]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def log(self) -> str:
        return self._log.read_text()

    def runtime(self, folder: Path) -> Runtime:
        return find_provider(self.url).load(folder, Hardware())

    def http(self, token: str | None = TOKEN) -> httpx2.Client:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx2.Client(base_url=self.url, headers=headers, trust_env=False, timeout=300)

    def metric(self, name: str) -> float:
        with self.http() as http:
            families = text_string_to_metric_families(http.get("/metrics").text)
        return next(sample.value for family in families for sample in family.samples if sample.name == name)


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
