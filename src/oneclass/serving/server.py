"""Listen on a port, and run the application until a signal asks it to stop."""

import asyncio
import signal
import socket

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from oneclass.errors import OneClassError
from oneclass.serving.limits import PATIENCE

_IDLE = 75  # seconds that an unused connection stays open
_LAST_REPLIES = 120  # seconds after a signal, in case a client never reads its reply
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class _Impatient(H11Protocol):
    """Hangs up on a client that never finishes its headers. uvicorn would wait for ever."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Replies are written in two parts, and the second must not wait for an acknowledgement.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.timeout_keep_alive_task = self.loop.call_later(_IDLE, self.timeout_keep_alive_handler)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.conn.their_state is h11.IDLE:
            self._deadline = self._deadline or self.loop.call_later(PATIENCE, self._give_up)
        elif self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _give_up(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_TIMED_OUT)
            self.transport.close()


def bind(host: str, port: int) -> socket.socket:
    """Take the port, so that a mistake shows before the detector is loaded."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found)  # IPv4, where a name has both
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise OneClassError(
            f"Can't listen on {host}, port {port}: {reason}. Choose another --host or --port."
        ) from None


def create(app: ASGIApp) -> uvicorn.Server:
    """Set uvicorn up for the application."""
    config = uvicorn.Config(
        app,
        http=_Impatient,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE,
        timeout_graceful_shutdown=_LAST_REPLIES,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that have begun."""
    server = create(app)
    # uvicorn raises the signal again when it has finished, which by default would kill us.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])
