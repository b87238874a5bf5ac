"""Limits that only the connection can hold: on a request's headers, and on a slow reader."""

import asyncio
from contextlib import suppress
from typing import cast

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from registry.errors import InputError
from registry.server.http.downloads import CHUNK_BYTES
from registry.server.http.middleware import HAS_ARRIVED, MIN_BYTES_PER_SECOND, STALL_SECONDS
from registry.server.http.routing import problem_for

#: It includes the request line.
MAX_HEADER_BYTES = 64 * 2**10
MAX_HEADERS = 200
HEADER_SECONDS = 20
MAX_PIPELINED = 32
_TICK_SECONDS = 1.0


class _HeadersTooLargeError(InputError):
    code = "headers_too_large"
    http_status = 431


class _HeadersStalledError(InputError):
    code = "headers_stalled"
    http_status = 408


class _CoalescingTransport:
    """Holds a response's head until its body follows, since each write is a system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class LimitedConnection(HttpToolsProtocol):
    """uvicorn's HTTP/1.1, which by itself takes any headers and waits for ever.

    Each connection looks at itself once a second, so that a request costs no timer.
    """

    _room = MAX_HEADER_BYTES
    _is_refused = False
    _waited = _behind = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Below a chunk, so that no second one is taken while the first waits.
        transport.set_write_buffer_limits(CHUNK_BYTES // 4)
        self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Only a complete header section or a piece of body makes room, so trailers count too.
        while data and not self._is_refused and not self.transport.is_closing():
            if not self._room:
                self._refuse_size(f"are over {MAX_HEADER_BYTES >> 10} KiB")
                return
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if self.headers and len(self.headers) > MAX_HEADERS:
                self._refuse_size(f"number over {MAX_HEADERS}")

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS:
            self._refuse_size(f"number over {MAX_HEADERS}")
        elif len(self.pipeline) >= MAX_PIPELINED:
            # What is queued is answered, and HTTP has the client send the rest again.
            self.cycle.keep_alive, self._is_refused = False, True
        if not self._is_refused:
            self._room, self._waited = MAX_HEADER_BYTES, 0
            super().on_headers_complete()
            if self.scope["method"] == "POST" and not self.expect_100_continue:
                self.cycle.transport = cast(
                    "asyncio.Transport", _CoalescingTransport(self.transport)
                )

    def on_body(self, body: bytes) -> None:
        if not self._is_refused:
            self._room = MAX_HEADER_BYTES
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_refused:
            self._room = MAX_HEADER_BYTES
            cast("Scope", self.scope)[HAS_ARRIVED] = True
            super().on_message_complete()

    def resume_writing(self) -> None:
        self._behind = max(0, self._behind - CHUNK_BYTES / MIN_BYTES_PER_SECOND)
        super().resume_writing()

    def _tick(self) -> None:
        self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)
        is_sending = self.transport.get_write_buffer_size() > 0
        self._behind = self._behind + _TICK_SECONDS if is_sending else 0
        if self._behind > STALL_SECONDS:
            self.transport.abort()
        # uvicorn times an idle connection, but any byte stops that timer.
        elif not (is_sending or self._is_answering() or self.timeout_keep_alive_task):
            self._waited += _TICK_SECONDS
            if self._waited > HEADER_SECONDS:
                if self._is_in_headers():
                    message = f"The request's headers took over {HEADER_SECONDS} seconds."
                    self._refuse(_HeadersStalledError(message))
                self.transport.close()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _is_in_headers(self) -> bool:
        return self.scope is not None and "method" not in self.scope

    def _refuse_size(self, excess: str) -> None:
        self._refuse(_HeadersTooLargeError(f"The request's headers {excess}."))

    def _refuse(self, error: InputError) -> None:
        if self._is_refused:
            return
        self._is_refused = True
        if self._is_answering():
            self.transport.close()
            return
        response = problem_for(error)
        headers = b"".join(b"%s: %s\r\n" % each for each in response.raw_headers)
        head = STATUS_LINE[error.http_status] + headers + b"connection: close\r\n\r\n"
        self.transport.write(head + response.body)
        # Closing with input unread would reset the connection, and lose the answer.
        with suppress(OSError):
            self.transport.write_eof()
