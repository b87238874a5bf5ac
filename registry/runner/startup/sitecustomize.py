"""Keeps the working folder off the path of a step's `python -c`, `-m` and `-`.

`shims.py` puts this file on PYTHONPATH. Any Python may run it, so it has no annotations, and
imports nothing that Python has not already loaded.
"""
# ruff: noqa: PTH109, PTH120
# mypy: allow-untyped-defs, allow-untyped-calls

import os
import sys


class DropWorkingFolder:
    """Python adds the folder after this file has run, so the next import takes it off again."""

    def __init__(self, entry):
        self.entry, self.asked_for = entry, sys.path.count(entry)

    def find_spec(self, name, path=None, target=None):
        if self.entry is not None and sys.path.count(self.entry) > self.asked_for:
            sys.path.remove(self.entry)
            self.entry = None

    # Python 2's name.
    find_module = find_spec


def start():
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        here = os.getcwd()
    except OSError:
        here = ""
    mode = getattr(sys, "argv", ["-c"])[0]
    is_in_copy = (here + "/").startswith(os.path.dirname(folder) + "/")
    is_safe = getattr(sys.flags, "safe_path", False)
    if mode in ("", "-", "-c", "-m") and not (is_in_copy or is_safe):
        sys.meta_path.insert(0, DropWorkingFolder(here if mode == "-m" else ""))

    # This file shadows any sitecustomize that the machine has.
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    start()
