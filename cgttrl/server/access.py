"""The bearer token: CGTTRL_TOKEN, or else one that the server makes and stores for this user.

A client never sends the stored token, as any user can listen on a loopback port. It asks the server to prove that it
holds the same one, and then sends a pass that is good for that server process alone.
"""

import hmac
import os
import re
import secrets
from pathlib import Path

from filelock import FileLock

from cgttrl.errors import InputError
from cgttrl.storage import data_folder, write_private


def named_token() -> str | None:
    token = os.environ.get("CGTTRL_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("CGTTRL_TOKEN may hold only ASCII letters, digits and punctuation.")
    return token or None


def token_file() -> Path:
    return data_folder() / "server" / "token"


def stored_token() -> str | None:
    return token_file().read_text("utf-8", errors="replace").strip() or None if token_file().exists() else None


def ensure_stored_token() -> str:
    token_file().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(token_file().with_suffix(".lock")):  # two servers may start at once
        if (token := stored_token()) is None:
            write_private(token_file(), (token := f"cgttrl1-{secrets.token_urlsafe(32)}").encode())
    return token


def proof(token: str, challenge: str, instance: str, host: str, port: int) -> str:
    """With the address in it, a listener on another port gains nothing by passing the challenge on."""
    return _sign(token, f"proof {instance} {host} {port} {challenge}")


def pass_for(token: str, instance: str) -> str:
    return _sign(token, f"pass {instance}")


def _sign(token: str, message: str) -> str:
    return hmac.digest(token.encode(), message.encode(), "sha256").hex()
