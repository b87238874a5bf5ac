#!/usr/bin/env python3
import argparse
import re
from pathlib import Path

SKIPPED = re.compile(
    r"(^|/)(\.git|\.venv|node_modules)/|changelog|requirements|lock", re.IGNORECASE
)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    # Not a part of a longer number, nor the bound on a dependency.
    version = re.compile(rb"(?<![\d.])(?<![=<>~]=)%s(?!\.?\d)" % re.escape(args.old.encode()))
    for file in sorted(args.folder.rglob("*")):
        if file.is_file() and not SKIPPED.search(str(file.relative_to(args.folder))):
            data, count = version.subn(lambda _: args.new.encode(), file.read_bytes())
            if count and b"\0" not in data:
                file.write_bytes(data)
                print(f"{file}: {count} changed")


if __name__ == "__main__":
    main()
