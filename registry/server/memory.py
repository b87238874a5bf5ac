"""Making glibc return the memory of large bundles. Other C libraries are left alone."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_MMAP_THRESHOLD = -3


def map_large_blocks() -> None:
    """Have blocks over 1 MiB released when freed, so an upload peaks at under twice its size."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**20)


def trim_heap() -> None:
    """Release free pages. Without this, a worker keeps over 200 MB after large uploads."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
