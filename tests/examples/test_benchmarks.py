"""The two example benchmarks run after `registry sync examples`, with no key and no model."""

import shutil

import pytest

from registry.bench.config import read_bench
from tests.support.manual import examples
from tests.support.programs import ROOT

EVALUATORS = ("amount-parsers/same-amount", "notes-benchmark/judge-notes")


@pytest.fixture
def synced(sqlite_registry, cli, tmp_path):
    shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.lock")
    )
    assert cli("sync", "examples", env=sqlite_registry.env).code == 0
    sqlite_registry.approve(*EVALUATORS, "parse-commits", "write-notes")
    return lambda *words: cli(*words, env=sqlite_registry.env)


def test_the_parser_that_keeps_decimals_is_better_as_the_guide_says(synced):
    assert synced("bench", "freeze", "examples/amount-parsers").code == 0
    done = synced("bench", "run", "examples/amount-parsers", "--workers", "2")
    assert done.code == 0
    assert done.out.startswith(examples("benchmarks.md", "text")["Benchmarks"][0])
    assert "local Python code, which no one has approved" in done.out
    assert synced("bench", "reconcile", "amount-parsers").code == 0


def test_release_notes_run_on_recorded_replies_and_say_so(synced):
    assert synced("bench", "freeze", "examples/notes-benchmark").code == 0
    report = synced("bench", "run", "examples/notes-benchmark", "--fast", "--json").json
    assert (report["problems"], report["records"]) == ([], 4)
    assert any("plays recorded replies" in note for note in report["notes"])
    composed, reused = report["arms"]
    assert (composed["scored"], composed["seconds"], composed["cost"]) == (2, None, None)
    assert reused["outcomes"]["passed"] == 1


def test_the_evaluators_checks_are_proven(cli):
    for name in EVALUATORS:
        done = cli("health", ROOT / "examples" / name, "--json")
        assert (done.code, done.json["health"]) == (0, "healthy"), done.out


def test_the_guides_bench_toml_is_valid(tmp_path):
    (tmp_path / "bench.toml").write_text(examples("benchmarks.md", "toml")["bench.toml"][0])
    assert read_bench(tmp_path).baseline == "whole-units"
