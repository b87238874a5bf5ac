"""HTTP for the client: JSON requests, errors from problem documents, and TLS.

The transport here is a single `Connection`, because httpx is too slow to import for `check` and
`run`. The other transport is in `httpx_transport`.
"""

import base64
import json
import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import unquote, urlencode, urlsplit

from registry import errors
from registry.client.connection import MAX_RESPONSE_BYTES as MAX_RESPONSE_BYTES
from registry.client.connection import Connection, redirect_target
from registry.client.connection import Response as Response
from registry.client.proxies import ignores_upper_case, proxy_for, sandbox_proxy_for
from registry.errors import RegistryError, UnreachableError

if TYPE_CHECKING:
    import ssl

CONNECT_TIMEOUT = 5.0
_READ_TIMEOUT = 15.0
#: The server runs one write at a time, and a publish can be large.
_WRITE_TIMEOUT = 120.0
_RETRY_PAUSES = (0.2, 1.0)
_ERRORS: dict[int, type[RegistryError]] = {
    kind.http_status: kind
    for kind in (
        errors.InputError,
        errors.UnauthorizedError,
        errors.ForbiddenError,
        errors.NotFoundError,
        errors.ConflictError,
        errors.TooLargeError,
        errors.TrustError,
        errors.RateLimitError,
    )
}
_STANDARD_FIELDS = ("type", "title", "status", "detail", "code", "next")


class Transport(Protocol):
    """Sends requests to one server. It follows no redirect, so a token goes nowhere else."""

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """Return whatever the server answers, or raise UnreachableError."""

    def close(self) -> None: ...


def timeout_for(method: str) -> float:
    return _READ_TIMEOUT if method == "GET" else _WRITE_TIMEOUT


def way_out_of_sandbox(url: str) -> str | None:
    """Return a sandbox's proxy for a loopback server that takes no direct connection.

    The server may simply be down, and the proxy may pass requests on to another machine. So it is
    used only if the server answers through it, to a request that carries no token.
    """
    if proxy := sandbox_proxy_for(url):
        with closing(StdlibTransport(url, proxy)) as probe, suppress(RegistryError):
            if HttpApi(url, None, probe).get("/healthz").get("status") == "ok":
                return proxy
    return None


def tls_context() -> "ssl.SSLContext":
    """Trust the system's authorities, or those of SSL_CERT_FILE and SSL_CERT_DIR."""
    import ssl

    return ssl.create_default_context()


def unreachable(url: str, cause: object, proxy: str | None = None) -> UnreachableError:
    # Whatever comes before an @ is a password.
    route = f" through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]}" if proxy else ""
    if not proxy and os.environ.get("HTTP_PROXY") and ignores_upper_case(url):
        route = " directly (as for curl, http_proxy counts only in lower case)"
    return UnreachableError(
        f"Cannot reach {url}{route}: {cause}.",
        hint="Check the address with `registry status`. A local registry starts with "
        "`registry serve`. An agent's sandbox may block even localhost.",
    )


class StdlibTransport:
    """One connection, kept open between requests. Not for use from several threads."""

    def __init__(self, url: str, proxy: str | None = None) -> None:
        self._url, self._proxy = url, proxy
        self._prefix = ""
        self._headers = {"Host": urlsplit(url).netloc, "Accept-Encoding": "identity"}
        self._connection: Connection | None = None

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        try:
            if self._connection is not None:
                try:
                    return self._exchange(self._connection, method, target, headers, body)
                except ConnectionError:
                    self.close()  # The server closed it while it was idle.
            self._connection = self._open()
            return self._exchange(self._connection, method, target, headers, body)
        except (OSError, ValueError) as error:
            self.close()
            raise unreachable(self._url, error, self._proxy) from error

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _exchange(
        self,
        connection: Connection,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> Response:
        headers, timeout = {**headers, **self._headers}, timeout_for(method)
        response = connection.request(method, self._prefix + target, headers, body, timeout)
        if not connection.is_reusable:
            self.close()
        return response

    def _open(self) -> Connection:
        self._proxy = self._proxy or proxy_for(self._url)
        try:
            return self._connect()
        except OSError:
            if self._proxy or not (proxy := way_out_of_sandbox(self._url)):
                raise
        self._proxy = proxy
        return self._connect()

    def _connect(self) -> Connection:
        server, proxy = urlsplit(self._url), self._proxy
        peer = urlsplit(proxy or self._url)
        port = peer.port or (443 if peer.scheme == "https" else 80)
        credentials = {}
        if peer.username:
            secret = f"{unquote(peer.username)}:{unquote(peer.password or '')}".encode()
            credentials["Proxy-Authorization"] = "Basic " + base64.b64encode(secret).decode()
        connection = Connection(peer.hostname or "", port, CONNECT_TIMEOUT)
        if server.scheme == "http":
            self._prefix, self._headers = self._url if proxy else "", self._headers | credentials
            return connection
        try:
            if proxy:
                address = server.netloc if server.port else f"{server.netloc}:443"
                connection.tunnel(address, credentials)
            connection.start_tls(tls_context(), server.hostname or "")
        except BaseException:
            connection.close()
            raise
        return connection


class HttpApi:
    """Sends JSON requests with the token, and raises the server's problem documents as errors."""

    def __init__(self, url: str, token: str | None, transport: Transport) -> None:
        self.url = url
        self._transport = transport
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def close(self) -> None:
        self._transport.close()

    def get(self, path: str, *, also: Collection[int] = (), **query: Any) -> dict[str, Any]:
        """Return a JSON object. `also` lists failing statuses that carry an answer."""
        response = self._transport.send("GET", _target(path, query), self._headers, None)
        return self._answer(response, also)

    def items(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Yield every item of a paged list."""
        return (item for page in self.pages(path, **query) for item in page["items"])

    def pages(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        cursor = None
        while True:
            yield (page := self.get(path, **query, cursor=cursor))
            if page["next_cursor"] in (None, cursor):
                return
            cursor = page["next_cursor"]

    def download(self, path: str) -> bytes:
        response = self._transport.send("GET", path, self._headers, None)
        if response.status != 200:
            raise self._error(response, _json_object(response.body))
        return response.body

    def post(
        self, path: str, body: Any = None, *, retry: bool = False, **query: Any
    ) -> dict[str, Any]:
        """Send JSON. Only a request that the server applies once may `retry`.

        Every attempt carries the same idempotency key.
        """
        headers = self._headers | {
            "Content-Type": "application/json",
            "Idempotency-Key": os.urandom(16).hex(),
        }
        request = ("POST", _target(path, query), headers, json.dumps(body).encode())
        for pause in _RETRY_PAUSES if retry else ():
            try:
                return self._answer(self._transport.send(*request))
            except UnreachableError:
                time.sleep(pause)
        return self._answer(self._transport.send(*request))

    def delete(self, path: str) -> dict[str, Any]:
        return self._answer(self._transport.send("DELETE", path, self._headers, None))

    def _answer(self, response: Response, also: Collection[int] = ()) -> dict[str, Any]:
        answer = _json_object(response.body)
        if answer is not None and (
            200 <= response.status < 300 or (response.status in also and "code" not in answer)
        ):
            return answer
        raise self._error(response, answer)

    def _error(self, response: Response, problem: dict[str, Any] | None) -> RegistryError:
        status = response.status
        if 300 <= status < 400 and response.location:
            place = redirect_target(response.location)
            return UnreachableError(
                f"{self.url} answered with HTTP {status}, a redirect to {place}.",
                hint="No redirect is followed. If the registry has moved there, use that address. "
                "If it is a sign-in page, have the proxy let /v1 through.",
            )
        if problem is None or not isinstance(problem.get("code"), str):
            if status == 413:
                return errors.TooLargeError(f"A proxy before {self.url} refuses a body this large.")
            return UnreachableError(
                f"{self.url} answered with HTTP {status}, and not as a registry does.",
                hint="Check the address, and any proxy in between.",
            )
        kind = _ERRORS.get(status, UnreachableError)
        error = (errors.CorruptError if problem["code"] == "corrupt" else kind)(
            str(problem.get("detail")), code=problem["code"], hint=text_in(problem, "next")
        )
        error.details = {
            key: value for key, value in problem.items() if key not in _STANDARD_FIELDS
        }
        return error


def text_in(answer: dict[str, Any], key: str) -> str | None:
    """Return a field of an unverified answer, or None if it is not a string."""
    value = answer.get(key)
    return value if isinstance(value, str) else None


def _target(path: str, query: dict[str, Any]) -> str:
    present = {key: value for key, value in query.items() if value is not None}
    encoded = urlencode(present, doseq=True, errors="replace")
    return f"{path}?{encoded}" if encoded else path


def _json_object(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
