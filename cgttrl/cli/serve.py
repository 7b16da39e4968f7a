"""`cgttrl serve`."""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Annotated

from typer import Option

from cgttrl.cli import options
from cgttrl.cli.output import note, show, show_json
from cgttrl.errors import InputError, needing_extra


def serve(
    model: options.Model = None,
    run: Annotated[Path | None, Option(help="Answer chats with this run's model, adapter and examples.")] = None,
    pool: Annotated[str | None, Option(help="Answer chats with worked examples from this pool.")] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    runtime: Annotated[str, Option(help="What runs the model: auto, torch, llamacpp, onnx or mlx.")] = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    workers: Annotated[int | None, Option(min=1, help="Share the work among this many Ray workers.")] = None,
    ray: Annotated[str | None, Option(help="A Ray cluster's address.  [default: start one on this machine]")] = None,
    max_clients: Annotated[int, Option(min=1, help="Clients whose adapters are held at once.")] = 32,
    max_adapter_mb: Annotated[int, Option(min=1, help="The largest adapter. A client takes 4 times its own.")] = 512,
    idle_seconds: Annotated[int, Option(min=1, help="Free a silent client's state after this long.")] = 600,
    as_json: options.Json = False,
) -> None:
    """Sample and train for clients that name this server as their runtime, and answer OpenAI-style chats."""
    from cgttrl import cluster
    from cgttrl.model_files import ModelFiles
    from cgttrl.runtime import Hardware, Runtime
    from cgttrl.runtimes import choose_runtime, is_url, start_runtime
    from cgttrl.server import access

    source = options.run_or_model(run, model)
    if ray and not workers:
        raise InputError("--ray needs --workers, the number of workers to start there.")
    if is_url(runtime):
        raise InputError("A server runs its model itself. Give --runtime a runtime's name, not an address.")
    with needing_extra("server", "The server"):
        from cgttrl.network import is_loopback
        from cgttrl.server import serving
        from cgttrl.server.gate import Key
        from cgttrl.server.limits import Limits
        from cgttrl.server.served import open_served

    def start(files: ModelFiles) -> Runtime:
        name, hardware = choose_runtime(runtime, files), Hardware(device=device, precision=precision)
        if not workers:
            return start_runtime(name, files, hardware, progress_bars=True)
        files.fetch_weights(progress_bars=True)  # it is the workers' devices that they must fit
        started = cluster.start(files.folder, hardware, runtime=name, workers=workers, address=ray)
        cleanup.callback(started.close)
        return started

    def announce() -> None:
        url, token_source = serving.url_of(listener), "CGTTRL_TOKEN" if named else str(access.token_file())
        if as_json:
            show_json({"url": url, "model": served.name, "runtime": served.runtime.description, "token": token_source})
            sys.stdout.flush()
        else:
            show(f"Serving {served.name} at {url} ({served.runtime.description}). The token is in {token_source}.")
        if not is_loopback(listener.getsockname()[0]):
            note("Other machines can reach this address, and HTTP is not encrypted. Use a TLS proxy or an SSH tunnel.")

    def terminate(*_: object) -> None:
        stop.set()  # since a finaliser that happens to be running would swallow the exit
        sys.exit(0)

    stop = Event()
    signal.signal(signal.SIGTERM, terminate)
    named = access.named_token()
    key = Key(named or access.ensure_stored_token(), is_stored=not named)
    limits = Limits(clients=max_clients, adapter_bytes=max_adapter_mb * 10**6, idle_seconds=idle_seconds)
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(serving.listen(host, port))
        served = open_served(source, pool, start)
        serving.serve(served, listener, key, limits, announce, stop)
