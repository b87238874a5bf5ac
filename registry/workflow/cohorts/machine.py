"""The runner and the machine, as a cohort freezes them."""

import hashlib
import os
import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import registry

PACKAGE = Path(registry.__file__).parent


def runner_items() -> dict[str, str]:
    """Return the frozen items that describe what measures."""
    return {
        "runner version": _version(),
        "runner code": _code_digest(),
        "Python version": f"{platform.python_implementation()} {platform.python_version()}",
        "hardware class": hardware_class(),
    }


def hardware_class() -> str:
    """Name the kind of machine, loosely enough that a pool of CI machines is one class."""
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} processors"


def hardware() -> str:
    """Describe this very machine, for a record."""
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return f"{hardware_class()} ({found[1].strip()})"
    return hardware_class()


@cache
def _version() -> str:
    return version("script-registry")


def _code_digest() -> str:
    """Hash every module of the package, so that a new or renamed one cannot go unseen."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py"), key=str):
        data = path.read_bytes()
        digest.update(f"{path.relative_to(PACKAGE)} {len(data)}\n".encode() + data)
    return f"sha256:{digest.hexdigest()}"
