"""`revoke` shows what it stops, and who ran that lately."""

from registry.client.outbox import local_caller
from tests.support.projects import needs
from tests.support.registries import head_seq


def test_a_dry_run_shows_what_the_revocation_then_stops(project):
    name, base = project.add("base")
    _, middle = project.add("middle", needs(base=base))
    top, top_ref = project.add("top", needs(middle=middle))
    project.add("draft", needs(base=base), approve=False)
    for _ in range(2):
        project("run", top)
    project.receipts(top, 2)
    before = head_seq(project.registry)

    preview = project("revoke", name, "--dry-run", "--json").json
    stopped = [(f"{d['name']}@{d['digest']}", d["chain"]) for d in preview["dependents"]]
    assert stopped == [(middle, [base]), (top_ref, [middle, base])]
    uses = [(use["name"], use["caller"], use["runs"]) for use in preview["uses"]]
    assert uses == [(top, local_caller(), 2)]
    assert project("revoke", name).code == 64
    assert (head_seq(project.registry), project("check", top).code) == (before, 0)

    done = project("revoke", name, "--reason", "unsafe")
    assert done.out.startswith(f"revoked: {base}")
    assert f"needs {project.prefix}/middle -> {name}" in done.out
    assert local_caller() in done.out
    assert project.refusal(top)["reason"] == "dependency_blocked"
