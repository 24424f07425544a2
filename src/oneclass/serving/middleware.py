"""What happens around every request: the guard, the count, and a clean end to a refused upload."""

import asyncio
import time
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oneclass.serving import guard, replies
from oneclass.serving.limits import PATIENCE
from oneclass.serving.monitoring import Metrics

_SILENCE = 0.5  # seconds, after which a refused client has evidently stopped sending


def guarded(app: ASGIApp, token: str | None) -> ASGIApp:
    """Refuse what the guard forbids, and give every reply its headers."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(guard.HEADERS)
            await send(message)

        request, responder = Request(scope), app
        try:
            guard.check(request, token)
        except HTTPException as error:
            responder = await replies.refusal(request, error)
        await responder(scope, receive, send_with_headers)

    return wrapped


def counted(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Count and time the replies to `/score`."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] == "/score":
                metrics.count_reply(message["status"], time.perf_counter() - start)
            await send(message)

        await app(scope, receive, send_counted)

    return wrapped


def lingering(app: ASGIApp) -> ASGIApp:
    """After an early reply, discard the rest of the upload for a while, and only then hang up.

    Most clients read nothing until they have sent everything, and would see only a broken pipe.
    """

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Request(scope).headers
        unread = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers

        async def receive_noting_the_end() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_then_discard(message: Message) -> None:
            if unread and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Connection"] = "close"
            elif unread and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(PATIENCE):
                        while unread:
                            await asyncio.wait_for(receive_noting_the_end(), _SILENCE)
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, receive_noting_the_end, send_then_discard)

    return wrapped
