"""Runs in an isolated step's Python as it starts. `isolation.py` appends the call to `isolate`.

Any Python 3 may run this, and it imports nothing that Python has not already loaded.
"""
# ruff: noqa: PTH112

import os
import sys


def isolate(pythons: "dict[str, str]") -> None:
    """`pythons` maps each bundle's folder in the private copy to its environment."""
    script = getattr(sys, "argv", [""])[0]
    here = os.path.realpath(sys.prefix)
    if script in ("", "-", "-c", "-m"):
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


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except OSError:
        return ""
