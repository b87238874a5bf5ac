"""Mistakes are refused before anything runs, with the node, the key and the fix."""

from dataclasses import replace

import pytest

from registry.errors import InputError
from registry.lab.graphs.graph import Graph, build_graph
from registry.lab.graphs.loader import load_graph
from registry.lab.graphs.nodes import Condition
from registry.lab.graphs.templates import fill
from registry.server.runs.pages import draw_graph
from tests.support.graphs import GRAPH, MODEL, as_toml, document

EFFECT = GRAPH["nodes"]["write"]["effect"]
SHORTCUT = [{"when": {"output": "hurry"}, "to": "write"}]


def ending_if(when):
    return {"routes": [{"when": when, "to": "end"}]}


def giving(schema):
    return {"draft": {"output_schema": schema}}


@pytest.mark.parametrize(
    ("changes", "key", "words"),
    [
        ({"draft": {"routes": SHORTCUT}}, "write.effect", "without passing a gate (draft → write)"),
        ({"check": {"on_reject": {"to": "write"}}}, "write.effect", "from a rejection"),
        ({"check": {"on_reject": {"to": "draft"}}}, "check.on_reject", "no bound"),
        ({"draft": ending_if({"count": 0})}, "draft.routes[1].when", "is plain text"),
        ({"draft": ending_if({"output": {"above": 1}})}, "draft.routes[1].when", "output_schema"),
        ({"write": ending_if({"output": "done"})}, "write.routes[1].when", "with an effect"),
        ({"check": {"input": "{{draft.title?}}"}}, "check.input", "is plain text"),
        ({"check": {"on_reject": {"to": "end"}}}, "check.on_reject", "what the gate rejected"),
        ({"check": ending_if({"passed": False})}, "check.routes[1].when", "write on_reject"),
        ({"draft": {"input": "{{input.list[0]}}"}}, "draft.input", "not a placeholder"),
        ({"check": {"args": ["{{ draft | upper }}"]}}, "check.args", "not a placeholder"),
        (giving({"items": {"requird": ["a"]}}), "draft.output_schema", "Did you mean 'required'?"),
        (giving({"retries": 2}), "draft.output_schema", "above the schema's heading"),
        (giving({"required": ["a"], "$ref": "#/required"}), "draft.output_schema", "no schema in"),
        (giving({"required": ["a"], "$ref": "#/required/a"}), "draft.output_schema", "no schema"),
        ({"check": {"next": "wriet"}}, "check.next", "Did you mean 'write'?"),
        ({"check": {"next": None}}, "check.next", "is missing"),
        ({"check": {"next": "end"}}, "write", "cannot be reached"),
        ({"check": {"step": "draft"}}, "check.step", "which it judges"),
        ({"check": {"retrys": 1}}, "check.retrys", "Did you mean 'retries'?"),
        ({"check": {"retries": 11}}, "check.retries", "at most 10"),
        ({"check": {"input": "{{darft}}"}}, "check.input", "Did you mean 'draft'?"),
        ({"draft": {"input": "{{check.reason}}"}}, "draft.input", "{{check.reason?}}"),
        ({"draft": {"step": "draft@latest"}}, "draft.step", "NAME@approved"),
        ({"draft": {"output_schema": {"type": "text"}}}, "draft.output_schema", "not a JSON"),
        (
            {"draft": {"input_schema": {"items": {"$ref": "http://127.0.0.1:1/x"}}}},
            "draft.input_schema",
            "Nothing is fetched",
        ),
        ({"draft": MODEL | {"prompt": None, "prompt_file": "../x"}}, "draft.prompt_file", "folder"),
        ({"write": {"args": ["../table.txt"]}}, "write.effect", "never uses"),
        ({"write": {"effect": {"destination": "x"}}}, "write.effect.observer", "is missing"),
        (
            {"write": {"effect": EFFECT | {"observer": EFFECT["observer"] | {"step": "write"}}}},
            "write.effect.observer.step",
            "which it judges",
        ),
    ],
)
def test_a_mistake_is_named(changes, key, words):
    with pytest.raises(InputError) as raised:
        build_graph(document(**changes))
    error = raised.value
    assert (error.code, error.details["key"]) == ("bad_graph", f"nodes.{key}")
    assert words in f"{error.message} {error.hint}"


def test_what_only_looks_like_a_mistake_is_accepted():
    properties = {"retries": {"$ref": "#/$defs/count"}, "more": {"$ref": "#"}}
    schema = {"properties": properties, "$defs": {"count": {"minimum": 0, "x-unit": "tries"}}}
    text = '{{"a": 1}} {{#each items}} {{ user | upper }}'
    node = build_graph(document(draft={"output_schema": schema, "input": text})).nodes["draft"]
    assert (node.output_schema, fill(node.input, {})) == (schema, text)


def test_an_ungated_path_to_an_effect_runs_nothing(workshop, cli):
    path = workshop.save(document(draft={"routes": SHORTCUT}))
    for action in (["check"], ["run", "--set", "text=hurry"], ["shakeout"]):
        done = cli("graph", *action, path, "--json", env=workshop.env)
        assert (done.code, done.json["key"]) == (64, "nodes.write.effect")
    assert workshop.rows == ["earlier"]
    assert workshop.session.remote.get("/v1/receipts")["items"] == []


def test_steps_and_roles_are_checked_before_the_first_node(workshop):
    workshop.registry.publish("twin", {"run.sh": "#!/bin/sh\ncat\n"})
    trace = workshop.run(document(check={"step": "twin"})).trace
    assert (trace.outcome, trace.code) == ("refused", "not_approved")
    assert [(each.kind, each.outcome) for each in trace.attempts] == [("resolve", "refused")]
    boxes = draw_graph(replace(trace, detail="Any words.")).boxes
    assert {box.name: box.state for box in boxes if box.state != "skipped"} == {"check": "stopped"}

    workshop.registry.approve("twin")
    agent = workshop.models(provider="command", command=["cat"])
    for changes, models, words in [
        ({"check": {"step": "twin"}}, None, "nodes.check.step is the same step"),
        ({"check": {"entry": "nope"}}, None, "nodes.check.step cannot be run"),
        ({"draft": MODEL}, None, "which no model plays"),
        ({"draft": MODEL}, agent, "command is no model"),
    ]:
        with pytest.raises(InputError, match=words):
            workshop.run(document(**changes), models=models)
    assert workshop.session.remote.get("/v1/receipts")["items"] == []


def test_the_digest_covers_the_graph_and_its_prompts_alone(tmp_path):
    values = document(draft=MODEL | {"prompt": None, "prompt_file": "prompt.md"})
    (tmp_path / "graph.toml").write_text(as_toml(values))
    (tmp_path / "prompt.md").write_text("One")
    first = load_graph(None, tmp_path)
    (tmp_path / "other.txt").touch()
    assert load_graph(None, tmp_path / "graph.toml").digest == first.digest
    (tmp_path / "prompt.md").write_text("Two")
    assert load_graph(None, tmp_path).digest != first.digest
    assert Graph.from_json(first.to_json()).digest == first.digest


def test_conditions_keep_types_apart():
    output = {"n": 1, "tags": ["a"], "text": "5"}
    holding = [("n", "is", 1), ("n", "above", 0), ("tags.0", "one_of", ["a"]), ("n", "not", 2)]
    failing = [("n", "is", True), ("text", "above", 1), ("gone", "not", 1), ("n", "below", 1)]
    assert all(Condition(*each).holds(output) for each in holding)
    assert not any(Condition(*each).holds(output) for each in failing)


def test_a_value_is_never_read_as_a_template():
    values = {"a": "{{b}}", "b": [1]}
    assert fill(["x {{a}}", "{{b}}", "{{b}}!", "{{c?}}"], values) == ["x {{b}}", [1], "[1]!", ""]
