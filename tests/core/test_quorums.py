"""One person cannot do what takes two, by way of a laxer rule or a colleague's old signature."""

from registry.core.policy import Rule
from tests.support.history import NAME, START, V1, History


def test_a_quorum_under_one_prefix_is_not_dropped_by_one_person():
    history = History("bob")
    history.set_policy(Rule("vault", quorum=2))
    history.set_policy(Rule(), by="ann")
    assert history.trust.policy.rule_for("vault/keys").quorum == 2


def test_a_signature_that_has_counted_does_not_count_again():
    team = History("bob", quorum=2)
    team.release(V1, by="ann bob")
    renewal = team.approval(V1)
    team.sign(renewal, "ann")
    team.sign(renewal._replace(expires=START + 10), "bob")
    team.sign(renewal, "bob")
    assert team.reason(NAME, at=START + 10) == "expired"
