"""A step that fails in its sandbox is told what it lacked, and the lines that it is given work."""

import os
import tomllib
from types import SimpleNamespace

import pytest

from registry.testing.registry import LocalRegistry
from tests.support.agents import connected_agent
from tests.support.programs import require
from tests.support.stub_servers import answering

require("bwrap")


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    for folder in ("project/.git", "project/out", "bin", "tool", "registry/settings"):
        (home / folder).mkdir(parents=True)
    for file in ("project/.env", "notes.txt", "registry/settings/token"):
        (home / file).write_text("A=1\n")
    (home / "tool/greet").write_text("#!/bin/sh\necho hello\n")
    (home / "tool/greet").chmod(0o755)
    (home / "bin/greet").symlink_to(home / "tool/greet")
    env = {"HOME": str(home), "REGISTRY_HOME": str(home / "registry"), "REGION": "north"}
    env["PATH"] = f"{home}/bin:{os.environ['PATH']}"
    with (
        LocalRegistry() as registry,
        connected_agent(home / "project", registry.env | env) as agent,
    ):

        def approved(script, step=""):
            name = f"step-{os.urandom(4).hex()}"
            registry.publish(name, {"run.sh": f"#!/bin/sh\nset -eu\n{script}\n", "step.toml": step})
            registry.approve(name)
            return name

        def run(script, step="", args=()):
            return agent("run", ref=approved(script, step), args=list(args)).json

        yield SimpleNamespace(run=run, approved=approved, home=home, registry=registry)


def lines_in(lacked):
    return lacked[lacked.index("\n[") :] if "\n[" in lacked else ""


@pytest.mark.parametrize(
    ("script", "step", "expected"),
    [
        ('echo "$REGION"', "", {"needs": {"env": ["REGION"]}}),
        ("greet", "", {"needs": {"commands": ["greet"]}}),
        ("echo a > out/a", "[sandbox]", {"sandbox": {"write": ["out"]}}),
        ("mkdir new", '[sandbox]\nwrite = ["out"]', {"sandbox": {"write": ["out", "."]}}),
        ('. ./.env; echo "$A"', "", {"sandbox": {"read": [".env"], "write": ["."]}}),
        (
            "cat ~/notes.txt",
            "",
            {"needs": {"env": ["HOME"]}, "sandbox": {"read": ["$HOME/notes.txt"], "write": ["."]}},
        ),
    ],
)
def test_the_lines_that_are_given_make_it_work(here, script, step, expected):
    lines = lines_in(here.run(script, step)["lacked"])
    assert tomllib.loads(lines) == expected
    assert here.run(script, lines)["exit_code"] == 0


def test_a_refused_port_is_named_with_a_line_that_works(here):
    with answering(lambda _: (200, {})) as url:
        script = f"{require('curl')} -s {url}"
        assert here.run(script, lines_in(here.run(script)["lacked"]))["exit_code"] == 0


def test_a_name_that_was_looked_up_gets_the_port_of_its_address(here):
    lacked = here.run(f"{require('curl')} -s http://api.invalid/a")["lacked"]
    assert tomllib.loads(lines_in(lacked)) == {"needs": {"hosts": ["api.invalid:80"]}}


@pytest.mark.parametrize("script", ["touch .git/config", "cat ~/registry/settings/token"])
def test_what_cannot_be_granted_gets_no_line(here, script):
    assert lines_in(here.run(script)["lacked"]) == ""


@pytest.mark.parametrize(
    "script", ["cat ~/notes.txt || true", "cat absent", "cat ~/absent", "absent", "exit 3"]
)
def test_nothing_is_said_of_a_success_or_of_a_failure_that_would_happen_outside(here, script):
    assert "lacked" not in here.run(script)


def test_the_sdk_and_the_command_say_it_too(here, cli, tmp_path):
    name, notes = here.approved('cat "$1"', "[sandbox]"), str(here.home / "notes.txt")
    lacked = here.registry.client().run(name, [notes], cwd=tmp_path).lacked
    assert notes in lacked
    assert lacked in cli("run", name, "--", notes, env=here.registry.env).err
