#!/usr/bin/env python3
import argparse
import os
import re
from pathlib import Path

LINK = re.compile(r"(?<=\]\()(?![a-z]+:|/|#)[^)#\s]+")


def mended(page: Path, folder: Path) -> str:
    def mend(link: re.Match[str]) -> str:
        if (page.parent / link[0]).exists():
            return link[0]
        found = [each for each in folder.rglob("*") if each.name == Path(link[0]).name]
        target = os.path.relpath(found[0], page.parent) if len(found) == 1 else None
        print(f"{page}: {link[0]} -> {target or f'{len(found)} files have that name'}")
        return target or link[0]

    return LINK.sub(mend, page.read_bytes().decode())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true", help="change the files")
    args = parser.parse_args()
    for page in sorted(args.folder.rglob("*.md")):
        text = mended(page, args.folder)
        if args.write:
            page.write_bytes(text.encode())


if __name__ == "__main__":
    main()
