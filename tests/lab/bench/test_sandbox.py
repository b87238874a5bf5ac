"""With `sandbox = true`, neither an agent nor the code that it wrote can read the answers."""

import sys

import pytest

from registry.lab.bench.starter import SUITE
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
    shop.agents(f"sandbox = {str(is_on).lower()}", idle="true", nosy=f"{FIX}; {look}; {planted}")
    attempt = shop.attempts()["nosy"]
    seen = [] if is_on else sorted(map(str, places))
    assert attempt.record.outcome == "passed"
    assert sorted(attempt.output.split()) == seen
    printed = attempt.checks[0]["output"].partition("looked")
    assert (sorted(printed[0].split()), printed[1]) == (seen + ["hunter2"] * (not is_on), "looked")
    assert any(
        ("network stays open" if is_on else "sandbox is off") in n for n in bench.report().notes
    )


def test_cases_that_lie_among_the_programs_are_covered(shop, monkeypatch):
    monkeypatch.setenv("PATH", f"{shop.bench.folder}/bin:/usr/bin:/bin")
    shop.bench.write("lib/shown.txt", "")
    shop.task()
    (shop.bench.folder / "tasks").rename(shop.bench.folder / "lib/tasks")
    shop.bench.edit("lib/tasks/SH-1.yaml", "../shop", "../../shop")
    shop.agents("sandbox = true", idle="true", nosy=f"find {shop.bench.folder} -type f")
    shop.bench.edit("bench.toml", '"tasks"', '"lib/tasks"')
    assert shop.attempts()["nosy"].output.split() == [f"{shop.bench.folder}/lib/shown.txt"]


def test_an_agent_cannot_put_a_link_in_its_workspaces_place(shop):
    swap = f"cd ..; mv workspace moved && ln -s {shop.bench.folder}/shop workspace; echo $?"
    shop.agents("sandbox = true", idle="true", nosy=swap)
    assert shop.attempts()["nosy"].output.split() == ["1"]
    assert not (shop.bench.folder / "shop/more").exists()


def test_a_step_runs_with_the_agents_rights_and_the_network_stays_open(shop, provider):
    bench = shop.bench
    bench.approved("reader", '#!/bin/sh\ncat "$1" || echo unread\n')
    connect = (
        f"import socket; socket.create_connection(('127.0.0.1', {provider.url.rpartition(':')[2]}))"
    )
    bench.write("connect.py", f"{connect}; print('connected')")
    script = f'registry run reader -- {bench.folder}/tasks/SH-1.yaml; {sys.executable} "$0"'
    shop.agents(coder=script)
    bench.edit("models.toml", '"]\n', '", "connect.py"]\n')
    arms = '[arms.alone]\nagent = "coder"\n[arms.reuse]\nagent = "coder"\nsteps = ["reader"]\n'
    shop.describe(arms, ["steps"], "sandbox = true")
    assert shop.attempts()["reuse"].output.split() == ["unread", "connected"]


def test_freezing_is_refused_where_no_sandbox_starts(shop, tmp_path):
    shop.agents("sandbox = true", one="true", two=":")
    (tmp_path / "sh").symlink_to("/bin/sh")
    with refused("needs_missing") as caught:
        shop.bench.freeze(env={"PATH": str(tmp_path)})
    assert "sandbox is true, but bubblewrap" in caught.value.message
    assert not (shop.bench.folder / "bench.lock").exists()
