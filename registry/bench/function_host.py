"""Calls a function arm, in a process of its own. It imports nothing from the package.

Its arguments are the folder of the frozen copy, the file and the function's name. The input comes
as JSON on standard input, and the result goes as JSON to standard output.
"""

import importlib.util
import inspect
import json
import os
import sys
from pathlib import Path


def main(folder: str, file: str, name: str) -> None:
    """Call the function once."""
    argument = json.load(sys.stdin)
    # Whatever the function prints must not mix with its result.
    result = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    path = Path(folder, file)
    sys.path[:0] = [str(path.parent), folder]
    spec = importlib.util.spec_from_file_location("bench_arm", path)
    assert spec and spec.loader  # noqa: PT018
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    value = getattr(module, name)(argument)
    if inspect.iscoroutine(value):
        import asyncio

        value = asyncio.run(value)
    with result:
        json.dump(value, result, default=str, allow_nan=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
