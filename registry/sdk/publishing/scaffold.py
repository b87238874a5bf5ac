"""Writing a new step: a small script with permissions, a check and a neuter that pass."""

from pathlib import Path

import tomlkit

from registry.errors import InputError

DEFAULT_DESCRIPTION = "Count the lines of a text file"

_SCRIPT_FILE = "main.py"
_SCRIPT = """\
#!/usr/bin/env python3
import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("file", metavar="FILE", type=Path)
    args = parser.parse_args()

    lines = args.file.read_bytes().splitlines()
    print(f"{len(lines)} lines")


if __name__ == "__main__":
    main()
"""
_STEP = """\
# Search finds a step by these words, so say what it does as someone would ask for it.
description = {description}

[entry.default]
script = "main.py"
timeout = 30
# A run with any other arguments is refused. A path stays inside the working folder.
arguments = [{{ name = "file", type = "path", description = "The file to count" }}]

# Through MCP or a runner service, the step gets only the hosts and variables listed here.
[needs]
hosts = []  # such as "api.example.com"
env = []

# A check runs the entry in a scratch folder that holds these files.
[[check]]
name = "counts two lines"
files."notes.txt" = "first\\nsecond\\n"
args = ["notes.txt"]
stdout_contains = "2 lines"

# A neuter breaks the code on purpose. The check must then fail, which proves that it can.
[[neuter]]
check = "counts two lines"
file = "main.py"
find = "len(lines)"
replace = "0"
"""


def write_step(folder: Path, description: str) -> list[Path]:
    """Write the step into a new or empty folder, and return its files. Nothing is overwritten."""
    line = " ".join(description.split())
    if not line or not line.isprintable():
        raise InputError("The description must be printable text.", code="bad_usage")
    step = _STEP.format(description=tomlkit.string(line).as_string())
    texts = {folder / "step.toml": step, folder / _SCRIPT_FILE: _SCRIPT}
    try:
        folder.mkdir(exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except FileExistsError:
        hint = "Choose another name, or run this in another folder."
        raise InputError(f"{folder} exists already.", code="exists", hint=hint) from None
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from None
    return list(texts)
