"""Looking at a descriptor's input without using it up, so that a step takes only what it reads."""

import contextlib
import os
import select
import socket
import stat
import sys

from registry.runner.remote import frames

#: The most that Linux lets any user ask for, by default.
_PIPE_BYTES = 2**20
_POLL_SECONDS = 0.02


def peek(source: int, size: int) -> bytes | None:
    """Return what a read would, or None if only a read can tell. The source must be readable."""
    mode = os.fstat(source).st_mode
    if stat.S_ISREG(mode):
        return os.pread(source, size, os.lseek(source, 0, os.SEEK_CUR))
    if stat.S_ISSOCK(mode):
        with socket.socket(fileno=os.dup(source)) as copy:
            return copy.recv(size, socket.MSG_PEEK)
    return _copy_of(source, size)[0] if _is_linux_pipe(mode) else None


def peek_to_end(source: int, size: int) -> bytes | None:
    """Wait for all the input and return up to `size` bytes, or None if it must be read to end."""
    mode = os.fstat(source).st_mode
    if not _is_linux_pipe(mode):
        return peek(source, size) if stat.S_ISREG(mode) else None
    import fcntl

    with contextlib.suppress(OSError):
        fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    capacity = fcntl.fcntl(source, fcntl.F_GETPIPE_SZ)
    while True:
        is_ended = frames.ready({source: 0}, _POLL_SECONDS)
        data, is_full = _copy_of(source, size, capacity)
        if is_ended or is_full:
            return data if is_ended else None


def _is_linux_pipe(mode: int) -> bool:
    return stat.S_ISFIFO(mode) and sys.platform == "linux"


def _copy_of(pipe: int, size: int, capacity: int = 0) -> tuple[bytes, bool]:
    """Return the start of what a pipe holds, and whether it fills a pipe of that capacity."""
    import fcntl
    import termios

    if not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))):
        return b"", False
    import ctypes

    reader, writer = os.pipe()
    try:
        if capacity:
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, capacity)
        # Python has no tee(2).
        count = ctypes.CDLL(None, use_errno=True).tee(pipe, writer, ctypes.c_size_t(size), 0)
        if count < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        is_full = not frames.ready({writer: select.POLLOUT}, 0)
        return os.read(reader, count), is_full
    finally:
        os.close(reader)
        os.close(writer)
