"""What a signer is told that a trust change does."""

import pytest

from registry.content.review.describe import rule_settings
from registry.content.review.trust_changes import effects_of, set_rule
from registry.core.policy import Rule
from registry.core.signatures import ENROL_NAMESPACE
from registry.core.statements import Compromise, Enrol, enrolment_message
from registry.testing.keys import SoftwareKey
from tests.support.history import History
from tests.support.registries import HELLO, enrol
from tests.support.registries import set_rule as sign_rule


def whole_log(registry):
    with registry.session() as session:
        return session.whole_log()


def test_it_names_the_approvals_and_signatures_that_would_be_lost(sqlite_registry):
    registry = sqlite_registry
    bob, cat = enrol(registry, "Bob"), enrol(registry, "Cat")
    sign_rule(registry, quorum=2)
    sign_rule(registry, registry.key, cat, prefix="prod", quorum=1, approvers=("Ada",))
    for name, keys in {"his": (bob, cat), "theirs": (registry.key, cat), "half": (bob,)}.items():
        registry.publish(name, HELLO)
        for key in keys:
            registry.approve(name, key=key)
    log = whole_log(registry)
    trust = log.trust

    marking = effects_of(log, Compromise(trust.last_change, bob.key.id, 1, trust.policy))
    assert [(each.name, each.void) for each in marking.approvals] == [("his", True)]
    assert "Signatures that wait for a quorum lapse for: half." in marking.warnings
    elsewhere = effects_of(log, set_rule(trust, "prod", checks="required"))
    assert not any("lapse" in warning for warning in elsewhere.warnings)

    new = SoftwareKey()
    proof = new.sign(ENROL_NAMESPACE, enrolment_message(log.pin, "Dan", new.key))
    facts = dict(effects_of(log, Enrol(trust.last_change, "Dan", new.key, proof)).facts)
    assert facts["May approve"] == "every name, but not prod/"


def test_marking_the_last_key_alone_says_that_the_quorum_is_lost():
    log = History().log
    (key,) = log.trust.keys
    warnings = effects_of(log, Compromise(log.trust.last_change, key, 1)).warnings
    assert any("reset-trust" in warning for warning in warnings)


@pytest.mark.parametrize(("one", "other"), [(("everyone",), None), (("A, B",), ("A", "B"))])
def test_no_name_makes_two_lists_of_approvers_look_alike(one, other):
    assert rule_settings(Rule(approvers=one)) != rule_settings(Rule(approvers=other))
