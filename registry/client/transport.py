"""The connections to one server, and the rule for sending a request again.

A request is sent twice only if repeating it is harmless: it changes nothing, or the
server applies it once. httpx is not used, because importing it takes longer than a whole run.
"""

import threading
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from registry.client.connection import Connection, Request, Response, Wait
from registry.client.proxies import describe_route, proxy_credentials, proxy_for, sandbox_proxy_for
from registry.errors import UnreachableError

if TYPE_CHECKING:
    import ssl

_CONNECT_SECONDS = 5.0
_READ = Wait(15.0)
#: The server runs one write at a time, and a publish can be large.
_WRITE = Wait(120.0)
_CHECK_ADDRESS = (
    "Check the address with `registry status`. A local registry starts with `registry serve`. "
    "An agent's sandbox may block even localhost."
)


class NoAnswerError(UnreachableError):
    """The request left, and no answer came, so the server may have acted on it."""


class Transport(Protocol):
    """Sends requests to one server. It follows no redirect, so a token goes nowhere else."""

    def send(self, request: Request) -> Response:
        """Return whatever the server answers, or raise UnreachableError."""

    def close(self) -> None: ...


class HttpTransport:
    """Keeps connections open between requests. Threads can share it."""

    def __init__(self, url: str, proxy: str | None = None) -> None:
        self._url, self._proxy = url, proxy
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._is_closed = False

    def send(self, request: Request, wait: Wait | None = None) -> Response:
        """Return the answer. An UnreachableError other than NoAnswerError means nothing was sent.

        The server can close an idle connection just as a request leaves, and that looks like a lost
        answer. So a request that may not be repeated always takes a new connection.
        """
        wait = wait or (_READ if request.method == "GET" else _WRITE)
        if request.is_repeatable and (idle := self._take_idle()):
            try:
                if (response := self._exchange(idle, request, wait)).status != 408:
                    return response
            except NoAnswerError as error:
                if not isinstance(error.__cause__, TimeoutError | ValueError):
                    with suppress(UnreachableError):
                        return self._exchange(self._open(), request, wait)
                raise
        return self._exchange(self._open(), request, wait)

    def close(self) -> None:
        """Close the idle connections now, and any other when its answer has come."""
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().close()

    def _take_idle(self) -> Connection | None:
        with self._lock:
            while self._idle:
                if (connection := self._idle.pop()).is_usable():
                    return connection
                connection.close()
        return None

    def _exchange(self, connection: Connection, request: Request, wait: Wait) -> Response:
        with ExitStack() as unless_kept:
            unless_kept.enter_context(closing(connection))
            target, own = request.target, {"Host": urlsplit(self._url).netloc}
            if self._proxy and self._url.startswith("http:"):
                target, own = self._url + target, own | proxy_credentials(self._proxy)
            headers = {**request.headers, **own, "Accept-Encoding": "identity"}
            data = request._replace(target=target, headers=headers).encode()
            try:
                response = connection.exchange(data, wait)
            except (OSError, ValueError) as error:
                message = f"No answer came from {self._route()}: {error}."
                raise NoAnswerError(message, hint=_CHECK_ADDRESS) from error
            with self._lock:
                if request.is_repeatable and connection.is_reusable and not self._is_closed:
                    self._idle.append(connection)
                    unless_kept.pop_all()
            return response

    def _open(self) -> Connection:
        self._proxy = proxy = self._proxy or proxy_for(self._url)
        try:
            try:
                return self._connect()
            except OSError:
                if proxy or not (proxy := _way_out_of_sandbox(self._url)):
                    raise
            self._proxy = proxy
            return self._connect()
        except (OSError, ValueError) as error:
            message = f"Cannot reach {self._route()}: {error}."
            raise UnreachableError(message, hint=_CHECK_ADDRESS) from error

    def _connect(self) -> Connection:
        server, proxy = urlsplit(self._url), self._proxy
        peer = urlsplit(proxy or self._url)
        port = peer.port or (443 if peer.scheme == "https" else 80)
        connection = Connection(peer.hostname or "", port, _CONNECT_SECONDS)
        if server.scheme == "https":
            try:
                if proxy:
                    address = server.netloc if server.port else f"{server.netloc}:443"
                    connection.tunnel(address, proxy_credentials(proxy), _CONNECT_SECONDS)
                connection.start_tls(self._tls, server.hostname or "", _CONNECT_SECONDS)
            except BaseException:
                connection.close()
                raise
        return connection

    @cached_property
    def _tls(self) -> "ssl.SSLContext":
        from registry.tls import tls_context

        return tls_context()

    def _route(self) -> str:
        return describe_route(self._url, self._proxy)


def _way_out_of_sandbox(url: str) -> str | None:
    """Return a sandbox's proxy for a loopback server that takes no direct connection.

    The server may simply be down, and the proxy may pass requests on to another machine. So it is
    used only if the server answers through it, to a request that carries no token.
    """
    if proxy := sandbox_proxy_for(url):
        with closing(HttpTransport(url, proxy)) as probe, suppress(UnreachableError):
            response = probe.send(Request("GET", "/healthz"))
            if response.status == 200 and (response.json() or {}).get("status") == "ok":
                return proxy
    return None
