"""Running the server: HTTP on a thread of its own, and the model on the caller's, where it was loaded."""

import socket
from collections.abc import Callable
from threading import Event, Thread

import uvicorn

from cgttrl.errors import InputError
from cgttrl.runtime import Host
from cgttrl.server.app import make_app
from cgttrl.server.gate import Key
from cgttrl.server.limits import Limits
from cgttrl.server.scheduler import Scheduler
from cgttrl.server.served import Served
from cgttrl.server.turns import Turns


def listen(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a taken port is found at once and early clients wait."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each short line waits for an acknowledgement
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    served: Served, listener: socket.socket, key: Key, limits: Limits, on_ready: Callable[[], None], stop: Event
) -> None:
    """Until `stop` is set, or a signal ends it. Nothing needs saving, as clients hold their own state."""
    scheduler = Scheduler(served.runtime if isinstance(served.runtime, Host) else Turns(served.runtime))
    config = uvicorn.Config(
        make_app(served, scheduler, key, limits),
        access_log=False,
        log_level="error",
        timeout_keep_alive=75,  # longer than clients keep theirs, so that it is they who close
        ws="none",
    )
    Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    on_ready()
    scheduler.run(stop)
