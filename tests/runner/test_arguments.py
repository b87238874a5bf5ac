"""Every run checks its arguments before anything starts."""

import pytest

from registry.errors import InputError
from registry.runner.arguments import checked_arguments
from registry.runner.checks import run_checks
from tests.support.steps import program_of, step_env

ENTRY = """[entry.default]
module = "tool"
arguments = [{ name = "file", type = "path" }, { flag = "--env", choices = ["prod"] }]
"""
FILES = {"tool.py": 'import sys; print(*sys.argv[1:], file=open("ran.txt", "a"))\n'}
FAILING_CHECK = '[[check]]\nname = "fails"\nargs = ["a"]\nexit = 9\n'


def test_a_run_takes_only_the_declared_arguments(project):
    name, _ = project.add(toml=ENTRY, files=FILES)
    assert project.refusal(name, "--", "a", "--env", "test", code=64)["code"] == "bad_arguments"
    assert project.refusal(name, "--", "../a", code=64)["code"] == "bad_arguments"
    assert project("run", name, "--", "--env=prod", "a").code == 0
    assert project.ran == ["a", "--env", "prod"]
    receipts = [(each["outcome"], each["reason"]) for each in project.receipts(name, 3)]
    assert sorted(receipts) == [*[("refused", "bad_arguments")] * 2, ("succeeded", "ok")]


def test_arguments_are_refused_before_any_health_check(project):
    name, _ = project.add(toml=ENTRY + FAILING_CHECK, files=FILES)
    assert project.refusal(name, code=64)["code"] == "bad_arguments"
    assert "/v1/health" not in project.front.posts()
    assert project.refusal(name, "--", "a")["reason"] == "health_failing"


def test_no_other_script_or_spelling_gets_round_them(project):
    name, _ = project.add(toml=ENTRY, files=FILES)
    for entry, code in {
        "tool": "bad_arguments",
        "tool.py": "bad_entry",
        "s.sh": "bad_entry",
    }.items():
        assert project.refusal(name, "--entry", entry, "--", "../a", code=64)["code"] == code


def test_a_path_stays_inside_the_working_folder(tmp_path):
    work = tmp_path / "work"
    (work / "deep/er").mkdir(parents=True)
    (tmp_path / "work-2").mkdir()
    links = {"out": "../work-2", "in": "deep/er", "gone": "../new", "loop": "loop", "deep/up": ".."}
    for link, target in links.items():
        (work / link).symlink_to(target)
    (tmp_path / "alias").symlink_to(work)
    entry = program_of(FILES | {"step.toml": ENTRY}).step.entries["default"]
    outside = ["..", "/etc/passwd", "../work-2/a", "out", "out/new/a", "gone", "deep/up/../a"]
    outside += ["in/../../a", "loop/../out/a", "new/../out/a", f"/proc/self/root{work}/a"]
    for path in outside:
        with pytest.raises(InputError) as refused:
            checked_arguments(entry, [path], work)
        assert refused.value.code == "bad_arguments", path
    for path in (".", "new/file", "in/a", "deep/../a", "../work/a", f"{tmp_path}/alias/a"):
        assert checked_arguments(entry, [path], tmp_path / "alias") == (path,)


def test_a_check_with_refused_args_is_not_published(project):
    folder = project.folder / "step"
    folder.mkdir()
    (folder / "tool.py").write_text(FILES["tool.py"])
    for expected, code in ((2, 64), (64, 0)):
        (folder / "step.toml").write_text(f'{ENTRY}[[check]]\nname = "usage"\nexit = {expected}\n')
        done = project("publish", "--json", str(folder), "--name", f"{project.prefix}/a")
        assert (done.code, done.json.get("code")) == (code, "bad_step" if code else None)


@pytest.mark.parametrize(("expected", "health"), [(0, "failing"), (64, "healthy")])
def test_a_check_is_refused_as_a_run_is(expected, health):
    toml = f'{ENTRY}[[check]]\nname = "outside"\nargs = ["../a"]\nexit = {expected}\n'
    assert run_checks(program_of({"tool.py": "", "step.toml": toml}), step_env()).health == health


def test_a_test_of_the_refusal_does_not_show_that_a_neutered_script_works():
    toml = ENTRY + '[[check]]\nname = "a"\nargs = ["a"]\n[[check]]\nname = "usage"\nexit = 64\n'
    toml += '[[neuter]]\ncheck = "a"\nfile = "tool.py"\nfind = "print"\nreplace = "undefined"\n'
    report = run_checks(program_of({"tool.py": "print(1)\n", "step.toml": toml}), step_env())
    assert report.checks[0]["cause"] == "neuter_breaks_script"
