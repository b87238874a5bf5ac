"""One HTTP/1.1 connection on a socket, with httptools to parse its answers.

`http.client` would import `email` and `ssl`, which take a sixth of a whole `registry run`.
"""

import socket
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import httptools

if TYPE_CHECKING:
    import ssl

MAX_RESPONSE_BYTES = 32 * 2**20
_READ_BYTES = 2**16


class Response(NamedTuple):
    status: int
    body: bytes
    #: Where a redirect leads.
    location: str | None = None


class Connection:
    """Any failure raises OSError or ValueError, after which it is only good for closing."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        # As bytes, an ASCII name needs no IDNA codec.
        address = host.encode() if host.isascii() else host
        self._socket = socket.create_connection((address, port), timeout)  # type: ignore[arg-type]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.is_reusable = True

    def close(self) -> None:
        self._socket.close()

    def tunnel(self, address: str, headers: Mapping[str, str]) -> None:
        """Have the proxy at the other end connect this to `HOST:PORT`."""
        self._send("CONNECT", address, {"Host": address, **headers}, None)
        answer = self._receive(head_only=True)
        if not 200 <= answer.status < 300:
            place = f", a redirect to {redirect_target(answer.location)}" if answer.location else ""
            raise OSError(f"the proxy answered with HTTP {answer.status}{place}")

    def start_tls(self, context: "ssl.SSLContext", host: str) -> None:
        self._socket = context.wrap_socket(self._socket, server_hostname=host)

    def request(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
    ) -> Response:
        self._socket.settimeout(timeout)
        self._send(method, target, headers, body)
        return self._receive(head_only=method == "HEAD")

    def _send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> None:
        lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
        if body is not None:
            lines.append(f"Content-Length: {len(body)}")
        if " " in target or not all(line.isascii() and line.isprintable() for line in lines):
            raise ValueError("the request holds characters that HTTP does not allow")
        self._socket.sendall("\r\n".join([*lines, "", ""]).encode() + (body or b""))

    def _receive(self, *, head_only: bool) -> Response:
        answer, size = _Answer(), 0
        while not (answer.status if head_only else answer.is_complete):
            data = self._socket.recv(_READ_BYTES)
            if not data:
                if not size:
                    raise ConnectionResetError("it closed the connection without an answer")
                if not answer.ends_at_close:
                    raise ValueError("its answer was cut short")
                break
            if (size := size + len(data)) > MAX_RESPONSE_BYTES:
                raise ValueError("its answer is too large")
            try:
                answer.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise ValueError(f"its answer is not HTTP ({error})") from error
        self.is_reusable = answer.keeps_alive
        return Response(answer.status, b"".join(answer.chunks), answer.headers.get("location"))


def redirect_target(location: str) -> str:
    """Quote where a redirect leads. A sign-in page's query can hold a secret, and is left out."""
    return repr(location.partition("?")[0][:200])


class _Answer:
    """Collects what the parser finds. `status` is 0 until a final answer's headers are read."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status, self.is_complete, self.keeps_alive = 0, False, False
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []

    @property
    def ends_at_close(self) -> bool:
        framing = ("content-length", "transfer-encoding")
        return bool(self.status) and self.headers.keys().isdisjoint(framing)

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("One request has one answer.")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status, self.keeps_alive = status, self.parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self.chunks.append(body)

    def on_message_complete(self) -> None:
        self.is_complete = bool(self.status)
