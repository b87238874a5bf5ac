"""`bench init`, and the suite that it copies."""

import json
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import yaml

from registry.lab.bench.starter import SUITE

# It stands in for an agent that can do nothing but use a step, when a word of the task fits one.
AGENT = r"""
case "$(cat)" in
  *"links broke"*) registry run suite/fix-links -- --write . ;;
  *settings.csv*) registry run suite/csv-table -- --sort name settings.csv >> README.md ;;
  *net_total*) registry run suite/rename-symbol -- total net_total . ;;
  *imports*) registry run suite/unused-imports -- app > review.txt ;;
  *server.log*) registry run suite/count-errors -- server.log | sed -n 1p > answer.txt ;;
  *2.5.0*) registry run suite/bump-version -- 2.4.1 2.5.0 . ;;
  *Windows-1252*) registry run suite/to-utf8 -- letters/* ;;
  *commits.txt*) registry run suite/changelog -- 3.0.0 < commits.txt > NOTES.md ;;
esac
true
"""
TASKS = [yaml.safe_load(file.read_text()) for file in sorted(SUITE.glob("tasks/*/task.yaml"))]
HELPED = {task["id"] for task in TASKS if task["tags"] == ["a step can help"]}


def use_script(folder, script):
    Path(folder, "agent.sh").write_text(script)
    role = '[roles.coder]\nprovider = "command"\ncommand = ["sh", "agent.sh"]\n'
    Path(folder, "models.toml").write_text(role)


def test_each_of_eight_categories_has_a_task_that_a_step_helps_and_one_that_none_does():
    kinds = Counter((task["category"], task["id"] in HELPED) for task in TASKS)
    assert (len(kinds), len(HELPED), set(kinds.values())) == (16, 8, {1})
    assert len({task["category"] for task in TASKS}) == 8
    assert {task["provenance"] for task in TASKS} == {"model-written"}


def test_after_init_and_an_approval_one_command_gives_the_answer(cli, sqlite_registry):
    env = sqlite_registry.env
    steps = cli("bench", "init", "suite", "--json", env=env).json["steps"]
    use_script("suite", AGENT)
    run = ("bench", "run", "suite", "--freeze", "--assume-cost=0.01", "--workers=2", "--json")
    assert cli(*run, env=env).json["reason"] == "not_approved"
    sqlite_registry.approve(*steps)
    done = cli(*run, env=env)

    (comparison,) = done.json["comparisons"]
    assert (done.code, comparison["conclusion"]) == (0, "better"), done.err
    lifts = {case: each["correctness"] for case, each in comparison["by_case"].items()}
    assert lifts == {task["id"]: task["id"] in HELPED for task in TASKS}
    assert comparison["reuse"]["steps"] == dict.fromkeys(steps, 1)
    assert [comparison["reuse"][side]["lift"] for side in ("reused", "not_reused")] == [1, 0]
    assert "[32/32]" in done.err
    assert not any("no solution" in note for note in done.json["notes"])


@pytest.mark.parametrize("step", sorted((SUITE / "steps").iterdir()), ids=lambda path: path.name)
def test_each_step_passes_its_check_and_its_neuter_is_noticed(cli, step):
    done = cli("health", str(step))
    assert done.code == 0, done.out + done.err


def test_a_benchmark_of_ones_own_steps_freezes_and_its_task_folder_is_frozen(cli, sqlite_registry):
    env = sqlite_registry.env
    sqlite_registry.publish("team/hello", {"run.sh": "#!/bin/sh\n"})
    sqlite_registry.approve("team/hello")
    assert cli("bench", "init", "own", "--step", "Team/Hello", env=env).code == 0
    use_script("own", "true")
    assert list(cli("bench", "freeze", "own", "--json", env=env).json["cases"]) == ["last-page"]
    assert [each["name"] for each in cli("search", "--json", env=env).json["items"]] == [
        "team/hello"
    ]
    Path("own/tasks/last-page/_start/hint.txt").write_text("")
    done = cli("bench", "run", "own", "--json", env=env).json
    assert (done["code"], done["moved"]) == ("cohort_drifted", ["task folders"])


def test_init_writes_a_cap_and_the_prices_that_it_needs(cli, sqlite_registry):
    words = ("bench", "init", "new", "--agent=codex", "--model", 'a"b')
    done = cli(*words, env=sqlite_registry.env)
    assert (done.code, "--prices" in done.err, Path("new").exists()) == (64, True, False)
    assert "OPENAI_API_KEY" in cli(*words, "--prices=1.25, $10", env=sqlite_registry.env).out
    role = tomllib.loads(Path("new/models.toml").read_text())["roles"]["coder"]
    assert (role["model"], role["prices"]) == ('a"b', {"input": 1.25, "output": 10})
    assert tomllib.loads(Path("new/bench.toml").read_text())["budgets"]["cost"] > 0


def test_init_overwrites_nothing(cli):
    Path("mine").mkdir()
    Path("mine/bench.toml").write_text("mine")
    done = cli("bench", "init", "mine", "--step=a", "--json")
    assert json.loads(done.out)["code"] == "exists"
    assert [each.read_text() for each in Path("mine").iterdir()] == ["mine"]


def test_init_replaces_no_file_that_appears_while_it_works(cli, monkeypatch):
    def save_meanwhile(_env):
        Path("suite").mkdir()
        Path("suite/bench.toml").write_text("mine")

    monkeypatch.setattr("registry.lab.bench.starter.sandbox_problem", save_meanwhile)
    assert cli("bench", "init", "suite", "--step=own", "--json").json["code"] == "file_changed"
    assert Path("suite/bench.toml").read_text() == "mine"
