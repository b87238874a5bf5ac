"""The package uses no private name of CPython or a library, which any release may change."""

import ast
from pathlib import Path

import registry

#: Documented, despite the underscore: `os._exit`, and what a named tuple has.
PUBLIC = {"_exit", "_asdict", "_field_defaults", "_fields", "_make", "_replace"}
PACKAGE = Path(registry.__file__).parent


def used_by(node):
    match node:
        case ast.Attribute(attr=name, ctx=ast.Load()):
            return [name]
        case ast.Call(func=ast.Name("getattr"), args=[_, ast.Constant(name), *_]):
            return [name]
        case ast.alias(name=path) | ast.ImportFrom(module=str(path)):
            return path.split(".")
    return []


def defined_by(node):
    match node:
        case ast.Attribute(value=ast.Name("self"), attr=name, ctx=ast.Store()):
            return name
        case ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
    return None


def test_every_private_name_in_use_is_our_own():
    paths = [path for path in PACKAGE.rglob("*.py") if "suite" not in path.parts]
    nodes = [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    own = {defined_by(node) for _, node in nodes} | PUBLIC
    foreign = {
        f"{path.relative_to(PACKAGE)}: {name}"
        for path, node in nodes
        for name in used_by(node)
        if name.startswith("_")
        and not name.endswith("__")
        and (name not in own or isinstance(node, ast.alias | ast.ImportFrom))
    }
    assert foreign == set()
