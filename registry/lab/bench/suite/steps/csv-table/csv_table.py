#!/usr/bin/env python3
import argparse
import csv
from pathlib import Path


def line(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path)
    parser.add_argument("--sort", metavar="COLUMN", help="order the rows by this column's text")
    args = parser.parse_args()
    with args.file.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if any(row)]
    if not rows or (args.sort and args.sort not in rows[0]):
        parser.error(f"{args.file} has no column {args.sort or 'at all'}")
    header = rows.pop(0)
    if args.sort:
        rows.sort(key=lambda row: row[header.index(args.sort) :])
    print(line(header), line(["---"] * len(header)), *map(line, rows), sep="\n")


if __name__ == "__main__":
    main()
