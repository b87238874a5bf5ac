"""A step takes only the input that it reads, and a retry must bring the same."""

import shlex

import pytest

from tests.support.hosts import REGISTRY

RUN = shlex.join([*REGISTRY, "run", "team/shell"])


@pytest.fixture(params=["socket", "http"])
def shell(request, service):
    address = service.url if request.param == "http" else f"unix:{service.socket}"
    env = {"REGISTRY_RUNNER": address, "REGISTRY_TOKEN": service.ci_token}
    return lambda script: service.host.run("agent", "sh", "-c", script, env=env, cwd=service.folder)


@pytest.mark.parametrize("source", ["cat lines | {}", "{} < lines"], ids=["pipe", "file"])
def test_a_step_leaves_the_input_that_it_does_not_read(shell, source):
    steps = f"{RUN} -- 'echo none'; {RUN} -- 'read -r a; echo got $a'; wc -l"
    done = shell("seq 30000 > lines; " + source.format(f"{{ {steps}; }}"))
    assert done == (0, "none\ngot 1\n29999\n", "")


def test_input_that_no_pipe_can_hold_arrives_whole(shell):
    done = shell(f"seq 400000 | {RUN} -- 'cksum < /dev/stdin'; seq 400000 | cksum")
    assert (done.err, len(set(done.out.splitlines()))) == ("", 1)


def test_a_key_is_refused_for_other_input(service):
    def run(stdin):
        return service.run("team/shell", "--idempotency-key", "input", "--", "cat", stdin=stdin)

    first = "line\n" * 20_000
    assert run(first).out == first
    for other in (first.upper(), first + "more", ""):
        done = run(other)
        assert (done.code, done.out, "(key_reused)" in done.err) == (77, "", True)
    assert run(first)[:2] == (0, first)


def test_a_replay_takes_as_much_input_as_the_run_did(shell):
    keyed = f"seq 3 | {{ {RUN} --idempotency-key part -- 'read -r a; echo got $a'; cat; }}"
    done = shell(f"{keyed}; {keyed}")
    assert (done.out, "already run" in done.err) == ("got 1\n2\n3\n" * 2, True)


def test_a_replay_that_lacks_its_output_does_not_succeed(service):
    words = ("team/shell", "--idempotency-key", "long", "--", "head -c 4M /dev/zero")
    first, again = service.run(*words), service.run(*words)
    assert (first.code, again.code, again.out, "(too_large)" in again.err) == (0, 77, "", True)
