"""Take the image file out of a request, within limits of size and time, and never onto disk."""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from oneclass.errors import first_line
from oneclass.serving.limits import PATIENCE, Allowance

_SLOWEST = 100_000  # bytes a second, on average
_LARGEST_AT_ONCE = 8  # uploads of the largest size that may be in memory
_HOW = "send the image file as the body, or as a file in the form field 'image'"


class Upload(NamedTuple):
    content: bytes
    filename: str | None = None


class _InMemoryParser(MultiPartParser):
    spool_max_size = sys.maxsize  # Starlette would write files of over 1 MB to disk


class Uploads:
    """Receives files. A slow sender holds only what it has sent, and no place in the queue."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._memory = Allowance(
            _LARGEST_AT_ONCE * max_bytes, "too many large uploads at once; try again shortly"
        )

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[Upload]:
        """Yield the request's file, which counts against the memory until the block ends."""
        self._check_size(int(request.headers.get("content-length", 0)))
        with self._memory.share() as take:
            async with aclosing(self._chunks(request, take)) as chunks:
                upload = await _file_in(request, chunks)
            yield upload

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            limit = f"{self._max_bytes / 1e6:g} MB"
            raise HTTPException(413, f"over the limit of {limit}; shrink it, or raise --max-mb")

    async def _chunks(
        self, request: Request, take: Callable[[int], None]
    ) -> AsyncGenerator[bytes, None]:
        stream, start, size = request.stream(), time.monotonic(), 0
        while True:
            late = max(time.monotonic() - start - size / _SLOWEST, 0)
            try:
                async with asyncio.timeout(PATIENCE - late):
                    chunk = await anext(stream, None)
            except TimeoutError:
                raise HTTPException(408, "the upload is too slow; check the network") from None
            except ClientDisconnect:
                raise HTTPException(400, "the upload broke off; send it again") from None
            if chunk is None:
                return
            size += len(chunk)
            self._check_size(size)
            take(len(chunk))
            yield chunk


async def _file_in(request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        if content := b"".join([chunk async for chunk in chunks]):
            return Upload(content)
        raise HTTPException(400, f"the body is empty; {_HOW}")
    try:
        form = await _InMemoryParser(request.headers, chunks, max_files=8, max_fields=32).parse()
    except (MultiPartException, ValueError) as error:
        reason = first_line(error).rstrip(".")
        raise HTTPException(400, f"the form can't be read ({reason}); {_HOW}") from None
    try:
        found = [file for file in form.getlist("image") if isinstance(file, UploadFile)]
        if len(found) != 1:
            raise HTTPException(400, f"the form has {len(found)} images, not one; {_HOW}")
        return Upload(await found[0].read(), found[0].filename)
    finally:
        await form.close()
