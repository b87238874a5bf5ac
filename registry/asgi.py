"""Serving HTTP, for the registry server and the runner service alike.

It holds the listener, the limits on headers, bodies and slow peers, and RFC 9457 error answers.
"""

import asyncio
import json
import socket
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from time import perf_counter
from typing import Any, cast

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from registry.errors import InputError, RegistryError, TooLargeError

PROBLEM_TYPE = "application/problem+json"
#: A large answer is sent in pieces of this size.
CHUNK_BYTES = 64 * 2**10
#: A sender or a reader may fall `STALL_SECONDS` behind this rate. Earlier speed earns no credit.
MIN_BYTES_PER_SECOND = 16 * 2**10
STALL_SECONDS = 30
#: A key that the connection adds to a request's scope once it has the whole body.
HAS_ARRIVED = "registry.has_arrived"
#: It includes the request line.
MAX_HEADER_BYTES = 64 * 2**10
MAX_HEADERS = 200
HEADER_SECONDS = 20
MAX_PIPELINED = 32
_TICK_SECONDS = 1.0
_GRACE_SECONDS = 20
# A proxy should be the one to close an idle connection, and most do so after a minute.
_KEEP_ALIVE_SECONDS = 75
# A busy machine must not make the supervisor kill a worker that is only slow.
_WORKER_SILENCE_SECONDS = 60


def listen(host: str, port: int) -> socket.socket:
    """Bind now, so that a busy port is reported before anything is set up."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}.",
            code="cannot_listen",
            hint="If a registry is running there, use it. Otherwise give another --port.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Otherwise the kernel holds megabytes for each slow reader, and hides its progress.
    with suppress(AttributeError, OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * CHUNK_BYTES)
    return listener


def uvicorn_config(app: ASGIApp | str, workers: int = 1) -> uvicorn.Config:
    """Configure uvicorn for an application, or for the import path of a function that makes one."""
    return uvicorn.Config(
        app,
        factory=isinstance(app, str),
        workers=workers,
        loop="uvloop",
        http=LimitedConnection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_worker_healthcheck=_WORKER_SILENCE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )


def problem_for(error: Exception) -> Response:
    """Return the problem document for any error. An unexpected one reveals no detail."""
    if isinstance(error, ClientDisconnect):
        error = InputError("The request's body was cut short.")
    if isinstance(error, RegistryError):
        extras = error.details | {"next": error.hint}
        return _problem(error.http_status, error.code, error.message, extras)
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, RegistryError):
            return problem_for(error.__cause__)
        code = HTTPStatus(error.status_code).name.lower()
        return _problem(error.status_code, code, str(error.detail), {}, error.headers)
    return _problem(500, "internal_error", "The server failed. Its log has the cause.", {})


def _problem(
    status: int,
    code: str,
    detail: str,
    extras: Mapping[str, Any],
    headers: Mapping[str, str] | None = None,
) -> Response:
    problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    body = json.dumps({**extras, **problem, "detail": detail, "code": code})
    default_headers = {
        401: {"WWW-Authenticate": "Bearer"},
        429: {"Retry-After": "5"},
        503: {"Retry-After": "1"},
    }
    all_headers = {
        "Cache-Control": "no-store",
        **default_headers.get(status, {}),
        **(headers or {}),
    }
    return Response(body, status, all_headers, PROBLEM_TYPE)


async def read_body(receive: Receive, limit: int) -> bytes:
    """Read a body ahead of the routes, under the usual deadline and a limit in bytes."""
    counted = LimitedBody(receive, limit)
    chunks = []
    while (message := await counted())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


class LimitedBody:
    """Receives a request's body, and raises if it grows past `limit` bytes or stalls."""

    def __init__(self, receive: Receive, limit: int) -> None:
        self._receive, self._limit, self._bytes = receive, limit, 0
        self._is_complete, self._behind = False, 0.0

    async def __call__(self) -> Message:
        start = perf_counter()
        try:
            async with asyncio.timeout(None if self._is_complete else STALL_SECONDS - self._behind):
                message = await self._receive()
        except TimeoutError:
            problem = (
                f"The request's body fell {STALL_SECONDS} seconds behind the slowest rate "
                f"allowed, {MIN_BYTES_PER_SECOND >> 10} KiB a second."
            )
            raise InputError(problem, code="body_stalled") from None
        self._is_complete = not message.get("more_body")
        body = message.get("body", b"")
        late = perf_counter() - start - len(body) / MIN_BYTES_PER_SECOND
        self._behind = max(0, self._behind + late)
        self._bytes += len(body)
        if self._bytes > self._limit:
            raise self.too_large()
        return message

    def too_large(self) -> TooLargeError:
        return TooLargeError(f"The request's body is over {self._limit >> 20} MiB.")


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
        # The limit is below one chunk, so the next chunk is not read until this one is sent.
        transport.set_write_buffer_limits(CHUNK_BYTES // 4)
        self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # `_room` is reset when the headers end or body arrives, so it limits trailers as well.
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
            # Answer the queued requests and close. HTTP has the client resend the rest.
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
