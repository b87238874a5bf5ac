"""A small graph on real approved steps: draft → check (a gate) → write (an effect)."""

import copy
import json

import pytest

#: The writer and the observer change their behaviour when they find marker files in the workspace.
STEPS = {
    "draft": "cat",
    "check": 'if grep -q bad; then echo \'{"passed": false, "reason": "It is bad."}\'\n'
    "else echo '{\"passed\": true}'; fi",
    "write": "echo started >> starts\n[ -e lazy ] && exit 0\n"
    "[ -e fail-once ] && rm fail-once && exit 3\n"
    '{ cat; echo; } >> "$1"\n[ -e hang ] && rm hang && touch hanging && sleep 600\nexit 0',
    "look": "[ -e fog ] && [ -e starts ] && echo ambiguous && exit\n"
    'if grep -qsxF -- "$2" "$1"; then echo present; else echo absent; fi',
}
GRAPH = {
    "name": "notes",
    "start": "draft",
    "nodes": {
        "draft": {"kind": "step", "step": "draft", "input": "{{input.text}}", "next": "check"},
        "check": {"kind": "gate", "step": "check", "input": "{{draft}}", "next": "write"},
        "write": {
            "kind": "step",
            "step": "write",
            "args": ["{{effect.destination}}"],
            "input": "{{draft}}",
            "retries": 1,
            "next": "end",
            "effect": {
                "destination": "../table.txt",
                "observer": {"step": "look", "args": ["{{effect.destination}}", "{{draft}}"]},
            },
        },
    },
    "shakeout": [
        {"name": "good", "input": {"text": "good"}},
        {"name": "bad", "input": {"text": "bad"}, "expect": "rejected"},
    ],
}
MODEL = {"kind": "model", "role": "writer", "prompt": "Say {{input.text}}", "next": "check"}


def document(top=None, **nodes):
    """Return GRAPH with its nodes changed. None removes a key, and `kind` replaces the node."""
    graph = copy.deepcopy(GRAPH) | (top or {})
    for name, changes in nodes.items():
        merged = changes if "kind" in changes else graph["nodes"][name] | changes
        graph["nodes"][name] = {key: value for key, value in merged.items() if value is not None}
    return graph


def as_toml(values):
    def encode(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {encode(v)}" for k, v in value.items()) + "}"
        return (
            f"[{', '.join(map(encode, value))}]" if isinstance(value, list) else json.dumps(value)
        )

    return "".join(f"{key} = {encode(value)}\n" for key, value in values.items())


class Workshop:
    """A registry that has approved STEPS, a workspace, and a destination beside it."""

    def __init__(self, registry, session, folder):
        self.registry, self.session, self.folder = registry, session, folder
        self.workspace, self.table = folder / "workspace", folder / "table.txt"
        self.env = registry.env | {"REGISTRY_HOME": str(registry.home)}
        self.workspace.mkdir()
        self.table.write_text("earlier\n")
        self.add_steps(**STEPS)

    def add_steps(self, **scripts):
        for name, script in scripts.items():
            self.registry.publish(name, {"run.sh": f"#!/bin/sh\n{script}\n"})
        self.registry.approve(*scripts)

    def mark(self, *markers):
        """Create the marker files that change what the writer and the observer do."""
        for marker in markers:
            (self.workspace / marker).touch()

    def save(self, values):
        (path := self.folder / "graph.toml").write_text(as_toml(values))
        return path

    def run(self, values=GRAPH, text="good", **options):
        from registry.lab.graphs.graph import build_graph
        from registry.lab.graphs.graph_runs import run_graph

        graph = build_graph(values) if isinstance(values, dict) else values
        return run_graph(self.session, graph, {"text": text}, workspace=self.workspace, **options)

    def models(self, **role):
        from registry.lab.models.config import parse_model_map

        return parse_model_map({"roles": {"writer": role}}, "models.toml", self.folder)

    @property
    def rows(self):
        return self.table.read_text().split()

    @property
    def starts(self):
        path = self.workspace / "starts"
        return len(path.read_text().split()) if path.exists() else 0


@pytest.fixture
def workshop(sqlite_registry, tmp_path):
    with sqlite_registry.session() as session:
        yield Workshop(sqlite_registry, session, tmp_path)
