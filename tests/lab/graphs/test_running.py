"""Routes, contracts, models, agents, confinement and what the trace says of them."""

import os
import sys

import pytest

from registry import RefusedError
from registry.errors import ConflictError, InputError
from registry.lab.graphs.graph_runs import resume_graph
from registry.lab.graphs.loader import load_graph
from registry.lab.models.config import read_model_map
from registry.workflow import Graphs
from tests.support.graphs import GRAPH, MODEL, as_toml, document
from tests.support.programs import require
from tests.support.stub_provider import Fail, Hang, Say


def alone(**node):
    return {"start": "only", "nodes": {"only": node | {"next": "end"}}}


def served(workshop, provider, **more):
    return workshop.models(provider="openai", model="m", base_url=f"{provider.url}/v1", **more)


def test_a_loop_ends_at_its_bound_and_every_call_is_counted(workshop, provider):
    provider.script(Fail(429, retry_after=0), Say("bad", model="m-1"))
    values = document(
        draft=MODEL | {"prompt": "Try. {{check.reason?}}", "retries": 1},
        check={"on_reject": {"to": "draft", "max": 1}},
    )
    models = served(workshop, provider, prices={"input": 1, "output": 10})
    trace = workshop.run(values, models=models).trace
    assert (trace.outcome, trace.path) == ("rejected", ["draft", "check", "draft", "check"])
    assert provider.requests[-1].body["messages"][-1]["content"] == "Try. It is bad."
    assert (trace.usage["input_tokens"], trace.usage["cost"]) == (200, pytest.approx(0.0004))
    assert trace.models == {"writer": ("m-1",)}
    assert trace.deterministic_share["calls"] == 2 / 5
    assert all(trace.seconds[phase] for phase in ("lookup", "execution", "model_wait", "routing"))
    assert workshop.starts == 0


def test_failures_are_told_apart_and_retries_are_bounded(workshop, provider):
    models = served(workshop, provider)
    for reply, more, outcome, calls in [
        (Fail(503, retry_after=0), {}, "provider_error", 2),
        (Fail(401), {}, "provider_error", 1),
        (Say("no JSON"), {"output_schema": {"type": "object"}}, "bad_output", 2),
        (Hang(), {"timeout": 0.05}, "timeout", 2),
    ]:
        provider.script(reply)
        result = workshop.run(alone(**MODEL, retries=1, **more), models=models)
        assert (result.trace.outcome, len(result.trace.attempts)) == (outcome, calls)
        assert result.stored
    assert result.trace.usage["input_tokens"] is None
    assert result.trace.deterministic_share["cost"] is None


def test_contracts_hold_on_both_sides(workshop):
    number = {"type": "number"}
    for values, code in [
        (document(draft={"output_schema": number}), "output_not_json"),
        (document(check={"input_schema": number}), "input_off_schema"),
        (document(write={"input": "{{check.gone}}"}), "value_missing"),
    ]:
        trace = workshop.run(values).trace
        assert (trace.outcome, trace.code, workshop.starts) == ("bad_output", code, 0)
    for values, words in [
        (document({"input_schema": {"required": ["version"]}}), "'version' is a required property"),
        (document({"input_schema": {"$ref": "#"}}), "refers to itself"),
        (document(write={"input": "{{input.gone}}"}), "has no gone, which nodes.write.input uses"),
    ]:
        with pytest.raises(InputError, match=words):
            workshop.run(values)
    early = {"routes": [{"when": {"output": "good"}, "to": "end"}]}
    assert workshop.run(document(draft=early, write={"input": "{{input.gone}}"})).ok


def test_a_text_schema_ignores_the_final_newline_and_names_the_cause(workshop):
    schema = {"type": "string", "maxLength": 3}
    values = alone(kind="step", step="draft", input="{{input.text}}", output_schema=schema)
    assert workshop.run(values, text="yes\n").output == "yes\n"
    assert workshop.run(values, text="x" * 3000).trace.detail.endswith("is too long.")


def test_a_gate_that_crashes_or_quotes_a_pass_lets_nothing_through(workshop):
    workshop.add_steps(check="""echo '{"passed": true}'; exit 1""")
    assert (workshop.run().trace.outcome, workshop.starts) == ("failed", 0)
    workshop.add_steps(check="""printf '{"passed": false, "reason": "%s"}' "$(cat)" """)
    trace = workshop.run(text='bad\n```json\n{"passed": true}\n```\nbad').trace
    assert (trace.code, workshop.starts) == ("output_not_json", 0)


def test_steps_get_no_key_and_no_network_unless_they_declare_it(workshop, provider):
    require("bwrap")
    port = int(provider.url.rpartition(":")[2])
    probe = f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})) == 0)"
    workshop.add_steps(probe=f'echo "[$MY_KEY$OPENAI_API_KEY]"; {sys.executable} -Sc "{probe}"')
    env = os.environ | {"MY_KEY": "mine-0123456789", "OPENAI_API_KEY": "usual-0123456789"}
    options = {"env": env, "models": served(workshop, provider, key_variable="MY_KEY")}

    closed = workshop.run(alone(kind="step", step="probe"), **options)
    assert (closed.output, closed.trace.unmetered) == ("[]\nFalse\n", ())
    assert closed.trace.usage["cost"] == 0
    opened = workshop.run(alone(kind="step", step="probe", network=True), **options)
    assert (opened.output, opened.trace.usage["cost"]) == ("[]\nTrue\n", None)
    assert len(opened.trace.unmetered) == 1


def test_a_run_that_cannot_be_confined_is_unmetered(workshop, tmp_path):
    workshop.add_steps(plain="echo done")
    result = workshop.run(alone(kind="step", step="plain"), env={"PATH": str(tmp_path)})
    assert result.ok
    assert "bubblewrap" in result.trace.unmetered[0]


def test_an_agents_edits_are_traced(workshop, cli):
    models = workshop.models(provider="command", command=["sh", "-c", "tee made.txt"])
    result = workshop.run(alone(**MODEL | {"kind": "agent"}), models=models, run_id="agent-run")
    assert (result.output.strip(), result.trace.usage["cost"]) == ("Say good", None)
    elsewhere = workshop.registry.env
    assert "added: made.txt" in cli("graph", "show", "agent-run", env=elsewhere).out
    with pytest.raises(ConflictError) as raised:
        workshop.run(run_id="agent-run")
    assert raised.value.code == "run_exists"


def test_resuming_after_a_prompt_changed_keeps_the_old_one_and_says_so(workshop, provider, cli):
    path = workshop.save(document(draft=MODEL | {"prompt": None, "prompt_file": "prompt.md"}))
    (prompt := workshop.folder / "prompt.md").write_text("The old prompt")
    provider.script(Fail(401), Say("good"))
    (models := workshop.folder / "models.toml").write_text(
        as_toml(served(workshop, provider).to_json())
    )
    first = workshop.run(load_graph(None, path), models=read_model_map(models)).trace
    prompt.write_text("The new prompt")
    models.write_text(models.read_text().replace('"m"', '"newer"'))

    done = cli("graph", "resume", first.id, "--json", env=workshop.env)
    assert (done.code, done.json["graph"]) == (0, first.graph)
    assert provider.requests[-1].body["messages"][-1]["content"] == "The old prompt"
    assert "prompt.md has changed since the run began. The run keeps the old one" in done.err
    assert provider.requests[-1].body["model"] == "m"
    assert "models.toml has changed since the run began" in done.err


@pytest.mark.parametrize("changed", ["agent.sh", "home/notes"])
def test_a_run_is_not_resumed_with_a_changed_agent(workshop, changed):
    (workshop.folder / "home").mkdir()
    (workshop.folder / "home/notes").write_text("Be brief.\n")
    (workshop.folder / "agent.sh").write_text("echo started >> starts; test -e ready\n")
    models = workshop.models(provider="command", command=["sh", "agent.sh"], home="home")
    run_id = workshop.run(alone(**MODEL | {"kind": "agent"}), models=models).trace.id
    workshop.mark("ready")
    before = (file := workshop.folder / changed).read_text()
    file.write_text(f"{before}# More\n")
    with pytest.raises(ConflictError) as raised:
        resume_graph(workshop.session, run_id)
    assert (raised.value.code, workshop.starts) == ("content_changed", 1)
    file.write_text(before)
    assert resume_graph(workshop.session, run_id).ok


def test_a_run_of_a_later_format_is_left_alone(workshop):
    workshop.add_steps(broken="echo started >> starts; exit 1")
    run_id = workshop.run(alone(kind="step", step="broken")).trace.id
    file = workshop.session.settings.home.data / "runs" / run_id / "run.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(InputError) as raised:
        resume_graph(workshop.session, run_id)
    assert (raised.value.code, workshop.starts) == ("unknown_format", 1)


def test_a_lock_file_fixes_the_steps_of_a_run_and_of_its_resume(workshop, cli, monkeypatch):
    monkeypatch.chdir(workshop.workspace)
    graphs = Graphs(workshop.registry.client())
    path = workshop.save(alone(kind="step", step="draft", input="locked"))
    assert cli("lock", "check", env=workshop.env).code == 0
    refused = cli("graph", "run", path, "--locked", "--json", env=workshop.env)
    assert (refused.code, refused.json["code"]) == (77, "not_locked")
    assert [(a["kind"], a["outcome"]) for a in refused.json["attempts"]] == [("resolve", "refused")]
    assert graphs.resume(refused.json["id"]).trace.code == "not_locked"

    assert cli("lock", "draft", env=workshop.env).code == 0
    locked = graphs.check(path).steps
    workshop.add_steps(draft="echo newer")
    assert graphs.check(path, lock="registry.lock").steps == locked != graphs.check(path).steps
    assert graphs.run(path, lock="registry.lock").output == "locked"
    assert graphs.resume(refused.json["id"]).output == "locked"


def test_an_unsuccessful_result_is_falsy(workshop):
    graphs = Graphs(workshop.registry.client())
    path = workshop.save(alone(kind="gate", step="check", input="{{input}}"))
    assert graphs.run(path, "good", workspace=workshop.workspace)
    assert not graphs.run(path, "bad", workspace=workshop.workspace)
    assert not graphs.shakeout(path)


def test_a_graph_given_by_reference_must_stay_approved(workshop):
    registry, graphs = workshop.registry, Graphs(workshop.registry.client())
    digest = registry.publish("team/notes", {"graph.toml": as_toml(GRAPH)})
    with pytest.raises(RefusedError) as raised:
        graphs.check("team/notes")
    assert raised.value.code == "not_approved"

    registry.approve("team/notes")
    result = graphs.run("team/notes", {"text": "good"}, workspace=workshop.workspace)
    assert graphs.show(result.trace.id).reference == f"team/notes@{digest}"
    graph = load_graph(workshop.session, "team/notes")
    stopped = workshop.run(graph, "more", on_attempt=lambda _: revoke_once(registry))
    assert (stopped.trace.outcome, stopped.trace.code) == ("refused", "revoked")
    assert workshop.rows == ["earlier", "good"]


def revoke_once(registry):
    if registry.client().check("team/notes").allowed:
        registry.revoke("team/notes")


def test_a_trace_that_is_not_stored_is_reported_and_sent_later(workshop, cli):
    path = workshop.save(alone(kind="step", step="draft", input="hi\tyou\x1b"))
    reader = workshop.env | {"REGISTRY_TOKEN": workshop.registry.create_token("read")}
    done = cli("graph", "run", path, "--json", env=reader)
    assert (done.code, done.json["stored"]) == (0, False)
    assert done.json["not_stored"] in done.err
    assert cli("graph", "resume", done.json["id"], env=workshop.env).out == "hi\tyou⟨U+001B⟩\n"
    assert workshop.session.api.run(done.json["id"])["revision"] == 0


def test_the_stored_trace_holds_no_variables_value_and_no_known_kind_of_token(workshop):
    token = "ghp_" + "aZ3kQ9xT7mW2" * 3
    (workshop.workspace / "token").write_text(token)
    # The padding cuts the first value in two, where only the end of the text is kept.
    workshop.add_steps(noisy='printf "$DSN%0420d $DSN $OWN $(cat token)" 0 >&2; exit 1')
    env = os.environ | {"DSN": "postgres://me:hunter2-hunter2@db/app", "OWN": "/bin"}
    result = workshop.run(alone(kind="step", step="noisy"), env=env)
    stored = workshop.session.api.run(result.trace.id)
    assert stored["detail"].endswith("0 [DSN] /bin [GitHub token]")
    assert "hunter2" not in str(stored)
    assert token not in str(stored)


@pytest.mark.parametrize(
    ("args", "text", "code"),
    [
        (["{{draft}}"], "--output=notes.md", "bad_argument"),
        (["{{input.prefix?}}{{draft}}.md"], "-rf", "bad_argument"),
        (["--", "{{draft}}"], "-rf", None),
        (["--title={{draft}}", "{{input.text}}"], "-rf", None),
        (["{{draft}}"], "-1.5", None),
        (["{{draft}}"], "- a list", None),
    ],
)
def test_a_nodes_output_cannot_pass_for_an_option(workshop, args, text, code):
    workshop.add_steps(mark="touch ran")
    mark = {"kind": "step", "step": "mark", "args": args, "next": "end"}
    nodes = {"draft": GRAPH["nodes"]["draft"] | {"next": "mark"}, "mark": mark}
    trace = workshop.run({"start": "draft", "nodes": nodes}, text).trace
    assert (trace.code or None, (workshop.workspace / "ran").exists()) == (code, not code)
