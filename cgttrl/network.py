"""Reaching a server that the user has named, without letting anyone on the way read what is sent."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from cgttrl.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def open_client(address: httpx2.URL, secret: str | None, **options: Any) -> httpx2.Client:
    """`secret` names the variable whose value will be sent, if there is one. This machine is never behind a proxy."""
    local = is_loopback(address.host) or address.host in ("0.0.0.0", "::")  # as servers print their own address
    if secret and address.scheme == "http" and not local:
        port = address.port or 80
        raise InputError(
            f"{secret} would cross the network to {address.host} unencrypted. Use an https:// address, or run "
            f"`ssh -N -L {port}:127.0.0.1:{port} {address.host}` and name 127.0.0.1 in its place."
        )
    with checking_proxies():
        return httpx2.Client(trust_env=not local, **options)


@contextmanager
def checking_proxies() -> Iterator[None]:
    """Around the making of a client, which is when the proxy variables are read."""
    try:
        yield
    except (ImportError, ValueError, httpx2.InvalidURL) as error:  # the message may hold the proxy's password
        raise InputError(
            "ALL_PROXY, HTTP_PROXY or HTTPS_PROXY names a proxy that cannot be used. Name an http:// one, or none."
        ) from error
