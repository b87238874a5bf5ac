"""Runs in an isolated step's Python as it starts. `isolation.py` appends the call to `isolate`.

Any Python 3 may run this, and it imports nothing that Python has not already loaded.
"""
# ruff: noqa: PTH112

import os
import sys


class NothingHere:
    """A finder for a folder that must supply no modules."""

    def find_spec(self, name: str, target: object = None) -> None:
        return None


def isolate(root: str, pythons: "dict[str, str]") -> None:
    """`pythons` maps each bundle's folder in the private copy at `root` to its environment."""
    script = getattr(sys, "argv", [""])[0]
    here = os.path.realpath(sys.prefix)
    if script in ("", "-", "-c", "-m"):
        hide_working_folder(root)
        script = "."

    # A dependency's script runs with that dependency's packages, whichever Python started it.
    place = real_path(script) + "/"
    for folder, environment in pythons.items():
        if place.startswith(folder + "/") and here != environment and here in pythons.values():
            python = environment + "/bin/python"
            os.execv(python, [python, *getattr(sys, "orig_argv", ["", *sys.argv])[1:]])

    # A step that imports a dependency's modules finds its packages too, after the step's own.
    if here == next(iter(pythons.values())):
        for environment in pythons.values():
            packages = "{}/lib/python{}.{}/site-packages".format(environment, *sys.version_info)
            if packages not in sys.path and os.path.isdir(packages):
                sys.path.append(packages)


def hide_working_folder(root: str) -> None:
    """Without a script, Python imports from the working folder. Allow that only in the copy."""

    def hook(path: str) -> NothingHere:
        if path == real_path(".") and not (path + "/").startswith(root + "/"):
            return NothingHere()
        raise ImportError

    sys.path_hooks.insert(0, hook)


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except OSError:
        return ""
