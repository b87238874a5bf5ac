"""`--wait` waits for an approval, and for nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.cli.parser import build_parser
from tests.support.projects import CHECK, needs, read_json
from tests.support.steps import wait_until


def after_polls(project, count=2):
    seen = len(project.front.requests)
    wait_until(lambda: sum(r[1] == "/v1/check" for r in project.front.requests[seen:]) >= count)


def while_waiting(project, words, *actions):
    def act():
        for action in actions:
            after_polls(project, 3 if len(words) > 3 else 2)
            action()

    with ThreadPoolExecutor(1) as pool:
        acting = pool.submit(act)
        done = project(*words)
        acting.result()
    return done


@pytest.mark.parametrize("blocked", ["itself", "a dependency"])
def test_a_run_starts_once_it_is_approved(project, blocked):
    name, ref = project.add("base", toml=CHECK, language="python", approve=False)
    if blocked == "a dependency":
        name, _ = project.add(toml=needs(base=ref), language="python")

    def approve():
        assert project.ran == []
        project.registry.approve(ref)

    done = while_waiting(project, ["run", "--wait", name], approve)
    assert (done.code, project.ran, done.out) == (0, ["python"], "")
    assert done.err.count(f"/review/{ref}") == 1


def test_a_wait_outlasts_an_outage_and_ends_at_a_revocation(project):
    name, _ = project.add(approve=False)

    def come_back():
        project.front.away = False
        project.registry.revoke(name)

    words = ["run", name, "--wait"]
    done = while_waiting(project, words, lambda: setattr(project.front, "away", True), come_back)
    assert (done.code, "refused (revoked)" in done.err, project.ran) == (77, True, [])


def test_what_was_allowed_is_judged_again_while_another_is_awaited(project):
    (first, _), (second, _) = project.add("a"), project.add("b", approve=False)
    words = ["check", first, second, "--json", "--wait"]
    done = while_waiting(project, words, lambda: project.registry.revoke(first))
    assert (done.code, [v["reason"] for v in done.json["verdicts"]]) == (
        77,
        ["revoked", "not_approved"],
    )


def test_the_limit_ends_it_with_124(project):
    name, _ = project.add(approve=False)
    verdict = project.refusal("--wait", "1", name, "--receipt", "r.json", code=124)
    assert (verdict["code"], verdict["reason"]) == ("timed_out", "not_approved")
    assert read_json("r.json")["outcome"] == "refused"
    assert project("check", name, "--wait", "0").code == 124
    several = project("check", name, name, "--json", "--wait", "0")
    assert (several.code, several.json["allowed"]) == (124, False)


def test_other_refusals_come_at_once(project):
    _, base = project.add("base")
    above, _ = project.add("above", needs(base=base))
    unchecked, _ = project.add("unchecked", CHECK)
    project.registry.revoke(base, "looks like (not_approved)")
    for ref in (base, above, unchecked, "absent"):
        done = project("check", "--wait", "30", ref)
        assert (done.code, "waiting" in done.err) == (77, False)
    project.front.away = True
    assert project("check", "--wait", "30", above).code == 75


@pytest.mark.parametrize(
    ("words", "seconds", "refs"),
    [
        ("--wait a", 600, ["a"]),
        ("a --wait", 600, ["a"]),
        ("--wait 30 a", 30, ["a"]),
        ("a --wait=2h", 7200, ["a"]),
        ("--wait a b", 600, ["a", "b"]),
        ("a --wait b", 600, ["a", "b"]),
        ("--wait 3d-print", 600, ["3d-print"]),
    ],
)
def test_the_word_after_wait_is_a_span_or_a_reference(words, seconds, refs):
    args = build_parser(["check"]).parse_args(["check", *words.split()])
    assert (args.wait, args.refs) == (seconds, refs)


@pytest.mark.parametrize("span", ["30min", "1.5h", "1h30m", "-5"])
def test_a_mistyped_span_is_not_taken_for_a_name(cli, span):
    assert cli("check", "a", "--json", "--wait", span).json["code"] == "bad_time"
