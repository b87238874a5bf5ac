"""People and keys in a terminal, with the real ssh-keygen."""

import threading
import time

import pytest

from registry.core.policy import Policy, Rule
from registry.core.signatures import ENROL_NAMESPACE
from registry.core.statements import Retire, SetPolicy, enrolment_message
from registry.errors import RegistryError
from registry.sdk.approve import SshKey
from registry.server.auth import invitations
from registry.testing.keys import SoftwareKey
from tests.support.registries import EDITED, HELLO, change_trust, enrol, head_seq, reasons, set_rule
from tests.support.teams import key_id, trust_of

OK, VOID = ("ok", "ok"), ("approval_void", "approval_void")


def test_an_invitation_enrols_nothing_until_a_governor_signs(team, cli, new_ssh_key):
    ada, bob = team.add("Ada"), new_ssh_key("ed25519-sk")
    team.registry.publish("hello", HELLO)
    link = team.do("approver", "invite", "Bob")["link"]

    joined = cli("approver", "join", link, "--ssh-key", bob, stdin="y\n")
    assert key_id(bob) in joined.out
    assert key_id(bob) in team.run("approver", "pending").out
    assert team.refusal("approve", "hello", key=bob, stdin="y\n") == "unknown_key"
    again = cli("approver", "join", link, "--ssh-key", new_ssh_key(), "--yes", "--json")
    assert again.json["code"] == "bad_invitation"

    assert team.refusal("approver", "enrol", key_id(ada), "--yes", key=ada) == "unknown_key"
    enrolled = team.run("approver", "enrol", key_id(bob), key=ada, stdin="y\n")
    assert key_id(bob) in enrolled.out
    assert "a new person" in enrolled.out
    team.do("approve", "hello", key=bob, stdin="y\n")
    assert reasons(team.registry, "hello") == OK
    assert team.do("approver", "pending") == {"changes": [], "invitations": []}


def test_join_refuses_a_broken_link_a_withdrawn_one_and_another_pin(team, cli, new_ssh_key):
    made, key = team.do("approver", "invite", "Bob"), new_ssh_key()

    def join(link, **env):
        return cli("approver", "join", link, "--ssh-key", key, "--yes", "--json", env=env).json

    assert join(made["link"].partition("?")[0])["code"] == "bad_link"
    assert join(made["link"], REGISTRY_PIN="sha256:" + "0" * 64)["code"] == "wrong_registry"
    team.do("approver", "uninvite", made["id"])
    assert join(made["link"])["code"] == "bad_invitation"


def test_nothing_is_signed_without_a_yes_or_a_key(team):
    ada = team.add("Ada")
    retire = ("approver", "retire", team.registry.key.key.id)
    assert team.refusal(*retire, key=ada) == "needs_confirmation"
    assert team.refusal(*retire, key=ada, stdin="n\n") == "declined"
    assert team.refusal(*retire, "--yes") == "no_key"


def test_a_second_key_ends_the_warning_and_survives_the_loss_of_the_first(team, new_ssh_key):
    registry, first, spare = team.registry, team.add("Ada"), new_ssh_key("ed25519-sk")
    retired = team.do("approver", "retire", registry.key.key.id, "--yes", key=first)
    assert key_id(first)[:19] in retired["change"]["warnings"][0]
    assert team.refusal("approver", "retire", key_id(first), "--yes", key=first) == (
        "quorum_unreachable"
    )
    team.do("approver", "add-key", spare, "--yes", key=first)
    assert team.do("approver", "list")["warnings"] == []

    registry.publish("old", HELLO)
    registry.publish("waits", EDITED)
    registry.approve("old", key=SshKey(first))
    team.do("approver", "retire", key_id(first), "--yes", key=spare)
    assert reasons(registry, "old") == OK
    assert reasons(registry, "waits") == ("not_approved", "not_approved")
    assert team.refusal("approve", "waits", key=first, stdin="y\n") == "key_removed"
    states = [each["state"] for each in team.do("approver", "list")["items"]]
    assert states == ["retired", "retired", "active"]


def test_add_key_waits_for_a_passkey_and_always_asks(team, monkeypatch):
    registry, ada = team.registry, team.add("Ada")
    passkey, links, link_for = SoftwareKey(registry.url), [], invitations.link_for
    # The link is printed while the command still runs, so it is read where it is made.
    monkeypatch.setattr(invitations, "link_for", lambda *a: links.append(a[1]) or link_for(*a))

    def answer():
        while not links:
            time.sleep(0.01)
        proof = passkey.sign(ENROL_NAMESPACE, enrolment_message(registry.pin, "Ada", passkey.key))
        invitations.answer(registry.context, links[0], passkey.key.to_json(), proof, registry.url)

    assert team.refusal("approver", "add-key", "--yes", key=ada) == "bad_usage"
    browser = threading.Thread(target=answer, daemon=True)
    browser.start()
    done = team.run("approver", "add-key", key=ada, stdin="y\n")
    browser.join()
    assert passkey.key.id in done.out
    assert trust_of(registry).keys[passkey.key.id].person == "Ada"


def test_two_of_three_governors_change_trust(team):
    registry = team.registry
    bob, spare, cat = team.add("Bob"), team.add("Bob"), team.add("Cat")
    set_rule(registry, quorum=2)
    lower = ("policy", "set", "/", "--quorum", "1", "--yes")

    half = team.do(*lower, key=bob)
    change = half["change"]["id"]
    assert not half["complete"]
    assert team.refusal("approver", "sign", change, "--yes", key=spare) == "already_signed"
    team.do("approver", "reject", change, "--reason", "not agreed")
    assert team.refusal("approver", "sign", change, "--yes", key=cat) == "unknown"
    assert trust_of(registry).policy.rules[0].quorum == 2

    team.do(*lower, key=bob)
    assert f"registry approver sign {change}" in team.run("approver", "pending").out
    preview = team.run("approver", "sign", change, key=cat, stdin="y\n").out
    assert "signed so far by Bob" in preview
    assert "* Every name Quorum 2 1" in " ".join(preview.split())
    assert trust_of(registry).policy.rules[0].quorum == 1


def test_a_compromise_settles_approvals_later_keys_and_policy(team):
    registry, ada, bob = team.registry, team.add("Ada"), team.add("Bob")
    for name in ("before", "after", "thiefs", "cats"):
        registry.publish(name, HELLO)
    registry.approve("before", key=SshKey(bob))
    since = head_seq(registry) + 1
    registry.approve("after", key=SshKey(bob))
    thief, cat = team.add("Eve", SshKey(bob)), team.add("Cat", SshKey(bob))
    registry.approve("thiefs", key=SshKey(thief))
    registry.approve("cats", key=SshKey(cat))
    set_rule(registry, SshKey(bob), prefix="prod", approvers=("Eve",))

    mark = ("approver", "compromised", key_id(bob), "--since", since)
    assert team.refusal(*mark, "--keep", key_id(cat), "--yes", key=ada) == "bad_descendants"
    mark += ("--keep", key_id(cat), "--void", key_id(thief))
    assert team.refusal(*mark, "--yes", key=ada) == "policy_changed"
    assert team.refusal(*mark, "--policy", "now", "--yes", key=ada) == "quorum_unreachable"
    mark += ("--policy", "before")
    preview = " ".join(team.run(*mark, key=ada, stdin="n\n").out.split())
    for words in ("VOID after@", "VOID thiefs@", "void Eve", "kept Cat", "Approvers Eve everyone"):
        assert words in preview
    assert "before@" not in preview
    assert "cats@" not in preview
    assert reasons(registry, "after") == OK

    team.do(*mark, "--yes", key=ada)
    found = [reasons(registry, name) for name in ("before", "after", "thiefs", "cats")]
    assert found == [OK, VOID, VOID, OK]
    assert len(trust_of(registry).policy.rules) == 1


def test_only_its_owner_marks_a_key_alone(team):
    registry, bob, cat = team.registry, team.add("Bob"), team.add("Cat")
    set_rule(registry, quorum=2)
    registry.publish("hello", HELLO)
    for key in (bob, cat):
        registry.approve("hello", key=SshKey(key))
    mark = ("approver", "compromised", key_id(bob), "--alone", "--yes", "--since")
    assert team.refusal(*mark, 1, key=cat) == "not_eligible"
    assert team.refusal(*mark, 99, key=bob) == "bad_input"
    assert team.do(*mark, 1, key=bob)["complete"]
    assert reasons(registry, "hello") == VOID


def test_a_new_rule_starts_from_the_one_that_covered_its_prefix(team):
    registry, bob = team.registry, team.add("Bob")
    strict = ("--approver", "Bob", "--max-life", "30d", "--checks", "required")
    team.do("policy", "set", "Team/", *strict, "--yes", key=bob)
    team.do("policy", "set", "team/ops", "--checks", "optional", "--yes", key=bob)
    (rule,) = team.do("policy", "show", "team/ops/deploy")["rules"]
    assert (rule["prefix"], rule["approvers"], rule["max_life"]) == ("team/ops", ["Bob"], 2592000)

    ada = team.add("Ada")
    for name in ("team/ops/deploy", "teammate"):
        registry.publish(name, HELLO)
    assert team.refusal("approve", "team/ops/deploy", key=ada, stdin="y\n") == "not_eligible"
    team.do("approve", "teammate", key=ada, stdin="y\n")
    team.do("approve", "team/ops/deploy", key=bob, stdin="y\n")
    assert team.do("check", "team/ops/deploy")["valid_until"] is not None

    opened = team.do("policy", "set", "team", "--everyone", "--max-life", "none", "--yes", key=bob)
    assert "team/ops/ has a rule of its own" in opened["change"]["warnings"][0]
    team.do("policy", "remove", "team/ops", "--yes", key=bob)
    assert reasons(registry, "team/ops/deploy") == ("checks_required", "checks_required")


def test_a_stricter_setting_reaches_the_rules_below_that_had_copied_the_old_one(team):
    ada = team.add("Ada")
    set_rule(team.registry, prefix="prod", checks="proven")
    set_rule(team.registry, prefix="prod/old", max_life=999)
    strict = ("--max-life=1d", "--checks=required", "--packages=locked", "--approver=Ada")
    for settings in (strict, ("--max-life=none", "--packages=optional", "--everyone")):
        team.do("policy", "set", "/", *settings, "--yes", key=ada)
        assert trust_of(team.registry).policy.rules[1:] == (
            ("prod", 1, ("Ada",), 86400, "proven", False, "locked"),
            ("prod/old", 1, ("Ada",), 999, "required", False, "locked"),
        )


def test_only_governors_change_policy(team):
    ada, bob = team.add("Ada"), team.add("Bob")
    team.do("policy", "governors", "Ada", "--yes", key=bob)
    assert team.refusal("policy", "governors", "--everyone", "--yes", key=bob) == "not_eligible"
    assert team.refusal("approver", "add-key", ada, "--yes", key=bob) == "not_eligible"
    assert "Governors: Ada" in team.run("policy", "show").out
    team.do("policy", "governors", "--everyone", "--yes", key=ada)
    assert team.do("policy", "show")["governors"] is None


def test_requiring_uv_refuses_a_key_that_only_shows_presence(team):
    ada = team.add("Ada")
    # Ada could sign no later change with this key, not even one that undoes this.
    words, before = ("policy", "set", "prod", "--require-uv"), head_seq(team.registry)
    assert "only if it asks for a PIN" in team.run(*words, key=ada, stdin="n\n").out
    assert team.refusal(*words, "--yes", key=ada) == "no_verification"
    assert head_seq(team.registry) == before
    set_rule(team.registry, prefix="prod", require_uv=True)
    team.registry.publish("prod/x", HELLO)
    assert team.refusal("approve", "prod/x", key=ada, stdin="y\n") == "no_verification"


def test_an_unsound_policy_is_refused(team):
    ada = team.add("Ada")
    expected = {
        "set / --quorum 2": "quorum_unreachable",
        "set / --quorum 1": "no_change",
        "set / --approver Nobody": "unknown_person",
        "set / --max-life 0d": "bad_time",
        "set /": "bad_usage",
        "remove /": "bad_input",
        "remove team": "unknown",
    }
    found = {words: team.refusal("policy", *words.split(), "--yes", key=ada) for words in expected}
    assert found == expected


def test_a_mistyped_value_is_refused_before_signing(team):
    ada, long = team.add("Ada"), "x" * 501
    team.registry.publish("hello", HELLO)
    before = head_seq(team.registry)
    for words in (
        ("approve", "hello", "--note", long, "--ssh-key", ada),
        ("revoke", "hello", "--reason", " "),
        ("reject", "hello", "--reason", long),
        ("approver", "invite", ""),
        ("approver", "uninvite", ""),
        ("policy", "set", "/", "--quorum", "5000", "--ssh-key", ada),
        ("token", "create", "ci", "--scope", "read", "--owner", long),
    ):
        done = team.run(*words, stdin="y\n")
        assert (done.code, done.out, "Touch" in done.err) == (64, "", False), words
    assert head_seq(team.registry) == before


def test_no_change_leaves_too_few_governors_whose_keys_ask_for_a_pin(team):
    def is_refused(change, *signers):
        before = trust_of(registry).last_change
        with pytest.raises(RegistryError) as refused:
            change_trust(registry, change, *signers)
        return (refused.value.code, trust_of(registry).last_change) == ("no_verification", before)

    def policy(trust):
        return SetPolicy(trust.last_change, Policy((Rule(quorum=2, require_uv=True),)))

    registry = team.registry
    team.add("Bob")
    assert is_refused(policy)
    cat = enrol(registry, "Cat", key=SoftwareKey())
    change_trust(registry, policy)
    assert is_refused(lambda trust: Retire(trust.last_change, cat.key.id), registry.key, cat)
