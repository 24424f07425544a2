"""`oneclass serve`: judge images that arrive over HTTP."""

import os
from argparse import Namespace

from oneclass.commands.common import load_detector
from oneclass.errors import OneClassError
from oneclass.runtime import progress

_HOW_TO_MAKE_A_TOKEN = "export ONECLASS_TOKEN=$(openssl rand -hex 24)"


def run(arguments: Namespace) -> None:
    _check_numbers(arguments)
    try:
        import python_multipart  # noqa: F401  (Starlette would miss it only at the first form)

        from oneclass.serving import app, guard, server
    except ModuleNotFoundError:
        raise OneClassError(
            "The server needs an extra. Install it: "
            "pip install fastapi fastapi-offline prometheus-client python-multipart uvicorn"
        ) from None

    token = _token()
    if token is None and not guard.is_loopback(arguments.host):
        raise OneClassError(
            f"Other machines could reach --host {arguments.host}, so it needs a token. "
            f"Set one first: {_HOW_TO_MAKE_A_TOKEN}"
        )
    with server.bind(arguments.host, arguments.port) as listener:
        detector = load_detector(arguments.detector, arguments.device)
        application = app.create(detector, token, arguments.queue, round(arguments.max_mb * 1e6))
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        progress.say(str(detector.calibration))
        progress.say(detector.drift.summary())
        progress.say(f"Serving at {address}{', with a token' if token else ''}. Ctrl-C stops it.")
        server.run(application, listener)


def _check_numbers(arguments: Namespace) -> None:
    if not 0 <= arguments.port < 2**16:
        raise OneClassError(f"There is no --port {arguments.port}. Give one up to 65535.")
    for flag, value in (("--queue", arguments.queue), ("--max-mb", arguments.max_mb)):
        if not 0 < value < float("inf"):
            raise OneClassError(f"{flag} must be a number above 0, not {value}.")


def _token() -> str | None:
    """Read the token from the environment. Other users can see a command's arguments."""
    token = os.environ.get("ONECLASS_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise OneClassError(f"ONECLASS_TOKEN must be plain ASCII. Try: {_HOW_TO_MAKE_A_TOKEN}")
    return token or None
