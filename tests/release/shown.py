"""What a release's manual shows. `python -m tests.release.shown VERSION` writes it down."""

import argparse
import dataclasses
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

from registry.cli.parser import build_parser, command_names
from tests.release.snapshots import PUBLIC_MODULES, routes
from tests.support.manual import PAGES, code_spans, command_lines

MANUALS = Path(__file__).parent / "manuals"
#: Marks a whole command line. Every other line of a `shown.txt` is one item of `offered`.
PROMPT = "$ registry "


def offered():
    """Map each command, flag, route and Python name to the words by which a page shows it."""
    items = dict(_commands(build_parser(command_names())))
    for path, operations in json.loads(routes())["paths"].items():
        path = _without_parameter_names(path)
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            items[route] = [route]
            for name in (p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"):
                items[f"{route}?{name}"] = [route, name]
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            items |= _python_names(f"{module.__name__}.{name}", getattr(module, name), [name])
    return items


def recorded():
    return {line for file in MANUALS.glob("*/shown.txt") for line in file.read_text().splitlines()}


def shown_on(page, items):
    code = _without_parameter_names("\n".join(code_spans(page)))
    for item, words in items.items():
        if all(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w/-])", code) for word in words):
            yield item
    yield from (PROMPT + " ".join(line.split()) for line in command_lines(page))


def _without_parameter_names(text):
    return re.sub(r"/\{\w+\}", "/{}", text)


def _commands(parser):
    words = parser.prog.split()[1:]
    yield parser.prog, words
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _commands(command)
        elif action.dest != "help":
            for flag in action.option_strings:
                yield f"{parser.prog} {flag}", [*words, flag]
            for choice in map(str, action.choices or ()):
                shown = [*action.option_strings[-1:], choice]
                yield " ".join([parser.prog, *shown]), [*words, *shown]


def _python_names(name, value, words):
    yield name, words
    members = {}
    if inspect.isclass(value):
        members = {member: getattr(value, member) for member in dir(value)}
        members = {key: item for key, item in members.items() if not hasattr(Exception, key)}
    if dataclasses.is_dataclass(value):
        members |= {field.name: None for field in dataclasses.fields(value)}
    elif inspect.isfunction(function := value.__init__ if inspect.isclass(value) else value):
        for parameter in inspect.signature(function).parameters.keys() - {"self"}:
            yield f"{name}({parameter})", [*words, parameter]
    for member, item in members.items():
        if not member.startswith("_"):
            method = item if inspect.isfunction(item) else None
            yield from _python_names(f"{name}.{member}", method, [*words, member])


if __name__ == "__main__":
    file = MANUALS / sys.argv[1] / "shown.txt"
    file.parent.mkdir(exist_ok=True)
    items = offered()
    added = {line for page in PAGES for line in shown_on(page, items)} - recorded()
    with file.open("x") as stream:
        stream.writelines(f"{line}\n" for line in sorted(added))
