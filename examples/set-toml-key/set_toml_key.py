"""Set one key of a TOML file to a string, and keep its comments and layout."""

import argparse
from pathlib import Path
from typing import Any

import tomlkit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("key", help="dotted, such as project.version")
parser.add_argument("value")
args = parser.parse_args()

try:
    document = tomlkit.parse(args.file.read_bytes().decode("utf-8-sig"))
except (OSError, ValueError) as error:
    parser.error(f"cannot read {args.file}: {error}")
found: Any = document
for name in args.key.split("."):
    if not isinstance(found, dict) or name not in found:
        parser.error(f"{args.file} has no key {args.key}")
    table, found = found, found[name]
if not isinstance(found, str):
    parser.error(f"{args.key} is not a string")
table[name] = args.value
args.file.write_bytes(tomlkit.dumps(document).encode())
