"""Receiving uploads into temporary files, with limits on concurrency that bound memory use."""

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from registry.errors import RateLimitError, UnreachableError
from registry.server.memory import map_large_blocks, trim_heap

MAX_UPLOADS = 64
SMALL_BYTES = 256 * 2**10
#: Disk space that large uploads share. Only bytes received count, so a slow one blocks no other.
SHARED_BYTES = 96 * 2**20
#: Once the shared space is full, this many uploads continue and the rest wait.
MAX_LARGE_UPLOADS = 3
TURN_SECONDS = 60

logger = logging.getLogger(__name__)


class Uploads:
    """Small uploads pass at once. Large ones go to disk, and unpack one by one."""

    def __init__(self) -> None:
        self._open = self._shared = 0
        self._disk = asyncio.Semaphore(MAX_LARGE_UPLOADS)
        self._memory = asyncio.Lock()

    @asynccontextmanager
    async def received(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[BinaryIO]:
        """Yield the whole upload as a file, once it is this upload's turn to be unpacked."""
        if self._open >= MAX_UPLOADS:
            raise _too_many(f"The server is already receiving {MAX_UPLOADS} uploads.")
        self._open += 1
        try:
            async with AsyncExitStack() as held:
                upload = cast(BinaryIO, SpooledTemporaryFile(SMALL_BYTES))  # noqa: SIM115
                held.callback(_discard, upload)
                if await self._receive(chunks, upload, held) or is_archive(upload):
                    await held.enter_async_context(self._memory)
                    map_large_blocks()
                    held.callback(trim_heap)
                upload.seek(0)
                yield upload
        finally:
            self._open -= 1

    async def _receive(
        self, chunks: AsyncIterable[bytes], upload: BinaryIO, held: AsyncExitStack
    ) -> bool:
        """Write the chunks to `upload`, and return whether it is a large one."""
        shared, has_turn = 0, False

        def give_back() -> None:
            self._shared -= shared

        held.callback(give_back)
        try:
            async for chunk in chunks:
                if not has_turn and upload.tell() + len(chunk) > SMALL_BYTES:
                    if self._shared + len(chunk) <= SHARED_BYTES:
                        shared += len(chunk)
                        self._shared += len(chunk)
                    else:
                        await self._take_turn(held)
                        has_turn = True
                upload.write(chunk)
            upload.flush()
        except OSError as error:
            logger.error("An upload could not be held in the temporary folder: %s", error)
            raise UnreachableError(
                "The server has no room for the upload.",
                code="no_space",
                hint="Try again shortly. The server's log has the cause.",
            ) from error
        return upload.tell() > SMALL_BYTES

    async def _take_turn(self, held: AsyncExitStack) -> None:
        try:
            async with asyncio.timeout(TURN_SECONDS):
                await held.enter_async_context(self._disk)
        except TimeoutError:
            raise _too_many(f"This upload waited {TURN_SECONDS} seconds for others.") from None


def is_archive(upload: BinaryIO) -> bool:
    """Tell an archive from JSON by its bytes: few clients state the type."""
    upload.seek(0)
    start = upload.read(262)
    upload.seek(0)
    return start.startswith((b"\x1f\x8b", b"PK")) or (start[257:262] == b"ustar" and b"\0" in start)


def _too_many(message: str) -> RateLimitError:
    return RateLimitError(message, code="too_many_uploads", hint="Try again shortly.")


def _discard(upload: BinaryIO) -> None:
    # Closing flushes, which fails again on a full disk.
    with suppress(OSError):
        upload.close()
