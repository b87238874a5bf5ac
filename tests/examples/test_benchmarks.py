"""The example benchmarks run as their READMEs say, with no model and no provider's key."""

import json

from registry.lab.bench.config import read_bench
from tests.support.manual import code_blocks, examples
from tests.support.programs import ROOT

REFERENCE = examples("docs/lab/benchmarks.md")


def test_the_parser_that_keeps_decimals_is_better(approver_terminal):
    ((_, commands),) = code_blocks("examples/amount-parsers/README.md")
    assert commands == REFERENCE["start"]
    printed = approver_terminal.run(commands)
    assert REFERENCE["conclusion"] in printed
    assert "local Python code, which no one has approved" in printed
    approver_terminal.run("registry bench reconcile amount-parsers")


def test_release_notes_run_on_recorded_replies_and_say_so(approver_terminal):
    (_, commands), _live = code_blocks("examples/notes-benchmark/README.md")
    approver_terminal.run(commands)
    approver_terminal.run("registry bench report examples/notes-benchmark --json > report.json")
    report = json.loads((approver_terminal.folder / "report.json").read_text())
    assert (report["problems"], report["records"]) == ([], 4)
    assert any("recorded replies" in note for note in report["notes"])
    composed, reused = report["arms"]
    assert (composed["scored"], composed["seconds"], composed["cost"]) == (2, None, None)
    assert reused["outcomes"]["passed"] == 1


def test_the_evaluators_checks_are_proven(cli):
    for name in ("amount-parsers/same-amount", "notes-benchmark/judge-notes"):
        done = cli("health", ROOT / "examples" / name, "--json")
        assert (done.code, done.json["health"]) == (0, "healthy"), done.out


def test_the_documented_bench_toml_is_valid(tmp_path):
    (tmp_path / "bench.toml").write_text(REFERENCE["config"])
    assert read_bench(tmp_path).baseline == "whole-units"
