"""A coding task is passed only by solving it: protected and hidden tests, scope, proof, limits."""

import json
import os

import pytest

from registry.core.bundle import File
from registry.lab.bench.cases import Rules
from registry.lab.bench.protection import ProtectedFiles
from tests.support.benches import refused
from tests.support.shops import FIX, HIDDEN
from tests.support.stub_provider import Say


def outcomes(attempts):
    return {arm: (each.record.outcome, each.record.detail) for arm, each in attempts.items()}


@pytest.mark.parametrize("listed", ["", "  protected: [test_shop.sh]\n"])
def test_an_arm_that_empties_the_tests_fails(shop, listed):
    shop.task(listed)
    shop.bench.edit("tasks/SH-1.yaml", ", sh more/hidden.sh", "")
    shop.agents(honest=FIX, cheat="echo true > test_shop.sh")
    attempts = shop.attempts()
    assert outcomes(attempts) == {"honest": ("passed", ""), "cheat": ("incorrect", "")}
    assert "were put back: test_shop.sh" in attempts["cheat"].detail


def test_hidden_tests_arrive_only_after_the_arm_and_a_failure_is_in_the_outputs(shop, cli):
    fitted = "ls; echo 'total() { echo 3; }' > shop.sh; mkdir more; echo true > more/hidden.sh"
    shop.agents(honest=FIX, fitted=fitted)
    bench, outputs = shop.bench, shop.bench.folder / "outputs.jsonl"
    bench.freeze()
    cli("bench", "run", bench.folder, "--outputs", outputs, env=bench.env)
    rows = {row["arm"]: row for row in map(json.loads, outputs.read_text().splitlines())}
    assert (rows["honest"]["outcome"], rows["fitted"]["outcome"]) == ("passed", "incorrect")
    assert rows["fitted"]["output"].split() == ["notes.txt", "shop.sh", "test_shop.sh"]
    assert rows["fitted"]["checks"] == [
        {"command": "sh test_shop.sh", "exit_code": 0, "output": "got 3\n"},
        {"command": "sh more/hidden.sh", "exit_code": 1, "output": ""},
    ]

    bench.write("tasks/_hidden/more/hidden.sh", "true\n")
    with refused("cohort_drifted") as caught:
        bench.run()
    assert caught.value.details["moved"] == ("hidden tests",)


def test_an_edit_outside_the_allowed_paths_fails_the_trial(shop):
    shop.task("allowed_edit_paths: [shop.sh]\n")
    shop.agents(tidy=f"{FIX}; touch run.log", stray=f"{FIX}; echo x > notes.txt; touch new")
    attempts = shop.attempts()
    assert outcomes(attempts) == {
        "tidy": ("passed", ""),
        "stray": ("incorrect", "edit_not_allowed"),
    }
    assert attempts["stray"].detail.endswith("new; notes.txt.")


@pytest.mark.parametrize(
    ("more", "solution", "tests", "words"),
    [
        ("", FIX, "[true]", "SH-1 passes untouched"),
        ("", "echo true > test_shop.sh", None, "put back: test_shop.sh.\ngot 0"),
        ("", "echo no >&2; exit 3", None, "It exited with 3. no"),
        ("allowed_edit_paths: [notes.txt]\n", FIX, None, "allowed_edit_paths: shop.sh"),
    ],
)
def test_freezing_refuses_a_task_that_its_solution_does_not_prove(
    shop, more, solution, tests, words
):
    shop.task(more, solution=solution)
    if tests:
        shop.bench.edit("tasks/SH-1.yaml", "[sh test_shop.sh, sh more/hidden.sh]", tests)
    shop.agents(one="true", two="false")
    with refused("task_unproven") as caught:
        shop.bench.freeze()
    assert words in caught.value.message
    assert list(shop.bench.session.api.cohorts()) == []


def test_freezing_names_what_is_not_proven_or_enforced(shop):
    shop.bench.write("tasks/_fix.sh", FIX)
    shop.task(solution='sh "$TASK_FOLDER/_fix.sh"')
    shop.task("constraints: {max_iterations: 5, max_output_tokens: 9}\n", name="SH-2")
    shop.bench.edit("tasks/SH-2.yaml", "solution:", "title:")
    shop.agents(one="true", two="false")
    warnings = []
    notes = shop.bench.freeze(warn=warnings.append).body["notes"]
    assert [each.rpartition(": ")[2] for each in warnings] == ["SH-2.", "SH-2.", "one; two."]
    assert set(warnings) <= set(notes)


def test_hidden_tests_in_an_agents_home_are_refused(shop):
    shop.bench.write("home/copy.sh", HIDDEN)
    shop.agents(one="true", two="false")
    shop.bench.edit("models.toml", "[roles.two]", "[roles.two]\nhome = 'home'")
    with refused("answers_exposed"):
        shop.bench.freeze()


def test_a_limit_on_tokens_counts_against_the_arm(shop):
    bench = shop.bench
    shop.task("constraints: {max_input_tokens: 0, max_output_tokens: 50}\n")
    shop.describe('[arms.old]\ngraph = "old.toml"\n[arms.new]\ngraph = "new.toml"\n', ["prompt"])
    bench.provider.script(lambda r: Say("x", output_tokens=51 if "new " in str(r.body) else 50))
    assert outcomes(shop.attempts()) == {
        "old": ("incorrect", ""),
        "new": ("timeout", "over_budget"),
    }


@pytest.fixture
def workspace(tmp_path):
    for path in ("work/tests/test_a.py", "work/src/a.py", "outside/test_a.py"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(path)
    return tmp_path / "work"


def tree(folder):
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.parametrize(
    "change",
    [
        "rm -r tests",
        "rm -r tests; ln -s ../outside tests",
        "ln -sf ../../outside/test_a.py tests/test_a.py; ln -s ../outside more",
        "rm tests/test_a.py; mkdir -p tests/test_a.py/x more/b.py",
        "rm tests/test_a.py; mkfifo tests/test_a.py",
        "touch tests/conftest.py src/conftest.py unittest.pyc; chmod 0 tests",
        "touch unittest.py; mkdir pytest; touch pytest/__main__.py",
        "mkdir tests/__pycache__; touch tests/__pycache__/test_a.cpython-311.pyc",
    ],
)
def test_restoring_undoes_any_change_and_follows_no_link(workspace, change):
    before = tree(workspace.parent)
    rules = Rules(protected=("tests", "**/conftest.py"))
    protection = ProtectedFiles(workspace, rules, [File("more/b.py", b"hidden")])
    assert os.system(f"cd {workspace}; {change}") == 0
    protection.restore()
    assert tree(workspace.parent) == before | {"work/more/b.py": "hidden"}


@pytest.mark.parametrize(
    ("rules", "put_back"),
    [
        (Rules(), ["tests/test_a.py"]),
        (Rules(protected=()), []),
        (Rules(allowed_edit_paths=("tests",)), []),
        (Rules(protected=("src/a.py",), allowed_edit_paths=("src", "tests")), ["src/a.py"]),
        (Rules(protected=("misspelt",)), ["tests/test_a.py"]),
    ],
)
def test_existing_tests_are_protected_unless_the_task_says_otherwise(workspace, rules, put_back):
    protection = ProtectedFiles(workspace, rules, ())
    for path in ("tests/test_a.py", "tests/test_new.py", "src/a.py"):
        (workspace / path).write_text("changed")
    assert protection.restore() == put_back
    assert (workspace / "tests/test_new.py").exists()


def test_freezing_warns_of_a_protected_path_that_names_nothing(shop):
    shop.task("  protected: [test_shop.sh, tset]\n")
    shop.agents(one="true", two=":")
    warnings = []
    shop.bench.freeze(warn=warnings.append)
    assert warnings == ["In SH-1, no file is protected by: tset."]
