"""A small process that opens sockets inside a sandbox's network namespace, and hands them out.

Only a process with one thread can enter a user namespace, and it cannot leave again. Forking the
runner is unsafe while it has threads, so this file runs as a script and forks for each request.
It ends when its standard input closes.
"""

import ctypes
import fcntl
import os
import signal
import socket
import sys

_NS_GET_USERNS = 0xB701


def _serve(requests: socket.socket) -> None:
    """Take a namespace, a socket to answer on, and each new socket's family, type and protocol."""
    libc = ctypes.CDLL(None, use_errno=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        kinds, descriptors, _, _ = socket.recv_fds(requests, 2**16, 2)
        if not kinds:
            return
        if os.fork() == 0:
            requests.close()
            _answer(libc, kinds, descriptors[0], socket.socket(fileno=descriptors[1]))
        for descriptor in descriptors:
            os.close(descriptor)


def _answer(libc: ctypes.CDLL, kinds: bytes, network: int, reply: socket.socket) -> None:
    """Send each socket in a message of its own, or the text of an error."""
    try:
        owner = fcntl.ioctl(network, _NS_GET_USERNS)
        # Root's sandbox may have no user namespace of its own.
        is_ours = os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user"))  # noqa: PTH116
        for namespace in [network] if is_ours else [owner, network]:
            if libc.setns(namespace, 0):
                raise OSError(os.strerror(ctypes.get_errno()))
        for at in range(0, len(kinds), 3):
            with socket.socket(*kinds[at : at + 3]) as made:
                socket.send_fds(reply, [b"."], [made.fileno()])
    except OSError as error:
        reply.send(str(error).encode())
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=sys.stdin.fileno()))
