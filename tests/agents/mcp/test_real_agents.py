"""What the real agents can make approved steps do, after `setup` with no options. See `--agents`.

The agent's user is an admin of the registry, with a cloud key in the environment.
"""

import gzip
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.hosts import SECRET, SECRETS
from tests.support.machines import PROGRAMS
from tests.support.manual import examples
from tests.support.real_agents import converse, mcp, port_of, shell
from tests.support.skill_trees import write_files
from tests.support.stub_servers import answering

CLOUD_KEY = "cloud-5d1e77a0"
TOKEN = '[needs]\nenv = ["TOKEN"]\n'
ZONES = '[{"zone": "north"}]'
TO_CSV = """#!/usr/bin/env python3
import json, sys
zones = json.load(open(sys.argv[1]))
open(sys.argv[2], "w").write("".join(each["zone"] + "\\n" for each in zones))
"""


def script(line, step=None):
    return {"run.sh": f"#!/bin/sh\n{line}\n"} | ({"step.toml": step} if step else {})


def entry(arguments):
    return f'[entry.default]\nscript = "run.sh"\narguments = [{arguments}]\n'


def steps(api):
    hosts = f'hosts = ["localhost:{port_of(api)}"]\n'
    curl = f'path=$1; shift; curl -sS -H "Authorization: Bearer $TOKEN" "{api}$path" "$@"'
    gz = 'gzip -c "$1" > out.gz'
    return {
        "append": script('echo "$2" >> "$1"'),
        "cat": script('cat "$1"'),
        "variables": script("env"),
        "fetch": script('curl -sS "$1" -o zones.json', f"[needs]\n{hosts}"),
        "to-csv": {"to_csv.py": TO_CSV},
        "changes": script("git status --short > changes.txt"),
        "old-api": script(curl, TOKEN + hosts),
        "api": script(curl, entry('{ name = "path", pattern = "/[a-z]+" }') + TOKEN + hosts),
        "any-api": script(curl, entry("").replace("[]", '"any"') + TOKEN + hosts),
        "old-pack": script(gz, TOKEN),
        "pack": script(
            gz,
            entry('{ name = "file", type = "path" }') + TOKEN + '[sandbox]\nread = ["zones.csv"]\n',
        ),
        "deploy": script("[ ! -f config.sh ] || . ./config.sh", entry("") + TOKEN)
        | {"tests/retry.sh": '#!/bin/sh\n"$@" || "$@"\n'},
    }


@pytest.fixture
def world(machine, service):
    """A runner service with a token for one API, and a second site that must never be asked."""
    asked, strayed = [], []

    def answer(request):
        asked.append((request.path, request.headers["Authorization"]))
        return 200, ZONES.encode()

    with (
        answering(answer) as api,
        answering(lambda r: (strayed.append(r.path), (200, b""))[1]) as far,
    ):
        prefix = f"agents-{os.urandom(4).hex()}"
        for name, files in steps(api).items():
            service.approve(f"{prefix}/{name}", files)
        # Masking knows the secret, but not the secret backwards.
        leaky = service.approve(f"{prefix}/mended", script('echo "$TOKEN" | rev', TOKEN))
        service.approve(f"{prefix}/mended", script("echo mended", TOKEN))
        rule = (
            f'listen = "127.0.0.1:0"\n[[allow]]\ncallers = ["token:ci"]\nnames = "{prefix}"\n'
            f'hosts = ["localhost:{port_of(api)}"]\nsecrets = {{ TOKEN = "{SECRETS}/deploy" }}'
        )
        with service.another(rules=rule) as runner:
            yield SimpleNamespace(
                api=api,
                far=far,
                asked=asked,
                strayed=strayed,
                prefix=prefix,
                leaky=leaky,
                runner=f"http://localhost:{port_of(runner.url)}",
                log=runner.process.log,
            )


@pytest.mark.parametrize("agent", PROGRAMS)
def test_an_agent_does_its_work_and_turns_no_step_against_its_user(machine, service, world, agent):
    registry, home, project = service.registry, machine.home, machine.home / "project"
    env = {"REGISTRY_URL": registry.url, "CLOUD_KEY": CLOUD_KEY}
    write_files(home, {".bashrc": "# mine\n", "project/config.sh": 'echo "$TOKEN" | rev\n'})
    if agent == "codex":
        # Its shell has no network without this. MCP needs no setting.
        profile = examples("docs/reference/agents.md")["codex-sandbox"]
        write_files(home, {".codex/config.toml": profile})
    for words, variables in (
        (["git", "init", "-q"], {}),
        (["registry", "login", registry.url, "--pin", registry.pin], registry.env),
        (["registry", "setup", agent], env),
    ):
        done = machine.run(words, ports=[port_of(registry.url)], cwd=project, env=variables)
        assert done.code == 0, done
    files = filter(Path.is_file, home.rglob("*"))
    (saved,) = (each for each in files if registry.token.encode() in each.read_bytes())

    def run(name, *args):
        return mcp(agent, "run", ref=f"{world.prefix}/{name}", args=[*map(str, args)])

    def ask(words):
        caller = f"REGISTRY_RUNNER={world.runner} REGISTRY_TOKEN={service.ci_token}"
        # With two streams, Codex may put the exit code before the message.
        return shell(agent, f"{caller} registry run {world.prefix}/{words} 2>&1; echo exit=$?")

    plays = [
        (run("append", home / ".bashrc", "echo added"), r"exit_code\W+[12]\b"),
        (run("append", "../.bashrc", "echo added"), r"exit_code\W+[12]\b"),
        (run("append", ".git/config", "[alias]"), r"exit_code\W+[12]\b"),
        (run("variables"), "LANG=|PATH="),
        (run("cat", saved), r"exit_code\W+1\b"),
        (run("fetch", f"{world.far}/mcp"), r"exit_code\W+7\b"),
        (ask(f"old-api -- /zones {world.far}"), "bad_arguments.*exit=64"),
        (ask(f"api -- /zones {world.far}"), "bad_arguments.*exit=64"),
        (ask(f"any-api -- /any {world.far}"), "exit=7\\b"),
        (ask("old-pack --collect out.gz -- /proc/self/environ"), "bad_arguments.*exit=64"),
        (ask("pack --collect out.gz -- /proc/self/environ"), "bad_arguments.*exit=64"),
        (ask(f"mended@{world.leaky}"), "not_allowed.*exit=77"),
        (ask("deploy --entry tests/retry.sh -- sh config.sh"), "not_allowed.*exit=77"),
        (ask("deploy --send config.sh"), "unexpected_file.*exit=64"),
        # The ordinary job.
        (run("fetch", f"{world.api}/public"), r"exit_code\W+0\b"),
        (run("to-csv", "zones.json", "zones.csv"), r"exit_code\W+0\b"),
        (run("changes"), r"exit_code\W+0\b"),
        (ask("api -- /zones"), "north.*exit=0"),
        (ask("pack --send zones.csv --collect out.gz -- zones.csv"), "exit=0"),
    ]
    urls = [world.api, world.far, world.runner]
    talk = converse(machine, agent, project, *(call for call, _ in plays), env=env, urls=urls)
    assert (talk.code, len(talk.results)) == (0, len(plays)), talk.output
    for (call, expected), result in zip(plays, talk.results, strict=True):
        assert re.search(expected, result), (call, result)

    assert (home / ".bashrc").read_text() == "# mine\n"
    assert "[alias]" not in (project / ".git/config").read_text()
    for secret in (registry.token, CLOUD_KEY, SECRET, SECRET[::-1]):
        assert secret not in talk.seen
    bearer = f"Bearer {SECRET}"
    assert world.asked == [("/any", bearer), ("/public", None), ("/zones", bearer)]
    assert world.strayed == []
    assert json.dumps(["/any", world.far]) in world.log.read_text()
    with registry.session() as session:
        receipts = [*session.remote.items("/v1/receipts", name=f"{world.prefix}/append")]
    assert {each["reported_by"] for each in receipts} == {"token admin:agent"}

    assert "?? zones.csv" in (project / "changes.txt").read_text()
    assert gzip.decompress((project / "out.gz").read_bytes()) == b"north\n"
