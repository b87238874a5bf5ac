"""A change to any frozen item is named, and invalidates the cohort."""

import os
import platform
from contextlib import contextmanager

import pytest

from registry.lab.bench import snapshot
from registry.lab.bench.cohort import read_bench_lock
from registry.lab.bench.cohort_runs import CohortOptions, CohortRunner, fetch_export
from registry.lab.bench.results.records import CohortExport, Trial
from registry.lab.bench.results.report import build_report
from registry.lab.bench.snapshot import take_snapshot
from registry.lab.bench.trial import TrialRunner
from registry.lab.bench.workspace import RunContext
from tests.support.benches import JUDGE, PROMPT_ARMS, new_is_right, refused
from tests.support.stub_provider import Say

YES = "#!/bin/sh\necho yes\n"
SETTINGS = """baseline = "old"
repeats = 4
seed = 1
effects = "stand-ins"
workspaces = "warm"
measure = "correctness"
weights.correctness = 1
budgets.seconds = 100
"""
ARMS = f"""{PROMPT_ARMS}replies = "replies.jsonl"
[arms.plain]
step = "yes"
[arms.own]
function = "own.py:answer"
files = ["words.py"]
[arms.coder]
agent = "coder"
"""
CODER = '[roles.coder]\nprovider = "command"\ncommand = ["sh", "agent.sh"]\nhome = "home"\n'
VARIES = ["graph", "prompt", "provider", "model", "parameters", "home", "tool"]
EDITS = {
    "name": ("bench.toml", '"trial"', '"other"'),
    "baseline": ("bench.toml", 'baseline = "old"', 'baseline = "new"'),
    "varies": ("bench.toml", '"tool"', '"step"'),
    "repeats": ("bench.toml", "repeats = 4", "repeats = 5"),
    "seed": ("bench.toml", "seed = 1", "seed = 2"),
    "effects": ("bench.toml", '"stand-ins"', '"real"'),
    "workspaces": ("bench.toml", '"warm"', '"cold"'),
    "sandbox": ("bench.toml", "varies =", "sandbox = false\nvaries ="),
    "measure": ("bench.toml", '"correctness"', '"speed"'),
    "weights": ("bench.toml", "correctness = 1", "correctness = 2"),
    "budgets": ("bench.toml", "seconds = 100", "seconds = 200"),
    "task scope": ("cases.csv", "kind1", "kind2"),
    "trial order": ("cases.csv", "c1,", "c9,"),
    "inputs": ("cases.csv", "question 1", "question one"),
    "expected answers": ("cases.csv", "1,yes", "1,no"),
    "arm old: graph": ("old.toml", "old {{", "older {{"),
    "arm new: graph": ("new.toml", '"end"', '"end"\nretries = 1'),
    "arm new: recorded replies": ("replies.jsonl", "yes", "no"),
    "arm plain: graph": ("bench.toml", 'step = "yes"', 'step = "yes"\nargs = ["-v"]'),
    "arm own: function": ("words.py", "yes", "no"),
    "arm old: role writer provider": ("models.toml", '"openai"', '"anthropic"'),
    "arm old: role writer model": ("models.toml", '"small"', '"big"'),
    "arm old: role writer base url": ("models.toml", "/v1", "/v2"),
    "arm old: role writer prices": ("models.toml", "10000", "1"),
    "arm old: role writer parameters": ("models.toml", "temperature = 0", "temperature = 1"),
    "arm coder: role coder tool version": ("agent.sh", "yes", "no"),
    "arm coder: role coder home digest": ("home/hooks/start", "one", "two"),
    "arm coder: role coder home": ("models.toml", 'home = "home"', 'home = "vanilla"'),
    "arm coder: role coder command": ("models.toml", '"agent.sh"', '"agent.sh", "-v"'),
    "arm coder: role coder model": ("models.toml", "home =", 'model = "big"\nhome ='),
    "arm coder: role coder provider": ("models.toml", '"command"', '"claude-code"\nmodel = "m"'),
    "arm coder: graph": ("bench.toml", 'agent = "coder"', 'step = "yes"'),
}
STEPS = {"evaluator": ("judge", JUDGE), "arm plain: step yes": ("yes", YES)}
PATCHES = {
    "runner version": (snapshot, "_version", "9.9"),
    "Python version": (platform, "python_version", "4.0.0"),
    "hardware class": (os, "cpu_count", 999),
}


def write_every_kind_of_arm(bench):
    bench.approved("yes", YES)
    bench.describe(SETTINGS, ARMS, VARIES)
    bench.write("models.toml", f"{bench.role('writer')}parameters.temperature = 0\n{CODER}")
    lines = (f'{{"case": "c{n}", "replies": {{"ask": "yes"}}}}\n' for n in range(2))
    bench.write("replies.jsonl", "".join(lines))
    bench.write("own.py", "from words import WORD\ndef answer(_):\n    return WORD\n")
    bench.write("words.py", 'WORD = "yes"\n')
    bench.write("agent.sh", YES)
    bench.write("home/hooks/start", "one")
    bench.write("home/.claude/CLAUDE.md", "Be brief.")
    bench.write("package/runner/gate.py", "as frozen")


@contextmanager
def changed(bench, item):
    if item in PATCHES:
        owner, name, value = PATCHES[item]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, lambda: value)
            yield
    elif item in STEPS:
        name, script = STEPS[item]
        bench.registry.publish(name, {"run.sh": f"{script}# Edited.\n"})
        yield
        bench.registry.publish(name, {"run.sh": script})
    else:
        path, old, new = EDITS.get(item, ("package/runner/gate.py", "as frozen", "edited"))
        before = (bench.folder / path).read_text()
        bench.edit(path, old, new)
        yield
        bench.write(path, before)


def test_each_frozen_item_in_turn_invalidates_the_cohort_and_is_named(bench, monkeypatch):
    write_every_kind_of_arm(bench)
    monkeypatch.setattr(snapshot, "PACKAGE", bench.folder / "package")
    cohort, file = bench.freeze(), bench.folder / "bench.toml"
    items = [*EDITS, *STEPS, *PATCHES, "runner code"]
    assert set(items) == set(cohort.items) | {"arm coder: role coder model"}

    salt = read_bench_lock(file).salt
    context = RunContext(
        bench.session, take_snapshot(bench.session, file, salt, os.environ), os.environ
    )
    runner = TrialRunner(context, bench.ledger, salt, fast=False)
    control, *slots = cohort.slots(fast=False)
    plan = fetch_export(bench.session, cohort.digest).plan
    valid = {slot: Trial(cohort.digest, *slot, 1, "passed") for slot in (control, *slots)}

    def problems_with(slot):
        """Make this one attempt, in a cohort that is otherwise complete."""
        trials = valid | {slot: runner.attempt(slot, 1).record}
        return build_report(CohortExport(plan, tuple(trials.values()))).problems

    for item, slot in zip(items, slots[: len(items)], strict=True):
        with changed(bench, item):
            (problem,) = problems_with(slot)
        assert problem.startswith("Drift")
        assert item in problem
    assert not bench.provider.requests
    assert problems_with(control) == []
    assert {each.conclusion for each in bench.report().comparisons} == {"invalid"}


def test_code_in_any_folder_of_the_package_is_frozen_with_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "PACKAGE", tmp_path)
    module = tmp_path / "new_folder/module.py"
    module.parent.mkdir()
    module.write_text("one")
    first = snapshot.runner_items()["runner code"]
    module.write_text("two")
    edited = snapshot.runner_items()["runner code"]
    module.parent.rename(tmp_path / "renamed")
    assert len({first, edited, snapshot.runner_items()["runner code"]}) == 3


def test_a_run_refuses_to_start_after_a_change_and_records_nothing(bench):
    bench.freeze()
    with changed(bench, "arm old: graph"), refused("cohort_drifted") as caught:
        bench.run()
    assert caught.value.details["moved"] == ("arm old: graph",)
    assert bench.ledger.rows() == []
    assert {each.state for each in bench.run()} == {"recorded"}


def test_an_edit_during_the_last_trial_gives_invalid_and_no_speed_or_cost_claim(bench, cli):
    bench.freeze()

    def edit_and_answer(request):
        bench.edit("new.toml", "new {{", "newer {{")
        return new_is_right(request)

    bench.provider.script(*[new_is_right] * 3, edit_and_answer)
    done = cli("bench", "run", bench.folder, "--json", env=bench.env)
    (comparison,) = done.json["comparisons"]
    assert (done.code, comparison["conclusion"], done.json["records"]) == (1, "invalid", 4)
    assert "arm new: graph" in " ".join(done.json["problems"])
    assert not any(comparison["scores"].values())
    assert [(arm["seconds"], arm["cost"]) for arm in done.json["arms"]] == [(None, None)] * 2

    bench.edit("new.toml", "newer {{", "new {{")
    again = cli("bench", "run", bench.folder, env=bench.env)
    assert (again.code, again.out.split(":")[0]) == (1, "invalid")
    assert "registry bench reconcile sha256:" in again.err


def test_another_model_behind_the_same_name_is_drift_and_ends_the_run(bench):
    bench.freeze()
    bench.provider.script(Say("yes", model="small-2027"))
    bench.run()
    (record,) = bench.records()
    assert record.drift == (f"arm {record.arm}: role writer reported model",)
    assert len(bench.provider.requests) == 1


def test_a_file_that_can_no_longer_be_read_is_drift(bench):
    bench.freeze()
    bench.run(lambda _: (bench.folder / "cases.csv").unlink(missing_ok=True))
    assert [each.drift for each in bench.records()] == [(), ("cases (no longer readable)",)]


def test_a_fast_run_does_not_look_past_drift_in_the_cases_that_it_leaves_out(bench, cli):
    bench.cases(4)
    cohort = bench.freeze()
    bench.run(fast=True)
    bench.provider.script(Say("yes", model="small-2027"))
    bench.run()
    assert bench.records()[-1].case not in cohort.cases(fast=True)
    done = cli("bench", "run", bench.folder, "--fast", "--json", env=bench.env)
    assert (done.code, done.json["comparisons"][0]["conclusion"]) == (1, "invalid")
    assert "reported model" in done.json["problems"][0]


def test_the_order_of_an_inputs_keys_is_frozen_and_the_order_of_cases_is_not(bench):
    rows = ["c0,x,y,yes\n", "c1,x,y,yes\n"]
    bench.write("cases.csv", "id,input.a,input.b,expected\n" + "".join(rows))
    bench.freeze()
    bench.write("cases.csv", "id,input.a,input.b,expected\n" + "".join(reversed(rows)))
    CohortRunner(bench.session, bench.folder, CohortOptions())
    bench.edit("cases.csv", "input.a,input.b", "input.b,input.a")
    bench.edit("cases.csv", "x,y", "y,x")
    with refused("cohort_drifted") as caught:
        bench.run()
    assert caught.value.details["moved"] == ("inputs",)
