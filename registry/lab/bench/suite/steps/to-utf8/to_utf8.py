#!/usr/bin/env python3
import argparse
from pathlib import Path


def converted(data: bytes) -> bytes:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252")
    return text.replace("\r\n", "\n").encode()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("files", type=Path, nargs="+")
    for file in parser.parse_args().files:
        if (data := converted(file.read_bytes())) != file.read_bytes():
            file.write_bytes(data)
            print(f"converted {file}")


if __name__ == "__main__":
    main()
