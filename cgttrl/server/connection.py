"""A client's HTTP: greeting the server, reading its streamed replies, and trying again."""

import json
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import httpx2

from cgttrl.errors import InputError
from cgttrl.network import is_loopback, open_client
from cgttrl.runtime import Heartbeat, ignore
from cgttrl.server import access
from cgttrl.server.wire import BUSY, OUT_OF_STEP, PROTOCOL, Reply

OnProgress = Callable[[list[Any]], None]

PATIENCE = 300.0  # seconds; long enough for a server to restart
_FIRST_PATIENCE = 3.0  # an address that has never answered is more likely a mistake
_SILENCE = 60.0  # a working server writes a line several times a second
_GATEWAY_FAULTS = (502, 503, 504)


class TryAgain(Exception):
    """A fault that may pass."""


class OutOfStep(TryAgain):
    """The server has lost this client's state."""


class Connection:
    def __init__(self, url: str) -> None:
        self.url, address = url, _parse(url)
        self._named_token = access.named_token()
        if not (self._named_token or is_loopback(address.host)):
            raise InputError(f"Set CGTTRL_TOKEN to the token of the server at {url}.")
        if not self._named_token and address.host == "localhost":  # a proof holds for one address
            address = address.copy_with(host="127.0.0.1")
        timeout = httpx2.Timeout(_SILENCE, connect=10)
        self._http = open_client(address, "CGTTRL_TOKEN", base_url=address, timeout=timeout)
        self._bearer: str | None = None
        self._last_heard: float | None = None

    def persist[T](self, attempt: Callable[[], T], heartbeat: Heartbeat = ignore) -> T:
        """Repeat the attempt until it succeeds, or until the server has been away or busy for too long."""
        start, pause, waited = time.monotonic(), 0.02, 0.0
        while True:
            try:
                return attempt()
            except httpx2.TransportError as error:
                self._bearer, fault = None, str(error) or type(error).__name__
            except TryAgain as error:
                fault = str(error)
            if self._last_heard is None:
                if time.monotonic() - start > _FIRST_PATIENCE:
                    raise InputError(f"No server answers at {self.url} ({fault}). Start one with `cgttrl serve`.")
            elif max(waited, time.monotonic() - self._last_heard) > PATIENCE:
                raise ConnectionError(f"Gave up on the server at {self.url} ({fault}). Repeat the command to resume.")
            elif waited < _FIRST_PATIENCE <= waited + pause:
                logging.getLogger(__name__).warning("Waiting for the server at %s: %r", self.url, fault)
            heartbeat()
            time.sleep(pause)
            pause, waited = min(2 * pause, 1.0), waited + pause

    def call(
        self,
        method: str,
        route: str,
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
        on_progress: OnProgress = ignore,
    ) -> Reply:
        """One attempt. If `on_progress` raises, the connection closes, which stops the server's work."""
        self._bearer = self._bearer or self._greet()
        headers = {"Authorization": f"Bearer {self._bearer}", **(headers or {})}
        with self._http.stream(method, f"v1/{route}", headers=headers, content=content) as response:
            if response.status_code != 200:
                response.read()
                raise self._fault(response.status_code, _complaint(response))
            return self._read(response.iter_bytes(), on_progress)

    def close(self, headers: Mapping[str, str]) -> None:
        """Free the client's state now. If this fails, the server frees it later."""
        with closing(self._http), suppress(httpx2.HTTPError):
            if self._bearer:
                self._http.delete("v1/state", headers={"Authorization": f"Bearer {self._bearer}", **headers}, timeout=2)

    def _read(self, chunks: Iterator[bytes], on_progress: OnProgress) -> Reply:
        buffer = bytearray()
        for chunk in chunks:
            self._last_heard, searched = time.monotonic(), len(buffer)
            buffer += chunk
            while (end := buffer.find(b"\n", searched)) >= 0:
                line, searched = json.loads(buffer[:end]), 0
                del buffer[: end + 1]
                if "error" in line:
                    raise self._fault(line["error"]["status"], line["error"]["message"])
                if "result" in line:
                    if len(arrays := b"".join([buffer, *chunks])) == line["bytes"]:
                        return Reply(line["result"], arrays)
                    break
                on_progress(line["progress"])
        raise TryAgain("its reply was cut short")

    def _greet(self) -> str:
        """The bearer to send, once the listener has shown itself to be the right kind of server."""
        response = self._http.get("health", params={"challenge": (challenge := secrets.token_hex(16))})
        if response.status_code in _GATEWAY_FAULTS:
            raise TryAgain(_complaint(response))
        health = _json_object(response)
        if "cgttrl_protocol" not in health:
            raise InputError(f"{self.url} is not a cgttrl server. Name the address that `cgttrl serve` prints.")
        if health["cgttrl_protocol"] != PROTOCOL:
            raise InputError(f"The server at {self.url} runs another version of cgttrl. Install the same one on both.")
        if self._named_token:
            return self._named_token
        token, instance, address = access.stored_token(), str(health.get("instance")), self._http.base_url
        if token and health.get("proof") == access.proof(token, challenge, instance, address.host, address.port or 80):
            return access.pass_for(token, instance)
        raise InputError(f"The server at {self.url} does not use your stored token. Set CGTTRL_TOKEN to its token.")

    def _fault(self, status: int, message: str) -> Exception:
        if status == 401 and self._named_token:
            return InputError(f"The server at {self.url} refused CGTTRL_TOKEN. Set it to that server's token.")
        if status == 401:  # it has restarted, and wants a new pass
            self._bearer = None
        if status == OUT_OF_STEP:
            return OutOfStep(message)
        if status in (401, BUSY, *_GATEWAY_FAULTS):
            return TryAgain(message)
        if status >= 500:
            return ConnectionError(f"The server at {self.url} failed. {message}")
        return InputError(f"The server at {self.url} refused the request. {message}")


def _parse(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        address = httpx2.URL(url)
        if address.userinfo or address.query:  # the address is printed, and kept in run.json
            raise InputError("A server's address takes no password or query. Put its token in CGTTRL_TOKEN.")
        if address.scheme in ("http", "https") and address.host and 0 < (address.port or 80) < 2**16:
            return address.copy_with(path=address.path.rstrip("/").removesuffix("/v1"))
    raise InputError(f"{url} is not a server's address, such as http://127.0.0.1:8000.")


def _json_object(response: httpx2.Response) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := response.json(), dict):
            return value
    return {}


def _complaint(response: httpx2.Response) -> str:
    """A proxy's errors do not have the server's shape."""
    error = _json_object(response).get("error")
    return str(error.get("message")) if isinstance(error, dict) else f"HTTP {response.status_code}"
