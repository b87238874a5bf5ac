#!/usr/bin/env python3
import argparse
import ast
from collections.abc import Iterator
from pathlib import Path


def unused(source: bytes) -> Iterator[str]:
    nodes = list(ast.walk(ast.parse(source)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            used |= {ast.unparse(each).strip("'") for each in ast.iter_child_nodes(node.value)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and "__future__" not in ast.unparse(node):
            names = (alias.asname or alias.name.partition(".")[0] for alias in node.names)
            yield from (name for name in names if name not in used and name != "*")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    for file in sorted(parser.parse_args().folder.rglob("*.py")):
        for name in sorted(unused(file.read_bytes())):
            print(f"{file}: {name}")


if __name__ == "__main__":
    main()
