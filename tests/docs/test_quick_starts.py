"""The README, the guide and the reference's quick starts run as typed, through real approval."""

import json
import re

import pytest

from tests.support.commands import server_process
from tests.support.manual import Terminal, code_blocks, examples

REFUSED = 77


@pytest.mark.parametrize("path", ["README.md", "docs/guide.md"])
def test_only_the_install_scripts_have_no_label(path):
    # They reinstall the environment that the tests run in.
    unlabelled = "".join(text for info, text in code_blocks(path) if len(info) < 2)
    assert {line.split()[0] for line in unlabelled.splitlines()} <= {
        "scripts/serve",
        "scripts/test",
    }


def test_the_readme(sqlite_registry, tmp_path):
    terminal, readme = Terminal(tmp_path), examples("README.md")
    terminal.env |= sqlite_registry.env
    assert f"{sqlite_registry.url}/review/append-row" in terminal.run(readme.pop("publish"))
    sqlite_registry.approve("append-row")
    terminal.run(readme.pop("run"))
    assert (terminal.folder / "results.md").read_text().endswith("| first | 0.91 |\n")

    ((command,), (printed,)) = (
        [text for info, text in code_blocks("examples/append-row/README.md") if info == [language]]
        for language in ("sh", "text")
    )
    assert terminal.run(command) == printed
    assert not readme


def test_the_guide(tmp_path):
    terminal, guide = Terminal(tmp_path), examples("docs/guide.md")
    approve, greeting = guide.pop("approve"), guide.pop("greeting")

    def run(label, code=0):
        return terminal.run(guide.pop(label), code)

    with server_process(tmp_path) as server:
        status = guide.pop("status")
        terminal.run(status)
        terminal.run(guide.pop("init"), answers="\n\n")
        pin = re.search(r"sha256:[0-9a-f]{64}", terminal.run(status))[0]
        run("publish")
        assert "not_approved" in run("unapproved", REFUSED)
        terminal.run(approve)
        assert run("run") == greeting

        run("checks")
        assert "content_changed" in run("changed", REFUSED)
        assert run("approved") == greeting
        terminal.run(approve)

        token = json.loads(terminal.run(guide.pop("token").strip() + " --json"))["token"]
        agent = Terminal(tmp_path / "agent")
        agent.env |= {"REGISTRY_URL": server.url, "REGISTRY_TOKEN": token, "REGISTRY_PIN": pin}
        agent.env["REGISTRY_HOME"] = str(tmp_path / "agent/home")
        assert agent.run(guide.pop("agent")).endswith("hello agent\n")
    assert not guide


def test_publishing_reviewing_and_running(approver_terminal):
    def start(name):
        return approver_terminal.run(examples(f"docs/reference/{name}.md")["start"])

    assert "team/find-row" in start("publishing")
    start("reviewing")
    start("running")
    assert (approver_terminal.folder / "results.md").read_text().endswith("| first | 0.91 |\n")
