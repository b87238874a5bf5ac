"""Letting a bubblewrap sandbox reach some hosts and ports by TCP, and nothing else.

The sandbox has an empty network namespace, in which each host has an address. The runner listens
on those addresses, and makes the real connections from outside.
"""

import atexit
import os
import selectors
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from registry.core.step import Host
from registry.errors import RegistryError
from registry.runner.holding import Held, with_options
from registry.runner.process import FORWARDED, Command, Outcome
from registry.runner.relay import Relay, literal_address

#: Further connections wait until one closes. Each takes a thread and two descriptors.
MAX_CONNECTIONS = 128
_DRAIN_SECONDS = 10.0
_SETUP_SECONDS = 30
_POLL_SECONDS = 0.05

_LOOPBACK = IPv4Address("127.0.0.1")
_FIRST_STAND_IN = IPv4Address("127.77.0.1")
# A client that obeyed these would ask for the proxy, which the sandbox cannot reach.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
# Linux's numbers.
_IP_FREEBIND, _LOOPBACK_INDEX = 15, 1
_RTM_NEWADDR, _CREATE_AND_ACKNOWLEDGE, _IFA_LOCAL, _IFA_F_NODAD = 20, 0x505, 2, 2

_Addresses = Mapping[str, IPv4Address | IPv6Address]


@contextmanager
def reaching(hosts: Sequence[Host], command: Command) -> Iterator[Command]:
    """Yield the command for `launch`, whose outcome then has `hosts` and `refused`.

    The command is bubblewrap's. It must not share the network, and must show /etc/hosts and
    /etc/resolv.conf. With no hosts, it reaches nothing, and the names that it looks up are noted.
    """
    _SOCKET_MAKER.start()
    with ExitStack() as stack:
        network = _Network(hosts, stack)
        options, descriptors = [], []
        for path, text in network.files().items():
            descriptors.append(descriptor := os.memfd_create("hosts"))
            stack.callback(os.close, descriptor)
            os.pwrite(descriptor, text.encode(), 0)
            options += ["--ro-bind-data", str(descriptor), path]
        for name in _PROXY_VARIABLES:
            options += ["--unsetenv", name, "--unsetenv", name.upper()]
        yield command._replace(
            argv=with_options(command.argv, options),
            descriptors=(*command.descriptors, *descriptors),
            while_held=(*command.while_held, network.start),
            finish=network.finish,
        )


class _Network:
    """The listening sockets in one sandbox, and the threads that serve them."""

    def __init__(self, hosts: Sequence[Host], stack: ExitStack) -> None:
        self._addresses, self._stack = _addresses(hosts), stack
        self._hosts = {(self._addresses[host.name], host.port): host for host in hosts}
        self._relay = Relay(os.eventfd(0))
        stack.callback(os.close, self._relay.ended)
        self._selector = stack.enter_context(selectors.PollSelector())
        self._thread = threading.Thread(target=self._serve, name="hosts", daemon=True)

    def files(self) -> dict[str, str]:
        """Return the resolver's files, by their real paths. A missing one means the same."""
        own = dict.fromkeys(("localhost", socket.gethostname()), _LOOPBACK)
        names = own | {
            name: at for name, at in self._addresses.items() if not literal_address(name)
        }
        texts = {
            Path("/etc/hosts"): "".join(f"{at} {name}\n" for name, at in names.items()),
            Path("/etc/resolv.conf"): f"nameserver {_LOOPBACK}\nsearch .\n",
        }
        return {str(path.resolve()): text for path, text in texts.items() if path.exists()}

    def start(self, sandbox: Held) -> None:
        try:
            self._listen(sandbox)
        except OSError as error:
            with suppress(subprocess.TimeoutExpired):
                sandbox.bwrap.wait(_POLL_SECONDS)
                return  # bubblewrap has failed, and its output and exit code say why.
            message = f"The sandbox cannot be given its hosts: {error}."
            raise RegistryError(message, code="needs_missing") from error
        # `launch` waits for signals in the main thread, so these threads must take none.
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGCHLD, *FORWARDED))
        try:
            self._thread.start()
            self._stack.callback(self._stop, 0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous)

    def finish(self, outcome: Outcome) -> Outcome:
        self._stop(0 if outcome.timed_out else _DRAIN_SECONDS)
        reached, refused = sorted(self._relay.reached), self._relay.refused
        return outcome._replace(hosts=tuple(reached), refused=tuple(refused))

    def _stop(self, seconds: float) -> None:
        self._relay.end(seconds)
        if self._thread.is_alive():
            self._thread.join()

    def _listen(self, sandbox: Held) -> None:
        """Bind from outside, where the namespace's owner may use any port, root or not."""
        kinds = [(socket.AF_NETLINK, socket.SOCK_RAW), (socket.AF_INET, socket.SOCK_DGRAM)]
        kinds += [(_family(address), socket.SOCK_STREAM) for address, _ in self._hosts]
        with Path(f"/proc/{sandbox.pid}/ns/net").open("rb", buffering=0) as namespace:
            if os.fstat(namespace.fileno()).st_ino != sandbox.network:
                raise OSError("it has no network namespace of its own")
            made = _SOCKET_MAKER.sockets(namespace.fileno(), kinds)
            netlink, resolver, *listeners = map(self._stack.enter_context, made)
        if outside := {each for each in self._addresses.values() if not each.is_loopback}:
            # With an IPv6 address alone, AI_ADDRCONFIG would hide the names' IPv4 addresses.
            for address in (_FIRST_STAND_IN, *outside):
                _add_address(netlink, address)
        places = [((_LOOPBACK, 53), None), *self._hosts.items()]
        for each, ((address, port), host) in zip((resolver, *listeners), places, strict=True):
            # bubblewrap may not have brought the interface up yet.
            each.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
            each.bind((str(address), port))
            each.setblocking(False)
            if host:
                each.listen(socket.SOMAXCONN)
            self._selector.register(each, selectors.EVENT_READ, (each, host))
        self._selector.register(self._relay.ended, selectors.EVENT_READ)

    def _serve(self) -> None:
        """Accept connections until the step has ended and none is left waiting."""
        threads: list[threading.Thread] = []
        while not self._relay.is_out_of_time:
            has_ended = self._relay.has_ended
            ready = [key.data for key, _ in self._selector.select() if key.data]
            if has_ended and not ready:
                break
            for each, host in ready:
                while len(threads := [t for t in threads if t.is_alive()]) >= MAX_CONNECTIONS:
                    threads[0].join(_POLL_SECONDS / 10)
                try:
                    if host is None:
                        self._answer_query(each)
                    else:
                        threads.append(self._accept(each, host))
                except (OSError, RuntimeError):
                    # Descriptors or threads have run out, and may come free.
                    threading.Event().wait(_POLL_SECONDS)
        for thread in threads:
            thread.join()

    def _accept(self, listener: socket.socket, host: Host) -> threading.Thread:
        with ExitStack() as on_failure:
            client = on_failure.enter_context(listener.accept()[0])
            thread = threading.Thread(target=self._relay.carry, args=(client, host), name="relay")
            thread.start()
            on_failure.pop_all()
        return thread

    def _answer_query(self, resolver: socket.socket) -> None:
        """Answer a DNS query from the list alone, and note a name that is not on it (RFC 1035)."""
        query, asker = resolver.recvfrom(512)
        labels, at = [], 12
        while at < len(query) and query[at]:
            labels.append(query[at + 1 : (at := at + 1 + query[at])])
        name, question = b".".join(labels).lower().decode("latin-1"), query[12 : at + 5]
        address, record = self._addresses.get(name), b""
        wants_ipv4 = question[-4:-2] == b"\0\1"
        if address is None and wants_ipv4:
            self._relay.refuse_name(name)
        if isinstance(address, IPv4Address) and wants_ipv4:
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + address.packed
        header = struct.pack("!5H", 0x8180 if address else 0x8183, 1, bool(record), 0, 0)
        resolver.sendto(query[:2] + header + question + record, asker)


class _SocketMaker:
    """The process of socket_maker.py. One serves every run, since Python starts slowly."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        atexit.register(self._stop)

    def start(self) -> socket.socket:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self._stop()
                ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    process = subprocess.Popen(
                        [sys.executable, "-I", "-S", Path(__file__).with_name("socket_maker.py")],
                        cwd="/",
                        env={},
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        start_new_session=True,
                    )
                self._running = process, ours
            return self._running[1]

    def sockets(self, namespace: int, kinds: Sequence[tuple[int, int]]) -> Iterator[socket.socket]:
        """Yield a new socket in the namespace for each family and type."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                request = b"".join(map(bytes, kinds))
                socket.send_fds(self.start(), [request], [namespace, theirs.fileno()])
            ours.settimeout(_SETUP_SECONDS)
            for _ in kinds:
                text, passed, _, _ = ours.recvmsg(256, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
                if not passed:
                    raise OSError(text.decode() or "no socket could be opened in it")
                yield socket.socket(fileno=int.from_bytes(passed[0][2], sys.byteorder))

    def _stop(self) -> None:
        if self._running:
            process, requests = self._running
            requests.close()
            process.kill()
            process.wait()


_SOCKET_MAKER = _SocketMaker()


def _addresses(hosts: Sequence[Host]) -> _Addresses:
    """Return where each name is in the sandbox. An address is itself, and a name has a stand-in."""
    places = {"localhost": _LOOPBACK, "0.0.0.0": _LOOPBACK, "::": ip_address("::1")}
    known = {host.name: places.get(host.name) or literal_address(host.name) for host in hosts}
    stand_ins = (_FIRST_STAND_IN + n for n in range(len(known)))
    free = (address for address in stand_ins if address not in known.values())
    return {name: address or next(free) for name, address in known.items()}


def _family(address: IPv4Address | IPv6Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _add_address(netlink: socket.socket, address: IPv4Address | IPv6Address) -> None:
    """Do what `ip address replace ADDRESS dev lo` does."""
    prefix, packed = address.max_prefixlen, address.packed
    body = struct.pack("=BBBBI", _family(address), prefix, _IFA_F_NODAD, 0, _LOOPBACK_INDEX)
    body += struct.pack("=HH", 4 + len(packed), _IFA_LOCAL) + packed
    header = struct.pack("=IHHII", 16 + len(body), _RTM_NEWADDR, _CREATE_AND_ACKNOWLEDGE, 0, 0)
    netlink.send(header + body)
    if code := -struct.unpack_from("=i", netlink.recv(1024), 16)[0]:
        raise OSError(f"{address}: {os.strerror(code)}")
