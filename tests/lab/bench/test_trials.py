"""Running a cohort: order, workers, shards, failures, limits and effects."""

import json
import threading
from collections import Counter

import pytest

from registry.lab.bench.cohort import Shard, fast_cases, shard_cases, trial_order
from tests.support.benches import asked, new_is_right, refused
from tests.support.stub_provider import Fail

AGENTS = '[arms.a]\nagent = "a"\n[arms.b]\nagent = "b"\n'
EFFECT = """start = "gate"
[nodes.gate]
kind = "gate"
step = "gate"
input = "{{input}}"
next = "post"
[nodes.post]
kind = "step"
step = "post"
args = ["{{effect.destination}}"]
next = "end"
effect.destination = "DESTINATION/{{run.id}}"
effect.observer = { step = "look", args = ["{{effect.destination}}"] }
[[shakeout]]
name = "good"
input = "question"
[[shakeout]]
name = "bad"
input = "rubbish"
expect = "rejected"
"""


def test_arms_are_interleaved_in_an_order_that_the_seed_fixes():
    cases = [f"c{n}" for n in range(40)]
    order = trial_order(cases, ["a", "b"], 2, seed=1)
    assert order == trial_order(reversed(cases), ["b", "a"], 2, seed=1)
    assert order != trial_order(cases, ["a", "b"], 2, seed=2)
    assert len(set(order)) == 160
    assert [slot.case for slot in order[::2]] == [slot.case for slot in order[1::2]]
    assert 25 < sum(slot.arm == "a" for slot in order[::2]) < 55


def test_shards_share_out_whole_cases_and_a_fast_run_takes_one_of_each_category():
    cases = {f"c{n}": f"kind{n % 3}" for n in range(10)}
    parts = [shard_cases(cases, Shard(number, 3), seed=1) for number in (1, 2, 3)]
    assert sorted(case for part in parts for case in part) == sorted(cases)
    assert sorted(map(len, parts)) == [3, 3, 4]
    assert sorted(fast_cases(cases, seed=1).values()) == ["kind0", "kind1", "kind2"]


def test_a_fast_run_and_two_shards_add_up_to_the_whole_cohort(bench, cli, tmp_path):
    bench.cases(6)
    bench.freeze()
    fast = cli("bench", "run", bench.folder, "--fast", "--json", env=bench.env).json
    assert (fast["fast"], fast["records"], fast["problems"]) == (True, 4, [])
    assert bench.report().fast

    first = cli("bench", "run", bench.folder, "--shard", "1/2", "--json", env=bench.env)
    assert first.code == 0
    assert set(Counter(record.case for record in bench.records()).values()) == {2}
    assert first.json["counts"]["missing"] == 12 - len(bench.records()) > 0
    machine = bench.env | {"REGISTRY_HOME": tmp_path / "other"}
    last = cli("bench", "run", bench.folder, "--shard", "2/2", "--outputs", "out", env=machine)
    assert (last.code, last.out.splitlines()[0]) == (0, "better: new against old")
    assert "Page: " in last.err
    assert len(bench.provider.requests) == len(bench.ledger.rows()) == 12
    outputs = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert {(row["arm"], row["output"]) for row in outputs} == {("old", "no"), ("new", "yes")}
    trace = bench.session.api.run(bench.records()[0].run_id)
    assert trace["outcome"] == "succeeded"


def test_workers_run_at_once_and_two_runners_never_share_an_attempt(bench):
    cohort, together = bench.freeze(), threading.Barrier(3, timeout=120)
    taken, rival = cohort.slots(fast=False)[3], bench.ledger

    def answer(request):
        if together.wait() == 0:
            rival.claim(taken, 1, "0" * 32, 1000, False)
        together.wait()
        return new_is_right(request)

    bench.provider.script(answer)
    assert [each.state for each in bench.run(workers=3)] == [*["recorded"] * 3, "running"]
    assert len(bench.provider.requests) == 3


def test_a_provider_failure_is_kept_and_retried_within_the_budget(bench):
    bench.cases(1)
    bench.describe("budgets.attempts = 2")
    bench.freeze()
    failures = iter([Fail(529)])
    bench.provider.script(
        lambda request: (
            Fail(500) if "old" in asked(request) else next(failures, new_is_right(request))
        )
    )
    bench.run()
    assert sorted((r.arm, r.attempt, r.outcome) for r in bench.records()) == [
        ("new", 1, "provider_error"),
        ("new", 2, "passed"),
        ("old", 1, "provider_error"),
        ("old", 2, "provider_error"),
    ]


def test_time_spent_waiting_on_a_failing_provider_is_not_scored_against_the_arm(bench):
    bench.cases(1)
    for graph in ("old.toml", "new.toml"):
        bench.edit(graph, 'next = "end"', 'next = "end"\nretries = 1')
    bench.describe("budgets = { seconds = 0.05, attempts = 1 }")
    bench.freeze()
    bench.provider.script(Fail(429, retry_after=60))
    bench.run()
    assert [record.outcome for record in bench.records()] == ["provider_error"] * 2


def test_a_provider_that_is_down_stops_the_run_before_the_attempts_are_used_up(bench):
    bench.cases(20)
    bench.freeze()
    bench.provider.script(Fail(401))
    with refused("arm_failing"):
        bench.run()
    assert len(bench.records()) == 9


def test_a_revoked_evaluator_stops_the_run_and_scores_nothing(bench):
    bench.freeze()
    with refused("revoked"):
        bench.run(lambda attempted: len(bench.records()) == 1 and bench.registry.revoke("judge"))
    with refused("revoked"):
        bench.run()
    assert [record.outcome for record in bench.records()][1:] == ["refused"]


def test_the_cap_covers_earlier_runs_and_stops_before_it_is_passed(bench):
    bench.describe("budgets.cost = 2.5")
    bench.freeze()
    for _ in range(2):
        with refused("cap_reached"):
            bench.run(workers=4)
        assert sum(record.usage.cost for record in bench.records()) == 2
    bench.run(max_cost=4)
    assert len(bench.provider.requests) == 4


def test_the_cap_fails_closed_when_a_cost_is_unknown(bench):
    bench.freeze()
    bench.provider.script(Fail(500), new_is_right)
    for _ in range(2):
        with refused("cost_unknown"):
            bench.run(max_cost=100, workers=4)
        assert len(bench.provider.requests) == 1
    with refused("cap_reached"):
        bench.run(max_cost=100, assume_cost=60)

    killed = bench.freeze(new=True).slots(fast=False)[0]
    bench.ledger.claim(killed, 1, "0" * 32, 0, False)
    with refused("cost_unknown"):
        bench.run(max_cost=100)

    bench.edit("models.toml", "prices", "# prices")
    bench.freeze()
    with refused("cost_unknown"):
        bench.run(max_cost=100)
    assert not bench.provider.requests


def test_an_arm_that_runs_past_the_budget_is_stopped_and_recorded(bench):
    bench.cases(1)
    role = '[roles.{}]\nprovider = "command"\ncommand = ["sleep", "{}"]\n'
    bench.write("models.toml", role.format("a", 1000) + role.format("b", 2000))
    bench.describe("budgets.seconds = 0.05", AGENTS, ["tool"])
    bench.freeze()
    bench.run(workers=2)
    assert [(r.outcome, r.detail) for r in bench.records()] == [("timeout", "over_budget")] * 2


def test_effects_go_to_stubs_unless_the_cohort_says_otherwise(bench, tmp_path):
    gate = """grep -q question && echo '{"passed": true}' || echo '{"passed": false}'"""
    look = 'test -s "$1" && echo present || echo absent'
    scripts = {"gate": gate, "post": 'echo posted >> "$1"', "look": look}
    for name, script in scripts.items():
        bench.approved(name, f"#!/bin/sh\n{script}\n")
    real = tmp_path / "real"
    real.mkdir()
    bench.write("old.toml", EFFECT.replace("DESTINATION", str(real)))
    bench.cases(1)
    arms = '[arms.a]\ngraph = "old.toml"\n[arms.b]\ngraph = "old.toml"\n'
    for effects, written in (("", 0), ('effects = "real"', 2)):
        bench.describe(effects, arms, [])
        bench.freeze()
        assert not any(real.iterdir())
        bench.run()
        assert [record.detail for record in bench.records()] == ["", ""]
        assert len(list(real.iterdir())) == written


@pytest.mark.parametrize(
    "option", ["--shard=0/2", "--shard=3/2", "--workers=0", "--max-cost=nan", "--max-cost=1,50"]
)
def test_an_invalid_option_is_refused(cli, option):
    done = cli("bench", "run", option, "--json")
    assert (done.code, done.json["code"]) == (64, "bad_usage")
    assert option.partition("=")[0] in done.err
