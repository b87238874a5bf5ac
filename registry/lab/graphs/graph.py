"""Reading and validating graph.toml: its nodes, routes and shakeout fixtures.

`Graph` validates itself as it is built, so an invalid one never exists.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from registry.content.schemas.trace import END, MAX_NODES, MAX_ROUTES, NODE_NAME, OUTCOMES
from registry.core.bundle import Bundle, File, normal_path
from registry.core.names import is_name
from registry.core.parsing import Table, decode_text, did_you_mean, parse_json, parse_toml
from registry.errors import InputError
from registry.lab.graphs.nodes import Call, Node, Route, read_node, read_routes, read_schema
from registry.lab.graphs.templates import malformed_placeholders, placeholders
from registry.lab.models.structured_output import wants_json

BUILT_IN = ("input", "given", "run", "effect")

_DESTINATION = "effect.destination"
_ASK_FOR_JSON = 'Have it give JSON, and say so there: output_schema = { type = "object" }.'

TOML, CODE = "graph.toml", "bad_graph"
_BUILT_FILE = "graph.json"
_KEYS = ("name", "description", "start", "input_schema", "output", "nodes", "shakeout")


class Shape(NamedTuple):
    """A graph's nodes and routes. `source` names its file in errors."""

    source: str
    start: str
    nodes: Mapping[str, Node]
    routes: Sequence[Route]

    def error(self, place: str, problem: str, hint: str | None) -> InputError:
        message = f"{self.source}: {place} {problem}."
        return InputError(message, code="bad_graph", hint=hint, key=place)

    def reach(
        self, starts: Iterable[str], follows: Callable[[Route], bool] = lambda _: True
    ) -> dict[str, list[str]]:
        """Return each node reachable over routes that `follows` accepts, with a shortest path."""
        paths = {start: [start] for start in starts}
        for name in (queue := list(paths)):
            for route in self.routes:
                if route.source == name and route.to not in paths and follows(route):
                    paths[route.to] = [*paths[name], route.to]
                    queue.append(route.to)
        return paths


class RecordedReply(NamedTuple):
    """A recorded reply of a model or an agent, and the files that the agent writes."""

    text: str
    files: Mapping[str, str]


class Fixture(NamedTuple):
    """One `[[shakeout]]` table. Each node's `replies` are played in order, and the last repeats."""

    name: str
    input: Any
    files: Mapping[str, str]
    replies: Mapping[str, list[RecordedReply]]
    expect: str


class Graph:
    """A validated graph. Its `digest` covers graph.toml and the files that it names."""

    def __init__(
        self,
        read: Callable[[str], bytes | None],
        default_name: str,
        *,
        main: str = TOML,
        source: str = TOML,
        path: str | None = None,
        reference: str | None = None,
    ) -> None:
        #: Where it came from: a file on this machine, or an approved NAME@sha256:….
        self.path, self.reference = path, reference
        self.source, self._read, self._main = source, read, main
        self.files = {main: read(main) or b""}
        parse = parse_json if main == _BUILT_FILE else parse_toml
        top = Table(parse(self.files[main], source, code=CODE), source, code=CODE)
        top.only(*_KEYS, instead={"node": "nodes", "input": "input_schema", "entry": "start"})
        _require_json(top)
        self.name = top.text("name", default_name or "graph")
        if not is_name(self.name):
            raise top.error("name", "is not a name", "Use a-z 0-9 . _ - and up to three '/'.")
        top.text("description", "")
        self.input_schema, self.output = read_schema(top, "input_schema"), top.values.get("output")
        self.nodes: dict[str, Node] = {}
        self.routes: list[Route] = []
        self._read_nodes(top)
        self.start = top.text("start")
        self.shape = Shape(source, self.start, self.nodes, self.routes)
        _check_shape(self.shape, self.output)
        self.fixtures = [_read_fixture(table, self.nodes) for table in top.tables("shakeout")]
        self.digest = Bundle(File(name, data) for name, data in self.files.items()).digest

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {self.digest!r})"

    @property
    def references(self) -> tuple[str, ...]:
        """Every step, gate and observer, as the graph names them."""
        calls = (call for node in self.nodes.values() for call in node.calls.values())
        return tuple(dict.fromkeys(call.step for call in calls))

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.role for node in self.nodes.values() if node.role))

    def to_json(self) -> dict[str, Any]:
        """Return everything that `from_json` needs to rebuild the graph without its files."""
        files = {name: data.decode(errors="surrogateescape") for name, data in self.files.items()}
        origin = {"source": self.source, "path": self.path, "reference": self.reference}
        return {"name": self.name, "main": self._main, "files": files, **origin}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Graph":
        files = {
            key: text.encode(errors="surrogateescape") for key, text in values["files"].items()
        }
        origin = {key: values[key] for key in ("main", "source", "path", "reference")}
        return cls(files.get, values["name"], **origin)

    def _read_nodes(self, top: Table) -> None:
        tables = top.table("nodes")
        for name in tables:
            if not re.fullmatch(NODE_NAME, name) or name in (END, *BUILT_IN):
                hint = f"Use up to 40 of a-z 0-9 _ -, and none of: {', '.join((END, *BUILT_IN))}."
                raise tables.error(name, "is not a name for a node", hint)
            self.nodes[name] = read_node(name, tables.table(name), self._read_file)
            self.routes += read_routes(name, tables.table(name))
        if not self.nodes:
            raise top.error("nodes", "is missing", "Add a table such as [nodes.first].")
        if len(self.nodes) > MAX_NODES or len(self.routes) > MAX_ROUTES:
            problem = f"has over {MAX_NODES} nodes or {MAX_ROUTES} routes"
            raise top.error("nodes", problem, "Split the graph.")

    def _read_file(self, table: Table, key: str) -> str:
        written, hint = table.text(key), "Give the path of a file in the graph's folder."
        try:
            path = normal_path(written.removeprefix("./"))
        except InputError:
            raise table.error(key, f"cannot be {written!r}", hint) from None
        data = self.files.get(path) or self._read(path)
        if data is None:
            raise table.error(key, f"names {path!r}, which is not there", hint)
        self.files[path] = data
        return decode_text(data, path, code=CODE)


def build_graph(document: Mapping[str, Any], files: Mapping[str, str] | None = None) -> Graph:
    """Build a graph from the contents of a graph.toml and of the files that it names."""
    _require_json(Table(dict(document), "The graph", code=CODE))
    contents = {path: text.encode() for path, text in (files or {}).items()}
    contents[_BUILT_FILE] = json.dumps(dict(document), sort_keys=True).encode()
    return Graph(contents.get, "graph", main=_BUILT_FILE, source="The graph")


def check_independence(shape: Shape, identity: Callable[[Call], Hashable]) -> None:
    """Refuse a gate or an observer that runs the same code as the node that it judges."""
    nodes = shape.nodes.values()
    workers = {identity(n.call): n.name for n in nodes if n.call and n.kind == "step"}
    for node in nodes:
        for key, call in node.calls.items():
            judged = workers.get(identity(call))
            if judged and (node.kind == "gate" or (key != "step" and judged == node.name)):
                problem = f"is the same step and entry as the node {judged!r}, which it judges"
                raise shape.error(f"nodes.{node.name}.{key}", problem, "Use another step or entry.")


def needed_inputs(shape: Shape, output: Any) -> Iterator[tuple[str, str]]:
    """Yield each input path that every complete run needs, and where it is used."""
    templates = {"output": output}
    for name, node in shape.nodes.items():
        if not _can_skip(shape, name, END):
            templates |= {f"nodes.{name}.{key}": each for key, each in node.templates.items()}
    for place, template in templates.items():
        for path, optional in placeholders(template):
            if path.startswith("input.") and not optional:
                yield path, place


def _check_shape(shape: Shape, output: Any) -> None:
    """Raise `bad_graph` for the first mistake."""
    _check_targets(shape)
    _check_loops(shape)
    _check_gating(shape)
    _check_conditions(shape)
    check_independence(shape, lambda call: (call.step.partition("@")[0], call.entry))
    for node in shape.nodes.values():
        _check_templates(shape, node)
    _check_placeholders(shape, "output", END, output, ())


def _check_targets(shape: Shape) -> None:
    targets = [(f"nodes.{route.source}.{route.key}", route.to) for route in shape.routes]
    for place, target in [("start", shape.start), *targets]:
        choices = [*shape.nodes, *([] if place == "start" else [END])]
        if target not in choices:
            hint = did_you_mean(target, choices) or f"Use one of: {', '.join(choices)}."
            raise shape.error(place, f"leads to {target!r}, which is not a node", hint)
    reached = shape.reach([shape.start])
    for name in shape.nodes:
        if name not in reached:
            hint = "Add a route to it, or remove it."
            raise shape.error(f"nodes.{name}", "cannot be reached from the start", hint)


def _check_loops(shape: Shape) -> None:
    # Prefer to blame a route that can take a `max`, which `next` cannot.
    for route in sorted(shape.routes, key=lambda each: each.key == "next"):
        back = shape.reach([route.to], lambda each: each.bound is None).get(route.source)
        if back and route.bound is None:
            raise shape.error(
                f"nodes.{route.source}.{route.key}",
                f"closes a loop with no bound ({' → '.join([*back, route.to])})",
                "Lead back through routes or on_reject, with a max: { to = …, max = 3 }.",
            )


def _check_gating(shape: Shape) -> None:
    """Require a gate on every path to an effect. A rejection cancels earlier gates' passes."""
    for route in shape.routes:
        if route.on_reject and route.to == END:
            problem = "leads to the end, so the run would succeed with what the gate rejected"
            hint = "Remove it: a rejection then ends the run as rejected."
            raise shape.error(f"nodes.{route.source}.on_reject", problem, hint)
    starts = [shape.start, *(route.to for route in shape.routes if route.on_reject)]
    paths = shape.reach(starts, lambda route: shape.nodes[route.source].kind != "gate")
    for name, node in shape.nodes.items():
        if node.effect and name in paths:
            after = "the start" if paths[name][0] == shape.start else "a rejection"
            raise shape.error(
                f"nodes.{name}.effect",
                f"can be reached from {after} without passing a gate ({' → '.join(paths[name])})",
                'Put a node with kind = "gate" on that path.',
            )


def _check_conditions(shape: Shape) -> None:
    """Refuse a condition that can never hold, which would silently send every run to `next`."""
    for route in shape.routes:
        node, place = shape.nodes[route.source], f"nodes.{route.source}.{route.key}.when"
        if node.kind == "gate" and any(each.field == "passed" for each in route.conditions):
            hint = 'A pass takes next. For a rejection, write on_reject = { to = "NODE", max = 2 }.'
            raise shape.error(place, "tests passed, but routes are tried only after a pass", hint)
        if node.effect and route.conditions:
            hint = "A crash can lose that output. Put the route on a node before or after it."
            raise shape.error(place, "tests the output of a node with an effect", hint)
        if _outputs_text(node) and not all(each.suits_text for each in route.conditions):
            problem = f"needs JSON, but the output of {node.name!r} is plain text"
            raise shape.error(place, problem, _ASK_FOR_JSON)


def _outputs_text(node: Node) -> bool:
    return node.kind != "gate" and not wants_json(node.output_schema)


def _check_templates(shape: Shape, node: Node) -> None:
    templates = node.templates
    if effect := node.effect:
        own = [each for key, each in templates.items() if not key.startswith("effect.")]
        for key, template in (("effect", own), ("effect.observer", templates["effect.observer"])):
            if _DESTINATION not in dict(placeholders(template)):
                hint = "Pass it on, as in args, so that a stand-in can take its place."
                problem = f"never uses {{{{{_DESTINATION}}}}}"
                raise shape.error(f"nodes.{node.name}.{key}", problem, hint)
    for key, template in templates.items():
        extra = ["effect.key", _DESTINATION] if effect and key != _DESTINATION else []
        if node.input is not None and key not in ("input", _DESTINATION):
            extra.append("given")
        _check_placeholders(shape, f"nodes.{node.name}.{key}", node.name, template, extra)


def _check_placeholders(
    shape: Shape, place: str, user: str, template: Any, extra: Sequence[str]
) -> None:
    known = ["input", "run.id", *extra, *(n.name for n in shape.nodes.values() if not n.effect)]
    for root, written in malformed_placeholders(template):
        if root in (*BUILT_IN, *shape.nodes):
            hint = "It only names a value: {{input.items.0}}, or if optional, {{input.title?}}."
            raise shape.error(place, f"has {written[:100]}, which is not a placeholder", hint)
    for path, optional in placeholders(template):
        root, uses = path.partition(".")[0], f"uses {{{{{path}}}}}"
        if root not in known and path not in known:
            hint = did_you_mean(root, known) or f"These have: {', '.join(known)}."
            raise shape.error(place, f"{uses}, which has no value here", hint)
        if root in shape.nodes and root != path and _outputs_text(shape.nodes[root]):
            problem = f"{uses}, but the output of {root!r} is plain text"
            raise shape.error(place, problem, _ASK_FOR_JSON)
        if root in shape.nodes and not optional and _can_skip(shape, root, user):
            hint = f"Write {{{{{path}?}}}} to take empty text until then."
            raise shape.error(place, f"{uses}, but {root!r} may not have run yet", hint)


def _can_skip(shape: Shape, skipped: str, goal: str) -> bool:
    """Return whether a run can reach `goal` without running the node `skipped`."""
    return goal in shape.reach([shape.start], lambda route: route.source != skipped)


def _read_fixture(table: Table, nodes: Mapping[str, Node]) -> Fixture:
    table.only("name", "input", "files", "replies", "expect")
    expect = table.text("expect", "succeeded")
    if expect not in OUTCOMES:
        raise table.error("expect", f"cannot be {expect!r}", f"Use one of: {', '.join(OUTCOMES)}.")
    replies = table.table("replies").only(*(name for name, node in nodes.items() if node.role))
    recorded = {name: _read_replies(replies, name) for name in replies}
    return Fixture(
        table.text("name"), table.values.get("input", {}), _read_files(table), recorded, expect
    )


def _read_replies(table: Table, node: str) -> list[RecordedReply]:
    items = table.values[node]
    if not isinstance(items, list) or not items:
        raise table.error(node, "must be a list of replies", f'Write {node} = ["first reply"].')
    table.values = table.values | {
        node: [item if isinstance(item, dict) else {"text": item} for item in items]
    }
    replies = (each.only("text", "files") for each in table.tables(node))
    return [RecordedReply(each.text("text"), _read_files(each)) for each in replies]


def _read_files(table: Table) -> dict[str, str]:
    files = table.text_map("files")
    try:
        return {normal_path(path): text for path, text in files.items()}
    except InputError as error:
        hint = "Give paths inside the workspace."
        raise table.error("files", f"is wrong: {error.message.rstrip('.')}", hint) from None


def _require_json(table: Table) -> None:
    for key, value in table.values.items():
        if isinstance(value, dict):
            _require_json(table.table(key))
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            problem = "holds a date or another value that JSON does not have"
            raise table.error(key, problem, "Put it in double quotes.") from None
