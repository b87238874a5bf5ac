"""The Python client, against a real server."""

import pickle
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from registry import (
    Client,
    ConflictError,
    ForbiddenError,
    InputError,
    RefusedError,
    UnauthorizedError,
    UnreachableError,
)
from registry.testing.registry import LocalRegistry
from tests.support.databases import free_port
from tests.support.registries import EDITED, HELLO

ECHO = {
    "echo.sh": '#!/bin/sh\ncat; echo "$1|$WORD|$REGISTRY_TOKEN|$REGISTRY_HOME" >&2; exit 3\n',
    "cat.sh": "#!/bin/sh\ncat\n",
    "sleep.sh": "#!/bin/sh\nsleep 600\n",
}


@pytest.fixture(scope="module")
def shared():
    with LocalRegistry() as running:
        running.publish("hello", HELLO)
        running.publish("echo", ECHO)
        running.approve("hello", "echo")
        yield running


@pytest.fixture
def client(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shared.client()


def refusal(client, ref, folder):
    with pytest.raises(RefusedError) as caught:
        client.run(ref, cwd=folder)
    assert not (folder / "ran.txt").exists()
    verdict = client.check(ref)
    assert not verdict
    assert verdict.reason == caught.value.verdict.reason == caught.value.code
    return caught.value


def test_only_the_approved_bytes_run(shared, client, tmp_path):
    published = client.publish(HELLO, name="Story")
    assert (published.name, published.changed) == ("story", True)
    assert refusal(client, "story", tmp_path).verdict.review_url.startswith(shared.url)
    expires = int(time.time()) + 3600
    shared.approve("story", expires=expires)
    client.publish(EDITED, name="story", expect=published.digest)
    assert refusal(client, "story", tmp_path).code == "content_changed"

    result = client.run("story@approved", ["world"])
    assert (bool(result), result.stdout, result.text) == (True, b"hello world\n", "hello world\n")
    assert result.verdict.digest == published.digest
    (approval,) = result.verdict.approvals
    assert approval.by == "Ada"
    assert approval.expires == result.verdict.valid_until == datetime.fromtimestamp(expires, UTC)

    (tmp_path / "ran.txt").unlink()
    shared.revoke("story")
    error = refusal(client, "story@approved", tmp_path)
    assert error.code == "revoked"
    assert pickle.loads(pickle.dumps(error)).verdict == error.verdict


def test_what_keeps_it_from_verifying_is_a_refusal(shared, tmp_path):
    settings = {"url": shared.url, "token": shared.token, "pin": shared.pin}
    for reason, change in {
        "no_pin": {"pin": None},
        "wrong_registry": {"pin": "sha256:" + "0" * 64},
        "unauthorized": {"token": "wrong"},
        "unreachable": {"url": f"http://localhost:{free_port()}"},
    }.items():
        with Client(**settings | change) as client:
            assert refusal(client, "hello", tmp_path).code == reason


def test_a_changed_cache_is_refused(shared, tmp_path):
    with Client(shared.url, token=shared.token, pin=shared.pin, home=tmp_path / "home") as client:
        assert client.check("hello")
        for file in (tmp_path / "home/cache/content").iterdir():
            file.write_bytes(file.read_bytes().replace(b"echo", b"eval"))
        with pytest.raises(RefusedError) as caught:
            client.run("hello", cwd=tmp_path)
    assert caught.value.code == "corrupt"
    assert not (tmp_path / "ran.txt").exists()


def test_a_step_gets_its_input_and_its_failure_is_a_result(shared, client, tmp_path, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", shared.token)
    result = client.run("echo", [tmp_path], entry="echo.sh", stdin="é", env={"WORD": "w"})
    assert (bool(result), result.exit_code, result.text) == (False, 3, "é")
    assert result.stderr.decode() == f"{tmp_path}|w||{shared.home}\n"
    cut = client.run("echo", entry="echo.sh", stdin=b"\xff" * 100, output_limit=10)
    assert (cut.stdout, cut.truncated) == (b"\xff" * 10, True)
    slow = client.run("echo", entry="sleep.sh", timeout=0.1)
    assert (slow.timed_out, slow.exit_code) == (True, 124)


def test_a_result_with_a_part_missing_is_not_ok_unless_the_caller_asked_for_less(client):
    cut = client.run("echo", entry="cat.sh", stdin=bytes(2**24 + 1))
    assert (cut.exit_code, cut.truncated, cut.ok) == (0, True, False)
    head = client.run("echo", entry="cat.sh", stdin="abc", output_limit=1)
    assert head.ok
    assert not replace(head, stdout=b"").ok  # A retry, for which the service kept no output.
    assert not replace(head, uncollected={"out": "There is no such file."}).ok
    assert not replace(head, limit="output_mb").ok


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"args": "world"}, "bad_input"),
        ({"args": [1]}, "bad_input"),
        ({"args": ["a\0"]}, "bad_input"),
        ({"env": {"N": 1}}, "bad_input"),
        ({"env": {"A=B": "1"}}, "bad_input"),
        ({"args": ["x" * 2**22]}, "bad_input"),
        ({"lock": True}, "bad_input"),
        ({"stdin": "\ud800"}, "bad_input"),
        ({"timeout": 0}, "bad_input"),
        ({"timeout": float("nan")}, "bad_input"),
        ({"cwd": "absent"}, "no_such_path"),
        ({"entry": "other.sh"}, "bad_entry"),
    ],
)
def test_a_slip_is_named_before_anything_runs(client, tmp_path, options, code):
    with pytest.raises(InputError) as caught:
        client.run("hello", **options)
    assert caught.value.code == code
    assert not (tmp_path / "ran.txt").exists()


def test_an_empty_source_is_not_the_current_folder(client, tmp_path):
    (tmp_path / "private.sh").write_text("echo\n")
    with pytest.raises(InputError, match="must be a path"):
        client.publish("", name="slip")
    assert client.check("slip").reason == "unknown"


def test_show_says_whether_the_text_is_approved(shared, client):
    shared.publish("shown", HELLO)
    shared.approve("shown")
    shared.publish("shown", EDITED)
    newest, approved = client.show("shown"), client.show("shown@approved")
    assert (newest.approved, newest.files["README.md"]) == (False, b"# Hello!\n")
    assert (approved.approved, approved.files["README.md"]) == (True, b"# Hello\n")
    assert (approved.entries, approved.docs_path) == (("hello.sh",), "README.md")
    shared.revoke("shown")
    assert not client.show(f"shown@{approved.digest}").approved
    with pytest.raises(RefusedError) as caught:
        client.show("absent")
    assert caught.value.code == "unknown"


def test_search_can_keep_to_what_may_run(shared, client):
    for name in ("one", "two", "three"):
        shared.publish(f"zoo/{name}", {"README.md": f"Counts zebras, take {name}.\n"})
    shared.approve("zoo/two")
    assert len(client.search("zebras")) == 3
    assert len(client.search("zebras", limit=2)) == 2
    (match,) = client.search("zebras", runnable=True)
    assert (match.name, match.status, match.approved) == ("zoo/two", "ok", True)
    assert match.description == "Counts zebras, take two."


def test_a_folder_is_published_as_the_command_line_does(shared, client, cli, tmp_path):
    (tmp_path / "My Tool/.git").mkdir(parents=True)
    (tmp_path / "My Tool/SKILL.md").write_text("No front matter.\n")
    published = client.publish("My Tool")
    assert (published.name, len(published.left_out), len(published.warnings)) == ("my-tool", 1, 1)
    again = cli("publish", "My Tool", "--json", env=shared.env).json
    assert (again["digest"], again["changed"]) == (published.digest, False)


def test_other_failures_come_from_the_one_tree(shared, client):
    reader = shared.client(token=shared.create_token("read"))
    closed = shared.client()
    closed.close()
    with Client(f"http://localhost:{free_port()}") as nowhere:
        for kind, code, call in [
            (InputError, "bad_name", lambda: client.publish(HELLO)),
            (InputError, "no_such_path", lambda: client.publish("absent")),
            (InputError, "client_closed", lambda: closed.check("hello")),
            (ForbiddenError, "missing_scope", lambda: reader.publish(EDITED, name="hello")),
            (UnauthorizedError, "unauthorized", lambda: shared.client(token="wrong").search()),
            (UnreachableError, "unreachable", nowhere.search),
            (
                ConflictError,
                "unexpected_newest",
                lambda: client.publish(EDITED, name="hello", expect="none"),
            ),
        ]:
            with pytest.raises(kind) as caught:
                call()
            assert caught.value.code == code
    assert client.check("hello")


def test_a_lock_file_chooses_the_digest_also_offline(cli, tmp_path):
    with LocalRegistry() as registry:
        env = registry.env
        first = registry.publish("locked", HELLO)
        registry.approve("locked")
        assert cli("lock", "locked", env=env).code == 0
        registry.publish("locked", EDITED)
        with Client(registry.url, token=registry.token) as client:
            assert client.check("other", lock="registry.lock").reason == "not_locked"
            assert client.check("locked", lock="registry.lock").digest == first
    with Client(env["REGISTRY_URL"], pin=env["REGISTRY_PIN"]) as client:
        assert client.check("locked", lock="registry.lock").reason == "unreachable"
        assert client.check("locked", lock="registry.lock", offline=True)
        assert client.run("locked", lock="registry.lock", offline=True).verdict.digest == first


def test_a_wait_that_runs_out_is_the_last_refusal(shared, client, tmp_path):
    shared.publish("awaited", HELLO)
    with pytest.raises(RefusedError) as caught:
        client.run("awaited", wait=0.1)
    assert caught.value.code == "not_approved"
    assert not (tmp_path / "ran.txt").exists()
