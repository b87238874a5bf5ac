"""An effect is complete when it is observed, and happens once whatever goes wrong."""

import os
import signal
import subprocess
import time

import pytest

from registry.errors import ConflictError, InputError
from registry.lab.graphs.graph_runs import read_run, resume_graph
from tests.support.commands import COMMAND
from tests.support.graphs import GRAPH, document


def ending(result):
    return result.trace.outcome, result.trace.code


def attempt_codes(trace):
    return [
        (each.kind, each.code or each.outcome) for each in trace.attempts if each.node == "write"
    ]


def test_a_step_revoked_in_mid_run_stops_the_run_before_it(workshop):
    def revoke(attempt):
        if attempt.node == "check":
            workshop.registry.revoke("write")

    result = workshop.run(on_attempt=revoke)
    assert (*ending(result), result.trace.path[-1]) == ("refused", "revoked", "write")
    assert (workshop.starts, workshop.rows) == (0, ["earlier"])

    # A newer approved version does not stand in for the run's own.
    workshop.add_steps(write='echo newer >> "$1"')
    assert ending(resume_graph(workshop.session, result.trace.id)) == ("refused", "revoked")
    workshop.registry.approve(f"write@{result.trace.digests['write']}")
    assert resume_graph(workshop.session, result.trace.id).ok
    assert workshop.rows == ["earlier", "good"]


def test_a_gate_revoked_since_it_passed_stops_a_resume(workshop):
    workshop.mark("fail-once")
    run_id = workshop.run(document(write={"retries": 0})).trace.id
    workshop.registry.revoke("check")
    result = resume_graph(workshop.session, run_id)
    assert (*ending(result), result.stored) == ("refused", "revoked", True)
    assert (workshop.starts, workshop.rows) == (1, ["earlier"])


def test_a_write_that_exits_0_and_leaves_no_row_fails_the_run(workshop):
    workshop.mark("lazy")
    assert ending(workshop.run()) == ("failed", "effect_missing")
    assert (workshop.starts, workshop.rows) == (1, ["earlier"])


def test_a_row_that_was_already_there_does_not_pass_for_the_effect(workshop):
    workshop.mark("lazy")
    result = workshop.run(text="earlier")
    assert ending(result) == ("failed", "effect_already_there")
    assert ending(resume_graph(workshop.session, result.trace.id)) == ending(result)
    assert workshop.starts == 0


def test_only_an_absent_effect_is_tried_again(workshop):
    workshop.mark("fail-once")
    assert workshop.run().ok
    assert (workshop.starts, workshop.rows) == (2, ["earlier", "good"])

    workshop.add_steps(write='{ cat; echo; } >> "$1"; exit 9')
    result = workshop.run(text="again")
    assert attempt_codes(result.trace)[1:] == [("step", "step_failed"), ("observer", "present")]
    assert (result.ok, workshop.rows) == (True, ["earlier", "good", "again"])


def test_kill_9_between_an_effect_and_its_record_gives_one_effect(workshop):
    workshop.mark("hang")
    words = [*COMMAND, "graph", "run", workshop.save(GRAPH), "--set", "text=good"]
    options = {"cwd": workshop.workspace, "env": os.environ | workshop.env, "text": True}
    with subprocess.Popen(words, stderr=subprocess.PIPE, **options) as runner:
        try:
            run_id = runner.stderr.readline().split()[1]
            while not (workshop.workspace / "hanging").exists():
                assert runner.poll() is None, runner.stderr.read()
                time.sleep(0.02)
            with pytest.raises(ConflictError) as busy:
                resume_graph(workshop.session, run_id)
        finally:
            runner.kill()
    assert (runner.returncode, busy.value.code) == (-signal.SIGKILL, "run_busy")
    assert read_run(workshop.session, run_id).outcome == "interrupted"

    result = resume_graph(workshop.session, run_id)
    assert (result.ok, result.stored) == (True, True)
    assert attempt_codes(result.trace)[1:] == [("step", "interrupted"), ("observer", "present")]
    assert [each.node for each in result.trace.attempts].count("draft") == 1
    assert resume_graph(workshop.session, run_id).trace == result.trace
    assert (workshop.starts, workshop.rows) == (1, ["earlier", "good"])
    assert len(workshop.session.remote.get("/v1/runs")["items"]) == 1


def test_an_ambiguous_effect_stops_and_asks(workshop, cli):
    workshop.mark("fog", "fail-once")
    run_id = workshop.run().trace.id
    asked = cli("graph", "resume", run_id, env=workshop.env)
    assert asked.code == 1
    assert "needs_answer (effect_ambiguous)" in asked.err
    assert f"registry graph resume {run_id} --effect absent" in asked.err
    assert (workshop.starts, workshop.rows) == (1, ["earlier"])

    assert cli("graph", "resume", run_id, "--effect", "absent", env=workshop.env).code == 1
    done = cli("graph", "resume", run_id, "--effect", "present", "--json", env=workshop.env)
    assert (done.code, done.json["output"], done.json["stored"]) == (0, "good", True)
    assert (workshop.starts, workshop.rows) == (2, ["earlier", "good"])
    assert workshop.session.remote.get(f"/v1/runs/{run_id}")["outcome"] == "succeeded"


def test_an_answer_cannot_take_the_observers_place(workshop):
    workshop.mark("lazy")
    with pytest.raises(InputError) as raised:
        resume_graph(workshop.session, workshop.run().trace.id, effect="present")
    assert raised.value.code == "nothing_asked"


def test_an_observer_that_breaks_is_not_taken_for_absent(workshop):
    workshop.add_steps(look="[ -e starts ] && exit 1; echo absent")
    assert ending(workshop.run()) == ("needs_answer", "effect_ambiguous")
    assert workshop.starts == 1


def test_two_resumes_cannot_both_proceed(workshop):
    workshop.mark("fail-once")
    run_id, codes = workshop.run(document(write={"retries": 0})).trace.id, set()

    def resume_too(_):
        with pytest.raises(ConflictError) as raised:
            resume_graph(workshop.session, run_id)
        codes.add(raised.value.code)

    assert resume_graph(workshop.session, run_id, on_attempt=resume_too).ok
    assert (codes, workshop.rows) == ({"run_busy"}, ["earlier", "good"])
