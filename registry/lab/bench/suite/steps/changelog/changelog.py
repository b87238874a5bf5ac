#!/usr/bin/env python3
import argparse
import re
import sys

SUBJECT = re.compile(r"(\w+)(?:\([^)]*\))?(!?): +(.+)")
SECTIONS = {"!": "Breaking", "feat": "Added", "fix": "Fixed"}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("version")
    print(f"## {parser.parse_args().version}")
    commits = [found for line in sys.stdin if (found := SUBJECT.fullmatch(line.strip()))]
    for kind, title in SECTIONS.items():
        if lines := [f"- {each[3]}" for each in commits if (each[2] or each[1]) == kind]:
            print(f"\n### {title}\n", *lines, sep="\n")


if __name__ == "__main__":
    main()
