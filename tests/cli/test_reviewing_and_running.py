"""publish, show, diff, approve and run, with the real ssh-keygen."""

import os
import signal
import subprocess

import pytest

from registry.sdk.approve import SshKey
from tests.support.commands import COMMAND, run_command
from tests.support.registries import EDITED, HELLO, enrol, head_seq, reasons


@pytest.fixture
def registry(sqlite_registry, monkeypatch):
    for name, value in sqlite_registry.env.items():
        monkeypatch.setenv(name, value)
    return sqlite_registry


@pytest.fixture
def key(registry, new_ssh_key):
    path = new_ssh_key("ecdsa-sk")
    enrol(registry, "Bob", key=SshKey(path))
    return path


def test_publish_gives_the_digest_that_digest_prints(registry, cli, tmp_path):
    folder = tmp_path / "My Tool"
    (folder / "__pycache__").mkdir(parents=True)
    (folder / "tool.py").write_text("print(1)\n")
    done = cli("publish", folder, "--json")
    assert (done.json["name"], done.json["digest"]) == (
        "my-tool",
        cli("digest", folder).out.strip(),
    )
    assert "left out: __pycache__" in done.err
    assert cli("show", "my-tool", "--json").json["entries"] == ["tool.py"]


def test_approve_shows_the_diff_and_asks_first(registry, key, cli):
    registry.publish("hello", HELLO)
    registry.approve("hello")
    digest, before = registry.publish("hello", EDITED), head_seq(registry)

    declined = cli("approve", "hello", "--ssh-key", key, stdin="n\n")
    assert (declined.code, "# Hello!" in declined.out, "tee" in declined.out) == (77, True, False)
    assert cli("approve", "hello", "--ssh-key", key, "--json").json["code"] == "needs_confirmation"
    assert "/review/hello" in cli("approve", "hello", "--json").json["next"]
    assert head_seq(registry) == before

    assert cli("approve", f"hello@{digest}", "--ssh-key", key).code == 0
    assert cli("check", "hello", "--json").json["approvals"][0]["by"] == "Bob"


def test_approving_again_says_so(registry, key, cli):
    reference = f"hello@{registry.publish('hello', HELLO)}"
    shown = [cli("approve", reference, "--ssh-key", key).out for _ in range(2)]
    assert ["already approved" in each for each in shown] == [False, True]


def test_approve_shows_the_refusal_that_it_lifts(registry, key, cli):
    digest = registry.publish("hello", HELLO)
    registry.approve("hello")
    registry.revoke("hello", "it deletes files")
    done = cli("approve", f"hello@{digest}", "--ssh-key", key)
    assert "it deletes files" in done.out
    assert "tee" in done.out
    assert reasons(registry, "hello") == ("ok", "ok")


def test_approve_refuses_a_key_that_is_not_enrolled(registry, new_ssh_key, cli):
    digest = registry.publish("hello", HELLO)
    done = cli("approve", f"hello@{digest}", "--ssh-key", new_ssh_key(), "--json")
    assert (done.code, done.json["code"], head_seq(registry)) == (77, "unknown_key", 1)


def test_diff_compares_versions_and_folders(registry, cli, tmp_path):
    first = registry.publish("hello", HELLO)
    registry.approve("hello")
    registry.publish("hello", EDITED)
    since = cli("diff", "hello", "--json").json
    assert (since["base"], since["docs_only"], since["unchanged"]) == (first, True, ["hello.sh"])
    assert cli("diff", "hello@approved", "hello", "--json").json == since
    (tmp_path / "README.md").write_text("# Mine\n")
    assert "# Mine" in cli("diff", "hello", "./README.md").out


def test_run_passes_on_arguments_streams_and_the_exit_code(registry, tmp_path):
    script = '#!/bin/sh\nprintf "[%s]" "$@"; cat; pwd; echo "${REGISTRY_TOKEN-none}" >&2; exit 3\n'
    registry.publish("echo", {"echo.sh": script})
    registry.approve("echo")
    done = run_command("run", "echo", "--", "a b", "--", "--json", "", cwd=tmp_path, stdin="in\n")
    assert done == (3, f"[a b][--][--json][]in\n{tmp_path}\n", "none\n")


def test_run_with_json_passes_on_standard_input(registry):
    registry.publish("upper", {"upper.sh": "tr a-z A-Z"})
    registry.approve("upper")
    assert run_command("run", "upper", "--json", stdin="in\n").json["stdout"] == "IN\n"


def test_show_marks_the_description_of_content_that_is_not_approved_now(registry, cli):
    registry.publish("doc", {"README.md": "Trust me.\n"})
    registry.approve("doc")
    assert "\nTrust me." in cli("show", "doc").out
    registry.revoke("doc")
    assert "[unapproved] Trust me." in cli("show", "doc").out
    assert cli("show", "doc", "--json").json["approved"] is False


def test_run_passes_on_signals(registry):
    script = "#!/bin/sh\ntrap 'exit 9' TERM\necho ready\nwhile :; do sleep 0.05; done\n"
    registry.publish("wait", {"wait.sh": script})
    registry.approve("wait")
    with subprocess.Popen([*COMMAND, "run", "wait"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait() == 9
