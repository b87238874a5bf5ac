"""Ordinary slips at the command line get a message that names the cause, and change nothing."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.commands import COMMAND
from tests.support.registries import HELLO


@pytest.mark.parametrize(
    "words",
    [["publish", ""], ["sync", "", "--scripts"], ["install", "a", "--to", ""]],
    ids=lambda words: words[0],
)
def test_an_empty_path_is_not_the_current_folder(cli, sqlite_registry, tmp_path, words):
    (tmp_path / "private.sh").write_text("echo\n")
    done = cli(*words, env=sqlite_registry.env)
    assert (done.code, "the path is empty" in done.err) == (64, True)
    assert cli("search", "--json", env=sqlite_registry.env).json["items"] == []


def test_an_empty_expiry_does_not_approve_for_ever(cli, sqlite_registry):
    digest = sqlite_registry.publish("hello", HELLO)
    done = cli("approve", f"hello@{digest}", "--expires", "", "--json", env=sqlite_registry.env)
    assert (done.code, done.json["code"]) == (64, "bad_time")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "./hello"], "is a path"),
        (["check", "hello/"], "is a path"),
        (["verify", "./hello", "hello"], "is a path"),
        (["--json", "check", "hello"], "Options go after the command"),
        (["policy", "set", "/", "--max-life", ""], "--max-life is empty"),
        (["help"], "registry --help"),
        (["list"], "registry search"),
    ],
    ids=str,
)
def test_the_message_names_the_slip(cli, words, cause):
    done = cli(*words)
    assert (done.code, cause in done.err) == (64, True)


def test_a_folder_as_the_shell_completes_it_is_a_folder(cli, tmp_path):
    (tmp_path / "hello").mkdir()
    (tmp_path / "hello/a.sh").write_text("echo\n")
    assert cli("health", "hello/", "--json").json["health"] == "undeclared"


def test_a_removed_working_folder_is_named(cli, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert "current folder no longer exists" in cli("check", "--locked").err


def test_a_locale_that_would_change_a_name_is_refused(cli, sqlite_registry, tmp_path, monkeypatch):
    sqlite_registry.publish("cafe", {"café.sh": "touch ran\n"})
    sqlite_registry.approve("cafe")
    assert cli("install", "cafe", "--to", "old", env=sqlite_registry.env).code == 0
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "iso8859-1")
    reading = ["digest old", "digest old/café.sh", "verify cafe old"]
    for line in [*reading, "run cafe", "install cafe --to new"]:
        done = cli(*line.split(), env=sqlite_registry.env)
        assert (done.code, "bad_locale" in done.err) == (64, True), line
    assert [path.name for path in tmp_path.iterdir() if path.name in ("ran", "new")] == []


def test_a_crlf_shebang_is_remedied_by_publishing(cli, sqlite_registry):
    sqlite_registry.publish("dos", {"go.sh": "#!/bin/sh\r\necho\r\n"})
    sqlite_registry.approve("dos")
    verdict = cli("run", "dos", "--json", env=sqlite_registry.env).json
    assert "CRLF" in verdict["detail"]
    assert "publish a corrected" in verdict["next"]


def test_a_library_is_named_from_the_root(cli, tmp_path):
    (tmp_path / "tools/lib").mkdir(parents=True)
    done = cli("sync", "tools", "--scripts", "--library", "tools/lib")
    assert (done.code, "path from the root" in done.err) == (64, True)


def redirected(redirection, *words, stdout=subprocess.PIPE):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *words]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)


def test_closed_streams_are_empty_and_the_json_stays_whole():
    done = redirected("<&- 2>&-", "graph", "run", "g", "--input", "-", "--json")
    assert (done.returncode, json.loads(done.stdout)["code"]) == (64, "bad_input")


def test_an_error_into_a_closed_pipe_gives_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    done = redirected("", "digest", "nothing", "--json", stdout=writing)
    os.close(writing)
    assert (done.returncode, "Traceback" in done.stderr) == (141, False)
