"""A shakeout passes only if every route is taken and every gate is shown to matter."""

from registry.lab.graphs.graph import build_graph
from registry.lab.graphs.shakeout import shake_out
from tests.support.graphs import GRAPH, document
from tests.support.programs import ROOT


def failures(workshop, values):
    found = shake_out(workshop.session, build_graph(values))
    assert (workshop.rows, workshop.starts) == (["earlier"], 0)
    return [finding.code for finding in found.findings if not finding.passed]


def test_a_gate_that_cannot_reject_fails_the_shakeout(workshop, cli):
    assert failures(workshop, GRAPH) == []
    workshop.add_steps(check="""echo '{"passed": true}'""")
    assert failures(workshop, GRAPH) == ["unexpected_outcome", "gate_never_rejects"]
    path = workshop.save(document({"shakeout": GRAPH["shakeout"][:1]}))
    done = cli("graph", "shakeout", path, env=workshop.env)
    assert (done.code, done.out.count("FAIL")) == (1, 1)


def test_a_gate_whose_removal_changes_nothing_fails(workshop):
    again = GRAPH["nodes"]["check"]
    found = failures(workshop, document(check={"next": "again"}, again=again))
    assert sorted(found) == ["gate_never_rejects", "removal_survived"]


def test_a_rejection_that_changes_a_destination_fails(workshop):
    workshop.add_steps(
        check="grep -q bad && ok=false && touch ../stand-ins/write/destination\n"
        'echo "{\\"passed\\": ${ok:-true}}"'
    )
    assert failures(workshop, GRAPH) == ["destination_changed"]


def test_an_agents_recorded_effect_goes_to_the_stand_in(workshop):
    file = "{{effect.destination}}table.txt"
    observer = {"step": "look", "args": [file, "{{effect.key}}"]}
    effect = {"destination": "../", "observer": observer}
    agent = {"kind": "agent", "role": "writer", "prompt": file, "effect": effect, "next": "end"}
    reply = {"replies": {"write": [{"text": "Done.", "files": {file: "{{effect.key}}\n"}}]}}
    fixtures = [fixture | reply for fixture in GRAPH["shakeout"]]
    assert failures(workshop, document({"shakeout": fixtures}, write=agent)) == []


def test_a_stand_in_for_a_folder_is_a_folder_and_a_removed_gate_keeps_its_fields(workshop):
    workshop.add_steps(
        check='grep -q bad && ok=false; echo "{\\"passed\\": ${ok:-true}, \\"file\\": \\"a\\"}"',
        look='[ -s "$1/a" ] && echo present || echo absent',
    )
    effect = GRAPH["nodes"]["write"]["effect"] | {"destination": "../"}
    write = {"effect": effect, "args": ["{{effect.destination}}{{check.file}}"]}
    assert failures(workshop, document(write=write)) == []


def test_a_route_that_no_fixture_takes_fails(workshop):
    routes = [{"when": {"output": "skip"}, "to": "end"}]
    assert failures(workshop, document(draft={"routes": routes})) == ["route_not_taken"]


def test_the_example_passes_once_approved_with_no_model(sqlite_registry, cli):
    env, graph = sqlite_registry.env, ROOT / "examples/release-notes/graph.toml"
    assert cli("sync", ROOT / "examples", env=env).code == 0
    refused = cli("graph", "shakeout", graph, "--json", env=env)
    assert (refused.code, refused.json["reason"]) == (77, "not_approved")

    steps = cli("graph", "check", graph, "--no-registry", "--json").json["steps"]
    sqlite_registry.approve(*steps)
    assert (
        cli("graph", "check", graph, "--models", graph.with_name("models.toml"), env=env).code == 0
    )
    done = cli("graph", "shakeout", graph, "--json", env=env)
    assert done.code == 0, done
    assert "removal" in [finding["code"] for finding in done.json["findings"]]
    assert {cli("check", step, "--json", env=env).json["health"] for step in steps} == {"healthy"}


def test_a_removal_that_the_run_never_meets_proves_nothing(workshop):
    calls = workshop.folder / "calls"
    workshop.add_steps(draft=f'echo >> "{calls}"; [ $(wc -l < "{calls}") -lt 3 ] && cat')
    assert failures(workshop, GRAPH) == ["removal_not_landed"]
