#!/usr/bin/env python3
import argparse
import re
from collections import Counter
from pathlib import Path

ERROR = re.compile(r"^\S+(?: [\d:.,]+)? ERROR:? +(.*)", re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path, help="lines of a time, a level and a message")
    messages = ERROR.findall(parser.parse_args().file.read_text(errors="replace"))
    for kind, count in Counter(re.sub(r"\d+", "N", each) for each in messages).most_common():
        print(count, kind)


if __name__ == "__main__":
    main()
