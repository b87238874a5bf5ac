"""Calls a function arm, in a process of its own. It imports nothing from the package.

Its arguments are the folder of the frozen copy, the file and the function's name. The input comes
as JSON on standard input, and the result goes as JSON to standard output.
"""

import importlib.util
import inspect
import json
import os
import sys
from datetime import date, time
from decimal import Decimal
from pathlib import Path, PurePath
from uuid import UUID

#: The exit code for a result that the evaluator could not be given.
NOT_JSON = os.EX_DATAERR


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
    try:
        text = json.dumps(value, default=_plain, allow_nan=False)
    except TypeError as error:
        print(f"What {name} returns is not JSON: {error}.", file=sys.stderr)
        sys.exit(NOT_JSON)
    with result:
        result.write(text)


def _plain(value: object) -> object:
    """Take the values out of NumPy's and pandas' types, and write as text what is usually text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Decimal | date | time | PurePath | UUID):
        return str(value)
    raise TypeError(f"it holds a {type(value).__qualname__}")


if __name__ == "__main__":
    main(*sys.argv[1:])
