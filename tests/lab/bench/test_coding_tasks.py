"""Coding tasks: a pinned commit, a workspace that is prepared once, and the task's own checks."""

import pytest

from tests.support.benches import refused
from tests.support.repositories import git, hook_variables, new_repository

TASK = """id: BF-001
category: bug-fix
repo:
  url: ../repo
  commit: "{commit}"
  setup_commands:
    - echo once >> {log}
    - echo "cat $PWD/value" > installed.sh && ln -s "$PWD/value" link
issue:
  description: Make the value 2.
verification:
  test_commands: ['test "$(sh installed.sh)$(cat link)" = 22', test -f keep]
  lint_commands: ['! grep -Hn TODO *.txt']
  security_commands: [no-such-scanner]
  partial_credit:
    - {{criterion: Right value, points: 75, check: grep -q 2 value}}
    - {{criterion: Tells of it, points: 25, check: test -f NEWS}}
workspace_claude_md: Be careful.
"""
AGENTS = {
    "good": "cat AGENTS.md value; git log --all --format=%s; echo 2 > value",
    "bad": "cat value; rm keep; echo TODO >> a.txt; echo TODO >> a.txt; touch NEWS",
}


@pytest.fixture
def tasks(bench, tmp_path):
    """Return the file that gains a line whenever the set-up runs."""

    repo = bench.folder / "repo"
    for path, text in {"value": "1\n", "keep": "", "a.txt": "TODO\n"}.items():
        bench.write(f"repo/{path}", text)
    git(repo, "init")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "The bug")
    commit, log = git(repo, "rev-parse", "--short", "HEAD"), tmp_path / "set-ups"
    bench.write("repo/value", "2\n")
    git(repo, "commit", "-am", "The solution")
    bench.write("tasks/one.yaml", TASK.format(commit=commit, log=log))
    role = "[roles.{}]\nprovider = 'command'\ncommand = ['sh', '-c', '{}']\n"
    bench.write("models.toml", "".join(role.format(*each) for each in AGENTS.items()))
    arms = "".join(f'[arms.{name}]\nagent = "{name}"\n' for name in AGENTS)
    bench.describe("repeats = 1", arms, ["tool"])
    bench.edit("bench.toml", '"cases.csv"\nevaluator = "judge"', '"tasks"')
    return log


def test_a_workspace_is_prepared_once_and_each_trial_is_judged_in_its_own_copy(bench, tasks, cli):
    for built in (True, False):
        done = cli("bench", "warmup", bench.folder, "--json", env=bench.env)
        assert done.json == {"prepared": {"BF-001": built}}
    bench.freeze()
    attempts = []
    bench.run(attempts.append, workers=2)

    assert tasks.read_text() == "once\n"
    outputs = {each.record.arm: each.output.strip() for each in attempts}
    assert outputs == {"good": "Be careful.\n1\nThe bug", "bad": "1"}
    keys = (
        "outcome",
        "partial_credit",
        "regressions",
        "lint_findings",
        "security_findings",
        "warm",
    )
    assert {r.arm: tuple(getattr(r, key) for key in keys) for r in bench.records()} == {
        "good": ("passed", 0.75, 0, 0, None, True),
        "bad": ("incorrect", 0.25, 1, 2, None, True),
    }

    (prepared,) = bench.registry.home.glob("cache/workspaces/*/tree/value")
    prepared.write_text("touched")
    assert cli("bench", "warmup", bench.folder, "--json", env=bench.env).json["prepared"]["BF-001"]
    assert prepared.read_text() == "1\n"


def test_cold_trials_never_use_a_prepared_workspace(bench, tasks):
    bench.edit("bench.toml", "repeats = 1", 'workspaces = "cold"')
    assert "Workspaces are cold" in bench.freeze().body["notes"][1]
    bench.run()
    assert [record.warm for record in bench.records()] == [False, False]
    # One for each arm, and one that stays untouched.
    assert tasks.read_text() == "once\n" * 3


def test_a_set_up_that_fails_spends_no_trial(bench, tasks):
    bench.edit("tasks/one.yaml", "echo once", "false && echo once")
    bench.freeze()
    with refused("setup_failed"):
        bench.run()
    assert bench.ledger.rows() == []


def test_a_task_under_a_hook_leaves_the_callers_index_alone(bench, tasks, cli, tmp_path):
    callers = new_repository(tmp_path / "callers")
    bench.edit("tasks/one.yaml", "echo once", "git add -A; echo once")
    done = cli("bench", "warmup", bench.folder, env=bench.env | hook_variables(callers))
    assert (git(callers, "ls-files"), done.code) == ("mine.txt", 0)


def test_instructions_are_not_written_through_a_link_to_the_users_file(bench, tasks, tmp_path):
    (own := tmp_path / "own.md").write_text("Mine.\n")
    bench.edit("tasks/one.yaml", "- echo once", f"- ln -s {own} AGENTS.md; echo once")
    bench.freeze()
    attempts = []
    bench.run(attempts.append)
    assert own.read_text() == "Mine.\n"
    assert any(each.output.startswith("Mine.\n\nBe careful.") for each in attempts)
