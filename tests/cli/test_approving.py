"""Batches, roll-backs, renewals and rejections in a terminal, with the real ssh-keygen."""

import time

import pytest

from registry.core.times import DAY, parse_time
from registry.sdk.approve import SshKey
from tests.support.registries import EDITED, HELLO, head_seq, reasons, set_rule
from tests.support.teams import trust_of

OK = ("ok", "ok")


@pytest.fixture
def log_grows_at_first_touch(team, monkeypatch):
    """Call it with what someone else does while the security key blinks."""

    def arrange(meanwhile):
        sign, waiting = SshKey.sign, [meanwhile]

        def slow_touch(*arguments):
            while waiting:
                waiting.pop()()
            return sign(*arguments)

        monkeypatch.setattr(SshKey, "sign", slow_touch)

    return arrange


def test_pending_signs_in_one_entry_all_that_this_person_may(team):
    registry, bob, cat = team.registry, team.add("Bob"), team.add("Cat")
    set_rule(registry, prefix="adas", approvers=("Ada",))
    set_rule(registry, prefix="pair", quorum=2)
    for name in ("one", "two", "pair/x", "adas/x"):
        registry.publish(name, HELLO)
    assert team.refusal("approve", "--pending", key=bob) == "needs_confirmation"

    before = head_seq(registry)
    signed = team.do("approve", "--pending", key=bob, stdin="y\n")["items"]
    assert {i["name"]: i["approved"] for i in signed} == {"one": True, "two": True, "pair/x": False}
    assert head_seq(registry) == before + 1
    assert team.do("approve", "--pending", key=bob)["items"] == []
    team.do("approve", "--pending", key=cat, stdin="y\n")
    assert reasons(registry, "pair/x") == OK
    assert reasons(registry, "adas/x") == ("not_approved", "not_approved")


def test_rolling_back_and_revoking_what_it_replaces(team):
    registry, ada = team.registry, team.add("Ada")
    old = registry.publish("hello", HELLO)
    registry.approve("hello")
    new = registry.publish("hello", EDITED)
    registry.approve("hello")

    team.do("approve", f"hello@{old}", key=ada)
    assert team.do("check", "hello")["digest"] == new
    assert "is a roll-back" in team.run("approve", f"hello@{old}", "--roll-back", key=ada).out
    assert team.do("check", "hello")["digest"] == old
    assert reasons(registry, f"hello@{new}") == OK

    registry.publish("hello", HELLO | {"more.md": "More\n"})
    team.do("approve", "hello", "--revoke-earlier", key=ada, stdin="y\n")
    assert reasons(registry, "hello") == OK
    for digest in (old, new):
        assert reasons(registry, f"hello@{digest}") == ("revoked", "revoked")


def test_an_approval_near_its_expiry_is_offered_and_renewed(team):
    registry, ada = team.registry, team.add("Ada")
    registry.publish("hello", HELLO)
    team.do("approve", "hello", "--expires", "1d", key=ada, stdin="y\n")
    assert parse_time(team.do("check", "hello")["valid_until"]) <= time.time() + DAY
    team.do("approve", "--pending", "--expires", "90d", key=ada, stdin="y\n")
    assert parse_time(team.do("check", "hello")["valid_until"]) > time.time() + 89 * DAY


def test_the_publishers_next_check_shows_a_rejections_note(team):
    registry = team.registry
    registry.publish("hello", HELLO)
    registry.approve("hello")
    registry.publish("hello", EDITED)
    team.do("reject", "hello", "--reason", "Say what changed.")
    checked = team.run("check", "hello", token=registry.create_token("publish"))
    assert checked.code == 77
    assert "refused (rejected)" in checked.out + checked.err
    assert "Say what changed." in checked.out + checked.err
    assert reasons(registry, "hello@approved") == OK


def test_a_head_that_moves_is_shown_before_signing_again(team, log_grows_at_first_touch):
    registry, ada = team.registry, team.add("Ada")
    ref = f"hello@{registry.publish('hello', HELLO)}"
    registry.publish("other", EDITED)

    log_grows_at_first_touch(lambda: registry.revoke("other", "first"))
    assert team.run("approve", ref, "--json", key=ada).json["code"] == "head_moved"
    assert reasons(registry, "hello") == ("not_approved", "not_approved")

    log_grows_at_first_touch(lambda: registry.revoke("other", "second"))
    done = team.run("approve", ref, key=ada, stdin="y\n")
    assert "revoked other@" in done.err
    assert "second" in done.err
    assert reasons(registry, "hello") == OK


def test_a_policy_change_keeps_one_that_came_in_meanwhile(team, log_grows_at_first_touch):
    registry, ada = team.registry, team.add("Ada")
    log_grows_at_first_touch(lambda: set_rule(registry, checks="required"))
    team.do("policy", "set", "team", "--max-life", "1d", key=ada, stdin="y\ny\ny\n")
    assert [rule.checks for rule in trust_of(registry).policy.rules] == ["required", "required"]
