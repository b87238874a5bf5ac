"""Returning freed memory to the system after a large bundle."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def trim_heap() -> None:
    """Release glibc's free pages. Without this, a worker keeps over 200 MB after large uploads."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
