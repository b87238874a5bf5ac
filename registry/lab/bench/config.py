"""Reads and validates bench.toml, and loads the arms that it names."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.session import Session
from registry.core.bundle import Bundle, File
from registry.core.canonical_json import MAX_INTEGER
from registry.core.names import Reference, is_name, parse_name, parse_reference
from registry.core.parsing import Table, decode_text, did_you_mean, parse_json, parse_toml
from registry.errors import InputError
from registry.lab.bench.results.records import read_measure, read_weights
from registry.lab.graphs.graph import Graph, build_graph
from registry.lab.graphs.graph_runs import NO_MODELS
from registry.lab.graphs.loader import check_roles, load_graph
from registry.lab.models.config import ModelMap, read_model_map
from registry.lab.models.roles import Role

TOML, CODE = "bench.toml", "bad_bench"

_KINDS = ("graph", "step", "function", "agent")

FACETS = (
    *("graph", "step", "steps", "function", "prompt"),
    *("provider", "model", "parameters", "home", "tool"),
)
MAX_SECONDS = 604_800

_KEYS = (
    *("name", "description", "cases", "evaluator", "models", "baseline", "varies", "repeats"),
    *("seed", "effects", "workspaces", "sandbox", "measure", "weights", "budgets", "arms"),
)
_KEY_SUGGESTIONS = {"arm": "arms", "judge": "evaluator", "tasks": "cases", "runs": "repeats"}
_ARM_KEYS = {
    "graph": ("models", "replies", "steps"),
    "step": ("entry", "args"),
    "function": ("files",),
    "agent": ("models", "steps"),
}

#: Recorded replies, by case and then by node.
Replies = Mapping[str, Mapping[str, str]]

_PROVIDERS_REPORTING_COST = ("claude-code", "pi")


class StepCall(NamedTuple):
    """A published step, with the entry point and arguments to run it with."""

    step: str
    entry: str | None
    args: tuple[str, ...]


class ArmEntry(NamedTuple):
    """An [arms.NAME] table. `target` is the value of its `kind` key; paths are as written."""

    kind: str
    target: str
    call: StepCall | None
    files: tuple[str, ...]
    models: str | None
    replies: str | None
    steps: tuple[str, ...]


class Budgets(NamedTuple):
    """`seconds` limits an arm's attempt, and `command_seconds` each set-up or judging command."""

    seconds: float
    command_seconds: float
    attempts: int
    cost: float | None


class BenchFile(NamedTuple):
    """A validated bench.toml, with defaults filled in."""

    path: Path
    name: str
    cases: str
    evaluator: StepCall | None
    arms: Mapping[str, ArmEntry]
    baseline: str
    varies: tuple[str, ...]
    repeats: int
    seed: int
    effects: str
    workspaces: str
    sandbox: bool
    measure: str
    weights: Mapping[str, float]
    budgets: Budgets

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def cases_path(self) -> Path:
        return self.folder / self.cases

    def error(self, key: str, problem: str, hint: str, code: str = CODE) -> InputError:
        """Build an error about one key."""
        return InputError(f"{self.path}: {key} {problem}.", code=code, hint=hint, key=key)


class Function(NamedTuple):
    """A local, unapproved Python function. It runs from a copy of the files in `source`."""

    source: Bundle
    file: str
    name: str


class Arm(NamedTuple):
    """A loaded arm, with either a `graph` or a `function`. With `replies`, no model is called.

    `steps` are references to all that its agents can reach of the registry.
    """

    name: str
    kind: str
    graph: Graph | None = None
    function: Function | None = None
    models: ModelMap = NO_MODELS
    replies: Replies | None = None
    steps: tuple[str, ...] = ()

    @property
    def references(self) -> tuple[str, ...]:
        return (*(self.graph.references if self.graph else ()), *self.steps)

    @property
    def has_agent(self) -> bool:
        return any(role.is_agent for role in self.roles)

    @property
    def roles(self) -> list[Role]:
        """The roles that the arm calls: none if it plays recorded replies."""
        live = self.graph.roles if self.graph and self.replies is None else ()
        return [self.models.role(name) for name in live]

    @property
    def unpriced_roles(self) -> list[Role]:
        """The roles whose calls have no known cost."""
        return [
            r
            for r in self.roles
            if r.prices is None and r.provider not in _PROVIDERS_REPORTING_COST
        ]

    @property
    def has_effects(self) -> bool:
        return bool(self.graph and any(node.effect for node in self.graph.nodes.values()))


def find_bench(path: Path) -> Path:
    """Return the path if it is a file, or the bench.toml in it if it is a folder."""
    file = path / TOML if path.is_dir() else path
    if not file.is_file():
        hint = f"Give a {TOML}, or its folder."
        raise InputError(f"{str(file)!r} does not exist.", code="no_such_path", hint=hint)
    return file


def read_bench(path: Path) -> BenchFile:
    """Read and validate a bench.toml, without opening the files that it names."""
    file = find_bench(path)
    top = Table(parse_toml(file.read_bytes(), str(file), code=CODE), str(file), code=CODE)
    top.only(*_KEYS, instead=_KEY_SUGGESTIONS)
    top.text("description", "")
    if not is_name(top.text("name")):
        raise top.error("name", "is not a name", "Use a-z 0-9 . _ - and up to three '/'.")
    arms = _arms(top)
    return BenchFile(
        path=file,
        name=top.text("name"),
        cases=_path(top, "cases", top.text("cases")),
        evaluator=_evaluator(top),
        arms=arms,
        baseline=_choice(top, "baseline", tuple(arms)),
        varies=_varies(top),
        repeats=top.integer("repeats", 1, low=1, high=1000),
        seed=top.integer("seed", 0, low=0, high=MAX_INTEGER),
        effects=_choice(top, "effects", ("stand-ins", "real")),
        workspaces=_choice(top, "workspaces", ("warm", "cold")),
        sandbox=top.boolean("sandbox", True),
        measure=read_measure(top),
        weights=read_weights(top),
        budgets=_budgets(top.table("budgets")),
    )


def load_arm(session: Session, bench: BenchFile, name: str) -> Arm:
    """Load an arm from its files. A step or an agent becomes a graph of one node."""
    entry = bench.arms[name]
    arm = Arm(name, entry.kind, steps=entry.steps)
    if entry.models:
        arm = arm._replace(models=read_model_map(bench.folder / entry.models))
    if entry.kind == "function":
        return arm._replace(function=_load_function(bench, name, entry))
    if entry.kind == "graph":
        graph = load_graph(session, entry.target, bench.folder)
    else:
        graph = _single_node_graph(entry)
    if entry.replies:
        return arm._replace(graph=graph, replies=_load_replies(bench, name, entry.replies))
    if graph.roles and not entry.models:
        hint = f'Add models = "models.toml", with [roles.{graph.roles[0]}] in that file.'
        raise bench.error("models", f"is missing, and the arm {name} needs a model", hint)
    if entry.kind == "agent" and not arm.models.role(entry.target).is_agent:
        hint = "Name a role whose provider is a coding agent, or call the model from a graph."
        raise bench.error(f"arms.{name}.agent", "names a model, not an agent", hint)
    check_roles(graph, arm.models)
    arm = arm._replace(graph=graph)
    if arm.steps and not arm.has_agent:
        hint = "Only an agent can find steps. A graph names its own in its nodes."
        raise bench.error(f"arms.{name}.steps", "is for an arm with an agent", hint)
    return arm


def _choice(table: Table, key: str, choices: tuple[str, ...]) -> str:
    """Read one of `choices`. The first is the default."""
    value = table.text(key, choices[0])
    if value not in choices:
        hint = did_you_mean(value, choices) or f"Use one of: {', '.join(choices)}."
        raise table.error(key, f"cannot be {value[:100]!r}", hint)
    return value


def _varies(top: Table) -> tuple[str, ...]:
    known = f"The choices are: {', '.join(FACETS)}."
    if "varies" not in top:
        hint = f'Say what the arms may differ in, such as varies = ["prompt"]. {known}'
        raise top.error("varies", "is missing", hint)
    for facet in top.texts("varies"):
        if facet not in FACETS:
            hint = did_you_mean(facet, FACETS) or known
            raise top.error("varies", f"cannot hold {facet[:100]!r}", hint)
    return tuple(sorted(set(top.texts("varies"))))


def _budgets(table: Table) -> Budgets:
    table.only(*Budgets._fields, instead={"timeout": "seconds", "retries": "attempts"})
    return Budgets(
        table.number("seconds", 1800.0, low=0.001, high=MAX_SECONDS),
        table.number("command_seconds", 600.0, low=0.001, high=MAX_SECONDS),
        table.integer("attempts", 3, low=1, high=100),
        table.number("cost", None, low=0),
    )


def _evaluator(top: Table) -> StepCall | None:
    if "evaluator" not in top:
        return None
    if isinstance(top.values["evaluator"], str):
        return StepCall(_reference(top, "evaluator"), None, ())
    return _step_call(top.table("evaluator").only(*StepCall._fields))


def _step_call(table: Table) -> StepCall:
    return StepCall(_reference(table, "step"), table.text("entry", None), table.texts("args"))


def _reference(table: Table, key: str) -> str:
    written = table.text(key)
    try:
        return str(parse_reference(written))
    except InputError as error:
        hint = f"Give the name of a published step, not a path. {error.hint or ''}".strip()
        raise table.error(key, f"cannot be {written[:300]!r}", hint) from None


def _arms(top: Table) -> dict[str, ArmEntry]:
    if isinstance(top.values.get("arms"), list):
        raise top.error("arms", "is a list", "Start each arm with [arms.NAME].")
    tables = top.table("arms")
    if not 2 <= len(tables.values) <= 100:
        raise top.error("arms", "must hold 2 to 100 arms", "Start each arm with [arms.NAME].")
    return {name: _arm(tables, name, top) for name in tables}


def _arm(tables: Table, name: str, top: Table) -> ArmEntry:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", name, re.ASCII):
        raise tables.error(name, "is not a name for an arm", "Use up to 40 of a-z 0-9 . _ -")
    table = tables.table(name)
    table.only(*_KINDS, *dict.fromkeys(key for keys in _ARM_KEYS.values() for key in keys))
    kinds = [kind for kind in _KINDS if kind in table]
    if len(kinds) != 1:
        problem = f"has both {kinds[0]} and {kinds[1]}" if kinds else "does not say what runs"
        raise tables.error(name, problem, f"Give it one of: {', '.join(_KINDS)}.")
    (kind,) = kinds
    table.only(kind, *_ARM_KEYS[kind])
    target = _path(table, kind, table.text(kind))
    if kind == "function" and not re.fullmatch(r".+\.py:[^\W\d]\w*", target):
        raise table.error(kind, f"cannot be {target[:300]!r}", 'Write it as "FILE.py:NAME".')
    models = table.text("models", top.text("models", None))
    replies = table.text("replies", None)
    if replies and "steps" in table:
        raise table.error("steps", "cannot be used by recorded replies", "Remove one of the two.")
    return ArmEntry(
        kind=kind,
        target=target,
        call=_step_call(table) if kind == "step" else None,
        files=tuple(_path(table, "files", each) for each in table.texts("files")),
        models=models and _path(table if "models" in table else top, "models", models),
        replies=replies and _path(table, "replies", replies),
        steps=tuple(sorted({_offered(table, each) for each in table.texts("steps")})),
    )


def _offered(table: Table, written: str) -> str:
    try:
        name = parse_name(written.strip().removesuffix("@approved"))
    except InputError:
        hint = "Give the name of a published step. Freezing pins its approved digest."
        raise table.error("steps", f"cannot hold {written[:300]!r}", hint) from None
    return str(Reference(name, approved=True))


def _path(table: Table, key: str, text: str) -> str:
    if not text.strip() or not text.isprintable():
        hint = "Write it on one line, with / between folders."
        raise table.error(key, f"cannot be {text[:300]!r}", hint)
    return text


def _single_node_graph(entry: ArmEntry) -> Graph:
    node: dict[str, Any] = {"kind": "agent", "role": entry.target, "prompt": "{{input}}"}
    if call := entry.call:
        node = {"kind": "step", "step": call.step, "args": list(call.args), "input": "{{input}}"}
        node |= {"entry": call.entry} if call.entry else {}
    # The cohort's budget sets the real time limit.
    node |= {"timeout": MAX_SECONDS, "next": "end"}
    return build_graph({"name": "arm", "start": entry.kind, "nodes": {entry.kind: node}})


def _load_function(bench: BenchFile, arm: str, entry: ArmEntry) -> Function:
    file, _, name = entry.target.rpartition(":")
    keys = dict.fromkeys(entry.files, "files") | {file: "function"}
    paths = {each: Path(os.path.normpath(bench.folder.absolute() / each)) for each in keys}
    root = os.path.commonpath([path.parent for path in paths.values()])
    files = {
        path: File(str(path.relative_to(root)), _read(bench, f"arms.{arm}.{keys[each]}", each))
        for each, path in paths.items()
    }
    return Function(Bundle(files.values()), files[paths[file]].path, name)


def _load_replies(bench: BenchFile, arm: str, path: str) -> Replies:
    text = decode_text(_read(bench, f"arms.{arm}.replies", path), path, code=CODE)
    replies = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            source = f"{path}, line {number}"
            row = Table(parse_json(line.encode(), source, code=CODE), source, code=CODE)
            if row.only("case", "replies").text("case") in replies:
                raise InputError(f"{source} repeats a case.", code=CODE, hint="Keep one line.")
            replies[row.text("case")] = row.text_map("replies")
    return replies


def _read(bench: BenchFile, key: str, path: str) -> bytes:
    if not (bench.folder / path).is_file():
        hint = f"Give the path of a file, relative to {bench.path.name}."
        raise bench.error(key, f"names {path!r}, which is not there", hint)
    return (bench.folder / path).read_bytes()
