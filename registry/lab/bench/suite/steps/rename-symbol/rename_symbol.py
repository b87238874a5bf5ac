#!/usr/bin/env python3
import argparse
import io
import tokenize
from pathlib import Path


def renamed(source: str, old: str, new: str) -> str:
    lines = io.StringIO(source, newline="").readlines()
    for token in reversed(list(tokenize.generate_tokens(iter(lines).__next__))):
        if token.type == tokenize.NAME and token.string == old:
            (row, start), (_, end) = token.start, token.end
            lines[row - 1] = lines[row - 1][:start] + new + lines[row - 1][end:]
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    for file in sorted(args.folder.rglob("*.py")):
        source = file.read_bytes().decode()
        if (changed := renamed(source, args.old, args.new)) != source:
            file.write_bytes(changed.encode())
            print(f"changed {file}")


if __name__ == "__main__":
    main()
