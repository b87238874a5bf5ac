"""The public surface, written down. `python -m tests.release.snapshots` rewrites the files."""

import argparse
import dataclasses
import importlib
import inspect
import json
import re
import tempfile
from contextlib import closing
from pathlib import Path

from registry.cli.parser import build_parser, command_names
from registry.server.app import create_app
from registry.server.context import Context
from registry.server.settings import ServerSettings

FOLDER = Path(__file__).parent / "surface/current"
PUBLIC_MODULES = ["registry", "registry.testing", "registry.workflow"]


def routes():
    """The OpenAPI document, less the release's number."""
    with tempfile.TemporaryDirectory() as folder:
        settings = ServerSettings(database_url=f"sqlite:///{folder}/registry.db")
        with closing(Context(settings)) as context:
            document = create_app(context).openapi()
    del document["info"]["version"]
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


def commands():
    """Each command, with its arguments and flags."""
    return "".join(f"{line}\n" for line in _command_lines(build_parser(command_names())))


def python_names():
    """Each exported name, with its parameters, or its public fields and methods."""
    lines = []
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in sorted(module.__all__):
            lines += _python_lines(f"{module.__name__}.{name}", getattr(module, name))
    return "".join(f"{line}\n" for line in lines)


SNAPSHOTS = {"openapi.json": routes, "commands.txt": commands, "python.txt": python_names}


def _command_lines(parser):
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    plain = [a for a in parser._actions if a not in groups and a.dest != "help"]
    yield " ".join([parser.prog, *map(_argument, plain)])
    for group in groups:
        for name in sorted(group.choices):
            yield from _command_lines(group.choices[name])


def _argument(action):
    value = "|".join(map(str, action.choices)) if action.choices else action.metavar
    value = value or action.dest.upper()
    shapes = {0: "", "?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}
    text = " ".join(
        filter(None, ["|".join(action.option_strings), shapes.get(action.nargs, value)])
    )
    return f"[{text}]" if action.option_strings and not action.required else text


def _python_lines(name, value):
    if not inspect.isclass(value):
        yield f"{name}{_parameters(value)}"
        return
    bases = [base.__name__ for base in value.__bases__ if base is not object]
    yield f"class {name}({', '.join(bases)})"
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value))
        yield from (f"    {field}" for field in fields if not field.startswith("_"))
    for member, item in sorted(vars(value).items()):
        is_constructor = member == "__init__" and not dataclasses.is_dataclass(value)
        if inspect.isfunction(item) and (is_constructor or not member.startswith("_")):
            yield f"    {'async ' * inspect.iscoroutinefunction(item)}{member}{_parameters(item)}"
        elif isinstance(item, property) and not member.startswith("_"):
            yield f"    {member}"


def _parameters(function):
    """Annotations print differently from one Python to the next, so they are left out."""
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return re.sub(r"<function .*? at 0x\w+>", "<function>", text)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, take in SNAPSHOTS.items():
        (FOLDER / file).write_text(take())
