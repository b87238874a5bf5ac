"""Lost, late and duplicate records are told apart, and a crash leaves one record per trial."""

import os
import signal
import subprocess
import tempfile
from collections import Counter

import pytest

from registry.client import http
from registry.lab.bench.ledger import Ledger, reconcile
from registry.lab.bench.results.records import Trial
from tests.support.benches import new_is_right, refused
from tests.support.commands import COMMAND
from tests.support.pages import signed_in_client
from tests.support.stub_provider import Hang


@pytest.fixture(autouse=True)
def _no_pause_between_tries(monkeypatch):
    monkeypatch.setattr(http, "_RETRY_PAUSES", (0, 0))


def states(bench):
    ledger = bench.ledger
    return [(each.state, each.action) for each in reconcile(ledger, ledger.rows(), fast=False)]


def is_record(_method, path):
    return path.endswith("/records")


def elsewhere(bench, tmp_path):
    """Return another machine's ledger, on the same connection."""
    session = bench.session.under()
    home = session.settings.home._replace(data=tmp_path / "elsewhere")
    session.settings = session.settings._replace(home=home)
    return Ledger(session, bench.ledger.cohort)


def test_reconcile_reports_each_state(bench, cli, tmp_path):
    bench.cases(5)
    cohort, ledger, other = bench.freeze(), bench.ledger, elsewhere(bench, tmp_path)
    slots = iter(cohort.slots(fast=False))

    def start(ledger, due_in=1000):
        slot, attempt_id = next(slots), os.urandom(16).hex()
        with ledger.hold(attempt_id):
            assert ledger.claim(slot, 1, attempt_id, due_in, False)
        return attempt_id, Trial(cohort.digest, *slot, 1, "passed")

    ledger.deliver(*start(ledger))
    twice = start(ledger)
    ledger.deliver(*twice)
    ledger.deliver(*twice)
    other.deliver(*start(other, due_in=0))
    ledger.save_pending(*start(ledger))
    alive, _ = start(ledger, due_in=0)
    start(other)
    start(ledger)
    start(other, due_in=0)
    attempt_id, record = start(ledger)
    ledger.deliver(attempt_id, record)
    with refused("record_conflict"):
        ledger.deliver(attempt_id, record._replace(outcome="incorrect"))

    before = ledger.rows()
    with ledger.hold(alive):
        assert states(bench) == [
            ("recorded", "none"),
            ("duplicated", "none"),
            ("delayed", "none"),
            ("dropped", "resend"),
            *[("running", "wait")] * 2,
            *[("ambiguous", "retry")] * 2,
            ("conflicting", "refreeze"),
            ("missing", "start"),
        ]
        done = cli("bench", "reconcile", "trial", "--json", env=bench.env)
    counts = done.json["counts"]
    assert (done.code, counts["ambiguous"], counts["running"]) == (1, 2, 2)
    assert ledger.rows() == before
    assert bench.report().comparisons[0].conclusion == "invalid"


def test_a_dropped_record_is_sent_again_and_its_trial_is_not_run_again(bench):
    bench.cases(1)
    bench.freeze()
    bench.meddler.before = is_record
    with refused("unreachable"):
        bench.run()
    assert states(bench) == [("dropped", "resend"), ("missing", "start")]
    assert bench.report().comparisons[0].conclusion == "invalid"

    lost_answers = iter([True])
    bench.meddler.before = lambda *_: False
    bench.meddler.after = lambda *request: is_record(*request) and next(lost_answers, False)
    assert [each.state for each in bench.run()] == ["duplicated", "recorded"]
    assert len(bench.ledger.rows()) == len(bench.provider.requests) == 2


def test_a_trial_is_unscored_if_the_drift_check_after_it_fails(bench):
    slot, judged = bench.freeze().slots(fast=False)[0], []

    def no_check_once_judged(_method, path):
        judged.extend(["/receipts" in path])
        return any(judged) and path.endswith("/check")

    bench.meddler.before = no_check_once_judged
    with refused("unreachable"):
        bench.run()
    (record,) = bench.records()
    assert (record.arm, record.outcome, record.usage.cost) == (slot.arm, "harness_error", 1)


def test_a_record_that_is_accepted_but_not_stored_is_noticed(bench, monkeypatch):
    bench.freeze()
    monkeypatch.setattr("registry.server.bench.store.save_record", lambda *_: "stored")
    with refused("record_not_stored"):
        bench.run()
    assert states(bench)[0] == ("dropped", "resend")


def test_what_runs_elsewhere_is_left_alone_until_it_is_taken_over(bench, cli, tmp_path):
    bench.cases(1)
    cohort, other = bench.freeze(), elsewhere(bench, tmp_path)
    slot, attempt_id = cohort.slots(fast=False)[0], os.urandom(16).hex()
    other.claim(slot, 1, attempt_id, 1000, False)
    waiting = cli("bench", "run", bench.folder, "--json", env=bench.env)
    assert (waiting.code, waiting.json["counts"]) == (75, {"running": 1, "recorded": 1})

    bench.run(take_over=True)
    page = cli("bench", "report", bench.folder / "bench.toml", env=bench.env).err.split()[-1]
    with signed_in_client(bench.registry, bench.registry.key) as pages:
        assert "None has arrived since" in pages.get(page).text
        other.deliver(attempt_id, Trial(cohort.digest, *slot, 1, "passed"))
        assert "1 record arrived since" in pages.get(page).text
    assert states(bench) == [("delayed", "none"), ("recorded", "none")]
    assert len(bench.records()) == 3


def test_a_retry_that_has_no_record_is_missing_and_does_not_pass_for_a_failure(bench):
    bench.cases(1)
    cohort, ledger = bench.freeze(), bench.ledger
    for slot, outcome in zip(cohort.slots(fast=False), ("passed", "provider_error"), strict=True):
        ledger.claim(slot, 1, "0" * 32, 1000, False)
        ledger.deliver("0" * 32, Trial(cohort.digest, *slot, 1, outcome))
    assert bench.report().problems == []
    ledger.claim(slot, 2, "1" * 32, 1000, False)
    assert bench.report().problems == [f"Missing records: c0 on {slot.arm}, repeat 1."]


def test_real_effects_are_never_retried_unasked(bench, tmp_path):
    bench.cases(1)
    bench.describe('effects = "real"')
    slot = bench.freeze().slots(fast=False)[0]
    elsewhere(bench, tmp_path).claim(slot, 1, os.urandom(16).hex(), 0, False)
    assert [each.action for each in bench.run()] == ["decide", "none"]
    assert len(bench.provider.requests) == 1


def test_kill_9_at_any_point_ends_with_one_record_a_trial(bench, monkeypatch, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    bench.cases(3)
    cohort, runner = bench.freeze(), []

    def kill():
        os.kill(runner[0].pid, signal.SIGKILL)
        return True

    def killed_at(side, part):
        setattr(bench.meddler, side, lambda _, path: part in path and kill())
        if side == "provider":
            bench.provider.script(lambda _: kill() and Hang(), new_is_right)
        words = [*COMMAND, "bench", "run", bench.folder]
        with subprocess.Popen(words, env=os.environ | bench.env) as process:
            runner[:] = [process]
        setattr(bench.meddler, side, lambda *_: False)
        assert process.returncode == -signal.SIGKILL
        return Counter(state for state, _ in states(bench))

    assert killed_at("before", "/intents") == {"missing": 6}
    assert killed_at("after", "/intents") == {"missing": 5, "ambiguous": 1}
    assert killed_at("provider", "") == {"missing": 5, "ambiguous": 1}
    assert list(temporary.glob("registry-trial-*"))
    # The evaluator has run, and sends its receipt.
    assert killed_at("before", "/receipts") == {"missing": 5, "ambiguous": 1}
    assert killed_at("before", "/records") == {"missing": 5, "dropped": 1}
    assert killed_at("after", "/records") == {"missing": 5, "recorded": 1}
    assert killed_at("before", "/attempts/") == {"missing": 4, "recorded": 2}

    bench.run()
    assert [(r.case, r.arm, r.repeat) for r in bench.records()] == cohort.slots(fast=False)
    assert not list(temporary.glob("registry-trial-*"))
    rows = bench.ledger.rows()
    assert [row.attempt for row in rows] == [1, 2, 3, 4, 1, 1, 1, 1, 1]
    assert len({row.id for row in rows}) == 9
    report = bench.report()
    assert (report.problems, report.records) == ([], 6)
    assert sum(arm.outcomes.get("unknown", 0) for arm in report.arms) == 3
    assert report.comparisons[0].scores["correctness"].lift == 1
