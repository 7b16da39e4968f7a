"""Joining the Ray cluster that a user names, or starting a private one that contacts nothing.

Ray has no public switch for some of what it does unasked, so this file, alone, reaches into it.
"""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from cgttrl.engine.threads import thread_count
from cgttrl.errors import InputError, needing_extra
from cgttrl.runtime import ignore

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
# A private cluster's Unix sockets need short paths, which TMPDIR may not be.
_SCRATCH = "/tmp" if os.name == "posix" else None


@contextmanager
def connected(address: str | None, *, workers: int = 1) -> Iterator[str]:
    """Yield the cluster's address. Without one, start a cluster with room for `workers`, and stop it afterwards."""
    with needing_extra("ray", "A cluster"):
        _confine_ray()
        import ray

    with ExitStack() as cleanup:
        if not ray.is_initialized():
            scratch = cleanup.enter_context(
                TemporaryDirectory(prefix="cgttrl-", dir=_SCRATCH, ignore_cleanup_errors=True)
            )
            cleanup.callback(ray.shutdown, wait_for_processes=True)
            with _keeping_sigterm():
                if address is None:
                    _start(scratch, workers)
                else:
                    _join(address)
        elif address != (current := ray.get_runtime_context().gcs_address):
            raise InputError(f"This process already uses the Ray cluster at {current}. Name that one, or leave it.")
        yield ray.get_runtime_context().gcs_address


def _confine_ray() -> None:
    """The variables reach the processes that Ray starts; the attributes, a Ray that was imported before."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_ENABLE_AUTO_CONNECT="0")
    from ray._private import auto_init_hook, ray_constants, worker

    # On Linux too. Or Ray takes for its own address the one that routes to 8.8.8.8, and listens on every interface.
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # or it uploads the working folder, and installs packages
    auto_init_hook.enable_auto_connect = False  # or a late call starts a cluster with Ray's defaults
    worker.print_to_stdstream = _print_to_stderr  # or a worker's death is told among a command's results


def _print_to_stderr(data: Any, ignore_prefix: bool) -> None:
    print(*data["lines"], sep="\n", file=sys.stderr)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray would take it from the program."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)


def _start(scratch: str, workers: int) -> None:
    import ray
    import torch
    from ray._private.authentication.authentication_utils import is_token_auth_enabled
    from ray._private.node import Node

    if not is_token_auth_enabled():
        raise InputError("RAY_AUTH_MODE would let any user of this machine run code in the cluster. Unset it.")
    # Even with the dashboard and usage statistics off, the API server asks clouds' metadata services where it is.
    # The two monitors serve autoscaling and log forwarding, which are not used.
    with patch.multiple(Node, start_api_server=lambda *_, **__: None, start_monitor=ignore, start_log_monitor=ignore):
        ray.init(
            "local",
            num_cpus=max(thread_count(), workers),
            num_gpus=torch.cuda.device_count(),
            resources={"TPU": 0},  # a TPU that Ray finds is looked up in Google's metadata service
            include_dashboard=False,
            _temp_dir=scratch,
            _system_config={"enable_metrics_collection": False, "enable_worker_prestart": False},
            **_QUIET,
        )


def _join(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise InputError(f"{address!r} is no address of a Ray cluster. Give HOST:PORT, as `ray start --head` shows it.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()  # Ray would try for minutes
    except (OSError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one, or check the address.") from error
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError) as error:
        raise InputError(
            f"The Ray cluster at {address} cannot be used: {error.__cause__ or error}\n"
            f"This machine needs the cluster's token and versions, and must join it: ray start --address={address}"
        ) from error
