"""The runner's side of a sandbox's connections: where each may lead, and copying its bytes."""

import errno
import math
import os
import re
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

from registry.client.connection import Request
from registry.client.proxies import proxy_credentials, proxy_for
from registry.core.step import Host
from registry.errors import InputError
from registry.runner.process import RefusalReason, RefusedConnection
from registry.runner.server_name import server_names

# The machine itself and its link, where a cloud's metadata service is. AWS has one on IPv6 too.
_LOCAL = tuple(
    map(
        ip_network,
        ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "::/96", "fe80::/10", "fd00:ec2::254"),
    )
)
_NAME = re.compile(r"[a-z0-9_.-]{1,253}")
_MAX_REFUSALS = 20
_CHUNK_BYTES = 2**17
_MAX_HEAD_BYTES = 2**14
_CONNECT_SECONDS = 30.0
#: How long one of a name's addresses may be silent before the next is tried.
_ATTEMPT_SECONDS = 2.0
#: Once the step has ended, a connection that is not made yet gets this long.
_STALL_SECONDS = 1.0
_POLL_SECONDS = 0.05
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

_Address = tuple[socket.AddressFamily, Any]


class _HostRefusedError(Exception):
    def __init__(self, reason: RefusalReason, detail: str) -> None:
        self.reason, self.detail = reason, detail


def literal_address(name: str) -> IPv4Address | IPv6Address | None:
    """Return the address that a host's name spells, as IPv4 if it is mapped, or None."""
    try:
        address = ip_address(name)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


class HostRelay:
    """Carries one sandbox's connections, each in the thread that calls `carry`.

    `ended` is a descriptor that becomes readable at `end`.
    """

    def __init__(self, ended: int) -> None:
        self.reached: set[str] = set()
        self.refused: dict[RefusedConnection, None] = {}
        self.ended = ended
        self._deadline = math.inf

    @property
    def has_ended(self) -> bool:
        return self._deadline != math.inf

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def end(self, seconds: float) -> None:
        """Give connections this long to deliver what the step has sent."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        os.eventfd_write(self.ended, 1)

    def refuse(self, host: str, reason: RefusalReason, detail: str) -> None:
        if len(self.refused) < _MAX_REFUSALS:
            self.refused[RefusedConnection(host, reason, detail)] = None

    def refuse_undeclared(self, name: str, port: int | None = None) -> None:
        if _NAME.fullmatch(name):
            host = name if port is None else f"{name}:{port}"
            self.refuse(host, "undeclared", "it is not among the step's hosts")

    def carry(self, client: socket.socket, host: Host) -> None:
        """Connect the client to its host until both are done. Any failure resets the client."""
        with client:
            try:
                with self._open(host) as server:
                    self.reached.add(str(host))
                    self._copy(client, server, host)
                    return
            except _HostRefusedError as refusal:
                self.refuse(str(host), refusal.reason, refusal.detail)
            except OSError:
                pass
            # A plain close would pass for the end of a complete answer.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)

    def _open(self, host: Host) -> socket.socket:
        try:
            proxy = proxy_for(f"https://{host}")
            try:
                addresses = self._resolve(host.name, host.port)
            except socket.gaierror:
                # Behind a proxy, often only the proxy can resolve an outside name.
                if not proxy:
                    raise
                addresses = []
            _require_remote(host, addresses)
            return self._tunnel(proxy, str(host)) if proxy else self._connect(addresses)
        except (OSError, InputError) as error:
            raise _HostRefusedError("unreachable", str(error)) from error

    def _resolve(self, name: str, port: int) -> list[_Address]:
        """Ask the system's resolver in a thread that holds nothing, since it cannot be stopped."""
        answers: list[list[_Address] | OSError] = []

        def ask() -> None:
            try:
                found = socket.getaddrinfo(name.encode(), port, type=socket.SOCK_STREAM)
                answers.append([(each[0], each[4]) for each in found])
            except OSError as error:
                answers.append(error)

        thread = threading.Thread(target=ask, name="resolver", daemon=True)
        thread.start()
        silent = 0.0
        while thread.is_alive():
            self._require_time(silent, _CONNECT_SECONDS)
            thread.join(_POLL_SECONDS)
            silent += _POLL_SECONDS
        if isinstance(answers[0], OSError):
            raise answers[0]
        return answers[0]

    def _connect(self, addresses: list[_Address]) -> socket.socket:
        for address in addresses[:-1]:
            with suppress(OSError):
                return self._attempt(address, _ATTEMPT_SECONDS)
        return self._attempt(addresses[-1], _CONNECT_SECONDS)

    def _attempt(self, address: _Address, seconds: float) -> socket.socket:
        self._require_time(0, seconds)
        with ExitStack() as on_failure:
            server = on_failure.enter_context(socket.socket(address[0]))
            server.setblocking(False)
            if (code := server.connect_ex(address[1])) == errno.EINPROGRESS:
                self._wait({server: select.POLLOUT}, seconds)
                code = server.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if code:
                raise OSError(os.strerror(code))
            on_failure.pop_all()
        return server

    def _tunnel(self, proxy: str, target: str) -> socket.socket:
        parts = urlsplit(proxy)
        request = Request("CONNECT", target, {"Host": target, **proxy_credentials(proxy)})
        with ExitStack() as on_failure:
            addresses = self._resolve(parts.hostname or "", parts.port or 0)
            server, head = on_failure.enter_context(self._connect(addresses)), b""
            server.sendall(request.encode())
            # One byte at a time, since a server's greeting may follow the head at once.
            while not head.endswith((b"\n\r\n", b"\n\n")):
                self._wait({server: select.POLLIN}, _CONNECT_SECONDS)
                if not (byte := server.recv(1)) or len(head) > _MAX_HEAD_BYTES:
                    raise OSError("the proxy gave no answer")
                head += byte
            status = re.match(rb"HTTP/1\.\d (\d{3})", head)
            if not (status and status[1].startswith(b"2")):
                raise OSError(f"the proxy answered with HTTP {int(status[1]) if status else '?'}")
            on_failure.pop_all()
        return server

    def _copy(self, client: socket.socket, server: socket.socket, host: Host) -> None:
        """Copy both ways at once, so that a server may speak first and either end may finish."""
        for each in (client, server):
            each.setblocking(False)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        up = _Direction(client, server, lambda sent: self._may_start(sent, host))
        down = _Direction(server, client)
        while not ((has_ended := self.has_ended) or down.is_done) or not up.is_done:
            events: dict[socket.socket | int, int] = {}
            for each, event in (way.awaited for way in (up, down) if not way.is_done):
                events[each] = events.get(each, 0) | event
            try:
                self._wait(events if has_ended else events | {self.ended: select.POLLIN})
            except TimeoutError:
                server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                if up.awaited[0] is server:
                    self.refuse(str(host), "unreachable", "it did not take all that was sent")
                raise
            up.advance()
            down.advance()

    def _may_start(self, sent: bytes, host: Host) -> bool:
        """Say whether a client's first bytes can go on. Raise if they ask for another site."""
        # A host declared by IP address has no name to compare with the TLS server name.
        if literal_address(host.name):
            return True
        try:
            names = server_names(sent)
        except ValueError:
            raise _HostRefusedError("server_name", "its TLS handshake cannot be read") from None
        for name in names or ():
            if name != host.name:
                shown = name if _NAME.fullmatch(name) else "another site"
                raise _HostRefusedError("server_name", f"its TLS handshake asked for {shown}")
        return names is not None

    def _wait(self, events: Mapping[socket.socket | int, int], seconds: float = math.inf) -> None:
        poll, began = select.poll(), time.monotonic()
        for each, event in events.items():
            poll.register(each, event)
        while True:
            self._require_time(time.monotonic() - began, seconds)
            if poll.poll(_POLL_SECONDS * 1000):
                return

    def _require_time(self, silent: float, seconds: float) -> None:
        is_stalled = self.has_ended and seconds != math.inf and silent > _STALL_SECONDS
        if self.is_out_of_time or is_stalled or silent > seconds:
            raise TimeoutError("it did not answer in time")


class _Direction:
    """One way of a connection. It reads again only when all that it has read is sent.

    Its first bytes are kept back until `may_start` accepts them.
    """

    def __init__(
        self,
        source: socket.socket,
        sink: socket.socket,
        may_start: Callable[[bytes], bool] | None = None,
    ) -> None:
        self._source, self._sink, self._may_start = source, sink, may_start
        self._kept, self._unsent = b"", memoryview(b"")
        self.is_done = False

    @property
    def awaited(self) -> tuple[socket.socket, int]:
        return (self._sink, select.POLLOUT) if self._unsent else (self._source, select.POLLIN)

    def advance(self) -> None:
        with suppress(BlockingIOError):
            if not (self._unsent or self.is_done):
                self._read()
            if self._unsent:
                try:
                    self._unsent = self._unsent[self._sink.send(self._unsent) :]
                except ConnectionError:
                    # The peer takes no more, but its last words may still be on their way.
                    self._unsent, self.is_done = memoryview(b""), True

    def _read(self) -> None:
        data = self._source.recv(_CHUNK_BYTES)
        if not data:
            self.is_done = True
            with suppress(OSError):
                self._sink.shutdown(socket.SHUT_WR)
        elif self._may_start and not self._may_start(self._kept + data):
            self._kept += data
        else:
            self._unsent, self._kept, self._may_start = memoryview(self._kept + data), b"", None


def _require_remote(host: Host, addresses: list[_Address]) -> None:
    """Refuse a name that leads to this machine or its link, which its reviewers could not see."""
    if host.name == "localhost" or literal_address(host.name):
        return
    for _, (text, *_) in addresses:
        address = literal_address(text)
        if address is None or any(address in network for network in _LOCAL):
            raise _HostRefusedError("local_address", f"it resolves to the local address {text}")
