"""Calling the Hugging Face hub: quietly, without telemetry, and with errors that name a remedy."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cgttrl.errors import InputError

_WAITS = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_LONGEST_WAIT = 86_400  # seconds. People write a huge number for "never", and httpx2 overflows past 24 days


def hub_errors() -> tuple[type[Exception], ...]:
    from huggingface_hub import errors

    return errors.HTTPError, errors.EntryNotFoundError, errors.HFValidationError, errors.DryRunError, ConnectionError


@contextmanager
def hub_access(kind: str, name: str, *, progress_bars: bool = False) -> Iterator[None]:
    """`kind` is "model" or "data set", and `name` is as the user typed it."""
    from huggingface_hub import errors

    with _discreetly(progress_bars):
        try:
            yield
        except errors.GatedRepoError:
            raise InputError(f"{name} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise InputError(
                f"The hub has no {kind} {name}. Check the name; if it is private, run `hf auth login`."
            ) from None
        except Exception as error:
            _check_proxies()
            if _is_cut_off(error):
                raise ConnectionError(
                    f"The download of {name} was cut off ({type(error).__name__}). The files that came whole are kept. "
                    "Repeat the command to fetch the rest."
                ) from error
            if not isinstance(error, hub_errors()):
                raise
            raise InputError(
                f"The {kind} {name} is not on disk, and the hub did not give it ({type(error).__name__}). "
                "Check the name, connect, and run `cgttrl pull` on it."
            ) from error


def _check_proxies() -> None:
    from huggingface_hub import get_session

    from cgttrl.network import checking_proxies

    with checking_proxies():
        get_session()


def _is_cut_off(error: Exception) -> bool:
    from httpx2 import ReadError, ReadTimeout, RemoteProtocolError

    is_short = type(error) is OSError and error.errno is None  # the library's check of a file's size
    is_xets = type(error) is RuntimeError  # its storage client raises no narrower type
    return is_short or is_xets or isinstance(error, ReadError | ReadTimeout | RemoteProtocolError)


@contextmanager
def _discreetly(progress_bars: bool) -> Iterator[None]:
    """The app's own use of the library is left as it was."""
    from huggingface_hub import constants, utils

    with ExitStack() as restore:
        waits = {name: min(getattr(constants, name), _LONGEST_WAIT) for name in _WAITS}
        for name, value in {"HF_HUB_DISABLE_TELEMETRY": True, **waits}.items():
            restore.callback(setattr, constants, name, getattr(constants, name))
            setattr(constants, name, value)
        restore.callback(utils.logging.set_verbosity, utils.logging.get_verbosity())
        utils.logging.set_verbosity(logging.ERROR)
        if not (progress_bars or utils.are_progress_bars_disabled()):
            restore.callback(utils.enable_progress_bars)
            utils.disable_progress_bars()
        yield
