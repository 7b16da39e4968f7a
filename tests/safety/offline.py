"""A program that runs commands, given as JSON, and prints their statuses and every attempt to reach the network."""

import io
import json
import sys
from contextlib import redirect_stdout

_REACHING = ("connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr", "getnameinfo")
attempts = []


def forbid(event, arguments):
    """Python calls it first, so that no attempt is really made."""
    if event.startswith("socket.") and event.removeprefix("socket.") in _REACHING:
        attempts.append(f"{event} {arguments}")
        raise SystemExit(f"{event} was forbidden")  # which no library retries


def run(arguments):
    from cgttrl.cli import main

    sys.argv, status = ["cgttrl", *arguments], None
    with redirect_stdout(io.StringIO()):
        try:
            main()
        except SystemExit as exit_:
            status = exit_.code
    return status, list(attempts)


if __name__ == "__main__":
    sys.addaudithook(forbid)
    print(json.dumps(list(map(run, json.loads(sys.argv[1])))))
