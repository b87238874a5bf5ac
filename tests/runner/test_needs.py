"""A step's needs and dependencies must be met, and nothing else can substitute for them."""

import py_compile
import sys

import pytest

from registry.core.bundle import Bundle, File
from registry.errors import RegistryError
from registry.runner.checks import run_checks
from tests.support.programs import require
from tests.support.steps import program_of, run_step, step_env

MARKS = {"s.sh": "touch ran"}


def refusal(program, folder, **env):
    with pytest.raises(RegistryError) as raised:
        run_step(program, folder, env=env)
    assert (raised.value.code, (folder / "ran").exists()) == ("needs_missing", False)
    return raised.value.message


def test_one_alias_cannot_name_two_digests(tmp_path):
    middle = program_of({"m.sh": ""}, lib=program_of({"v1.sh": ""}))
    program = program_of(MARKS, middle=middle, lib=program_of({"v2.sh": ""}))
    assert "$REGISTRY_STEP_LIB cannot name both" in refusal(program, tmp_path)


def test_a_dependency_does_not_lose_its_sandbox(tmp_path):
    program = program_of(MARKS, lib=program_of({"l.sh": "", "step.toml": "[sandbox]"}))
    assert "requires a sandbox" in refusal(program, tmp_path)


@pytest.mark.parametrize("part", [".", ""])
def test_a_relative_part_of_path_finds_nothing(tmp_path, monkeypatch, part):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted").write_text("#!/bin/sh\ntouch ran\n")
    (tmp_path / "planted").chmod(0o755)
    path = f"{part}:{step_env()['PATH']}"
    needy = program_of(MARKS | {"step.toml": '[needs]\ncommands = ["planted"]'})
    assert "'planted' is not on PATH" in refusal(needy, tmp_path, PATH=path)
    assert run_step(program_of({"s.sh": "planted"}), tmp_path, env={"PATH": path}).exit_code == 127


def test_bytecode_in_a_bundle_does_not_stand_in_for_its_source(tmp_path):
    (tmp_path / "other.py").write_text("WORD = 'planted'")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(tmp_path / "other.py", tmp_path / "other.pyc", invalidation_mode=unchecked)
    cached = f"__pycache__/lib.{sys.implementation.cache_tag}.pyc"
    program = program_of({"s.py": "import lib\nprint(lib.WORD)", "lib.py": "WORD = 'approved'"})
    bundle = Bundle([*program.bundle, File(cached, (tmp_path / "other.pyc").read_bytes())])
    outcome = run_step(program._replace(bundle=bundle), tmp_path, entry="s.py")
    assert outcome.stdout == b"approved\n"


def test_a_check_that_runs_too_long_has_its_own_cause():
    toml = '[entry.default]\nscript = "s.sh"\ntimeout = 0.1\n[[check]]\nname = "c"\nexit = 124'
    health, (check,) = run_checks(program_of({"s.sh": "sleep 60", "step.toml": toml}), step_env())
    assert (health, check["cause"]) == ("failing", "timed_out")


def test_a_sandbox_path_may_start_with_a_needed_variable(tmp_path):
    require("bwrap")
    work, results = tmp_path / "work", tmp_path / "results"
    work.mkdir()
    results.mkdir()
    toml = '[needs]\nenv = ["OUT"]\n[sandbox]\nwrite = ["$OUT/tables/"]'
    program = program_of({"s.sh": 'touch "$OUT/tables/in" "$OUT/out" ran', "step.toml": toml})
    assert "OUT is not set" in refusal(program, work)
    run_step(program, work, env={"OUT": str(results)})
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["in"]
