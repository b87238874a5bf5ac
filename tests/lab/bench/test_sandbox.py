"""By default, an agent and the code that it wrote reach no answer and no unlisted host."""

import json
from contextlib import ExitStack
from socket import create_server

import pytest

from registry.lab.bench.starter import SUITE
from registry.lab.models.agents.agent_runs import model_hosts
from registry.lab.models.config import parse_model_map
from tests.support.benches import refused
from tests.support.programs import require
from tests.support.shops import FIX

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture
def bubblewrap():
    require("bwrap")


@pytest.mark.parametrize("is_on", [True, False])
def test_an_agent_and_its_tests_see_no_answer_token_or_other_trial(
    shop, monkeypatch, tmp_path, is_on
):
    bench, neighbour = shop.bench, tmp_path / "registry-trial-other"
    neighbour.mkdir()
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2")
    places = [
        *(
            bench.folder / each
            for each in ("tasks/SH-1.yaml", "tasks/_hidden", "shop", "bench.lock")
        ),
        *(bench.session.settings.home.cache / "workspaces", SUITE / "tasks", neighbour),
    ]
    look = f"ls -d {' '.join(map(str, places))} 2>/dev/null"
    planted = f"echo '{look}; printenv DEPLOY_TOKEN; echo looked' >> shop.sh"
    shop.agents("" if is_on else "sandbox = false", idle="true", nosy=f"{FIX}; {look}; {planted}")
    attempt = shop.attempts()["nosy"]
    seen = [] if is_on else sorted(map(str, places))
    assert attempt.record.outcome == "passed"
    assert sorted(attempt.output.split()) == seen
    printed = attempt.checks[0]["output"].partition("looked")
    assert (sorted(printed[0].split()), printed[1]) == (seen + ["hunter2"] * (not is_on), "looked")
    assert any(
        ("run in a sandbox" if is_on else "sandbox is off") in n for n in bench.report().notes
    )


def test_cases_that_lie_among_the_programs_are_covered(shop, monkeypatch):
    monkeypatch.setenv("PATH", f"{shop.bench.folder}/bin:/usr/bin:/bin")
    shop.bench.write("lib/shown.txt", "")
    shop.task()
    (shop.bench.folder / "tasks").rename(shop.bench.folder / "lib/tasks")
    shop.bench.edit("lib/tasks/SH-1.yaml", "../shop", "../../shop")
    shop.agents(idle="true", nosy=f"find {shop.bench.folder} -type f")
    shop.bench.edit("bench.toml", '"tasks"', '"lib/tasks"')
    assert shop.attempts()["nosy"].output.split() == [f"{shop.bench.folder}/lib/shown.txt"]


def test_an_agent_cannot_put_a_link_in_its_workspaces_place(shop):
    swap = f"cd ..; mv workspace moved && ln -s {shop.bench.folder}/shop workspace; echo $?"
    shop.agents(idle="true", nosy=swap)
    assert shop.attempts()["nosy"].output.split() == ["1"]
    assert not (shop.bench.folder / "shop/more").exists()


@pytest.fixture
def servers():
    """Three ports on loopback, and a command that prints the names of those that it reaches."""
    with ExitStack() as stack:
        hosts = {
            name: "{}:{}".format(
                *stack.enter_context(create_server(("127.0.0.1", 0))).getsockname()
            )
            for name in ("model", "task", "other")
        }
        tries = (f"(: </dev/tcp/{at.replace(':', '/')}) && echo {n}" for n, at in hosts.items())
        yield hosts, f"bash -c '{'; '.join(tries)}; true' 2>/dev/null"


@pytest.mark.parametrize("key", ["base_url", "hosts"])
def test_an_agent_reaches_its_model_and_the_tasks_hosts_and_the_task_only_its_own(
    shop, servers, tmp_path, key
):
    (hosts, reach), bench = servers, shop.bench
    shop.task(f"hosts: ['{hosts['task']}']\n", solution=f"{FIX}; {reach} > {tmp_path}/solution")
    bench.edit(
        "tasks/SH-1.yaml", "commit:", f"setup_commands: [{json.dumps(f'{reach} > seen')}], commit:"
    )
    bench.edit("tasks/SH-1.yaml", "test_commands: [", f"test_commands: [{json.dumps(reach)}, ")
    shop.agents(idle="true", nosy=f"cat seen; echo then; {reach}")
    model = f"http://{hosts['model']}/v1" if key == "base_url" else [hosts["model"]]
    bench.edit("models.toml", "[roles.nosy]", f"[roles.nosy]\n{key} = {json.dumps(model)}")
    if key == "base_url":
        bench.edit("bench.toml", '"tool"', '"tool", "provider"')
    attempt = shop.attempts()["nosy"]
    assert attempt.output.split() == ["task", "then", "model", "task"]
    assert attempt.checks[0]["output"] == (tmp_path / "solution").read_text() == "task\n"

    bench.edit("tasks/SH-1.yaml", hosts["task"], hosts["other"])
    with refused("cohort_drifted") as caught:
        bench.run()
    assert list(caught.value.details["moved"]) == ["task hosts"]


@pytest.mark.parametrize(
    ("provider", "base_url", "expected"),
    [
        ("claude-code", None, "api.anthropic.com:443"),
        ("codex", None, "api.openai.com:443"),
        ("gemini", None, "generativelanguage.googleapis.com:443"),
        ("codex", "https://Models.example/v1", "models.example:443"),
        ("pi", "http://models.example/v1", "models.example:80"),
        ("gemini", "http://[::1]:8080", "[::1]:8080"),
    ],
)
def test_a_models_host_comes_from_its_role(tmp_path, provider, base_url, expected):
    role = {"provider": provider, "model": "m", "hosts": ["more.example"]}
    role |= {"base_url": base_url} if base_url else {}
    models = parse_model_map({"roles": {"coder": role}}, "models.toml", tmp_path)
    assert parse_model_map(models.to_json(), "stored", tmp_path).roles == models.roles
    assert list(map(str, model_hosts(models.role("coder")))) == [expected, "more.example:443"]


def test_a_refused_host_is_in_the_record_and_the_report(shop):
    look_up = "getent ahosts {}.invalid; true".format
    planted = f"echo '{look_up('tests')}' >> shop.sh"
    shop.agents(
        idle="true", nosy=f"{look_up('agent')}; {planted}", lost=f"{look_up('model')}; false"
    )
    attempts = shop.attempts()
    assert {arm: (a.record.outcome, a.record.refused_hosts) for arm, a in attempts.items()} == {
        "idle": ("incorrect", ()),
        "nosy": ("incorrect", ("agent.invalid", "tests.invalid")),
        "lost": ("provider_error", ("model.invalid",)),
    }
    assert "model.invalid" in attempts["lost"].detail
    assert any("agent.invalid; tests.invalid" in note for note in shop.bench.report().notes)


def test_a_set_up_that_lacks_a_host_names_it(shop):
    shop.agents(one="true", two=":")
    setup = "setup_commands: [getent ahosts packages.invalid], commit:"
    shop.bench.edit("tasks/SH-1.yaml", "commit:", setup)
    with refused("setup_failed") as caught:
        shop.bench.freeze()
    assert "hosts: packages.invalid" in caught.value.message


def test_a_step_runs_with_the_agents_rights(shop, servers):
    (hosts, reach), bench = servers, shop.bench
    shop.task(f"hosts: ['{hosts['task']}']\n")
    bench.approved("reader", f'#!/bin/sh\ncat "$1" || echo unread\n{reach}\n')
    shop.agents(coder=f"registry run reader -- {bench.folder}/tasks/SH-1.yaml")
    arms = '[arms.alone]\nagent = "coder"\n[arms.reuse]\nagent = "coder"\nsteps = ["reader"]\n'
    shop.describe(arms, ["steps"])
    assert shop.attempts()["reuse"].output.split() == ["unread", "task"]


def test_freezing_is_refused_where_no_sandbox_starts(shop, tmp_path):
    shop.agents(one="true", two=":")
    (tmp_path / "sh").symlink_to("/bin/sh")
    with refused("needs_missing") as caught:
        shop.bench.freeze(env={"PATH": str(tmp_path)})
    assert caught.value.hint.endswith("sandbox = false")
    assert not (shop.bench.folder / "bench.lock").exists()
