"""Trust changes: who may make them, enrolment, retirement, policy and compromise."""

import pytest

from registry.core.policy import Policy, Rule
from registry.core.signatures import ENROL_NAMESPACE, LOG_NAMESPACE
from registry.core.statements import Compromise, Refuse, Retire, enrolment_message, proposal_id
from registry.testing.keys import SoftwareKey
from tests.support.history import NAME, ORIGIN, V1, V2, History, refused


@pytest.fixture
def team():
    return History("ann#2", "bob", "cat", quorum=2)


class TestGovernors:
    def test_a_change_takes_the_highest_quorum_in_force(self):
        history = History("ann#2", "bob")
        history.set_policy(Rule("vault", quorum=2))
        change = history.enrolment("dan")
        history.sign(change, "ann ann ann#2")
        assert history.state("dan") == "not enrolled"
        proposal = history.trust.proposals[proposal_id(change)]
        assert (proposal.change, len(proposal.signatures)) == (change, 2)
        history.sign(change, "bob")
        assert (history.state("dan"), history.trust.proposals) == ("active", {})

    def test_each_key_is_dated_by_the_entry_that_enrolled_it(self):
        history = History("bob")
        assert [key.seq for key in history.trust.keys.values()] == [1, 2]

    def test_one_person_cannot_lower_a_quorum(self, team):
        team.set_policy(Rule(quorum=1), by="ann ann#2")
        team.release(V1)
        assert team.reason() == "quorum_pending"

    def test_a_new_key_cannot_sign_itself_in(self, team):
        with refused("unknown_key"):
            team.enrol("dan", by="ann dan")

    def test_only_governors_sign(self, team):
        team.set_policy(Rule(), governors=("ann",), by="ann bob")
        with refused("not_eligible"):
            team.set_policy(Rule(), by="bob")

    def test_they_sign_the_same_body_and_proposals_wait_side_by_side(self, team):
        team.retire("cat", by="ann")
        team.retire("ann#2", by="bob")
        assert team.state("cat") == team.state("ann#2") == "active"
        team.retire("cat", by="bob")
        assert (team.state("cat"), team.state("ann#2")) == ("retired", "active")

    def test_a_half_signed_change_lapses_at_the_next(self, team):
        change = Retire(team.after, team.id("cat"))
        team.sign(change, "ann")
        team.enrol("dan", by="bob cat")
        with refused("stale_change"):
            team.sign(change, "bob")
        team.retire("cat", by="bob")
        assert team.state("cat") == "active"

    def test_a_rejected_change_loses_its_signatures(self, team):
        change, other = team.enrolment("dan"), team.enrolment("eve")
        team.sign(change, "ann")
        team.sign(other, "ann")
        team.append(team.unsigned(Refuse("rejected", "", (), (proposal_id(change),))))
        assert list(team.trust.proposals) == [proposal_id(other)]
        team.sign(change, "bob")
        assert team.state("dan") == "not enrolled"

    def test_verification_for_any_name_is_needed_for_changes_but_not_own_markings(self):
        history = History(first_key=SoftwareKey())
        history.set_policy(Rule("vault", require_uv=True), verified=False)
        with refused("no_verification"):
            history.set_policy(Rule(), verified=False)
        history.mark_own("ann", since=1, verified=False)
        assert history.state("ann") == "compromised"


class TestEnrolment:
    @pytest.mark.parametrize("changed", ["pin", "person", "origin", "rp_id", "namespace", "signer"])
    def test_the_proof_covers_registry_person_and_key(self, changed):
        history = History()
        change = history.enrolment("bob")
        key = change.key._replace(**{changed: "x"} if changed in ("origin", "rp_id") else {})
        message = enrolment_message(
            V1 if changed == "pin" else history.pin, "eve" if changed == "person" else "bob", key
        )
        signing = history.keys["ann" if changed == "signer" else "bob"]
        proof = signing.sign(LOG_NAMESPACE if changed == "namespace" else ENROL_NAMESPACE, message)
        with refused("bad_signature"):
            history.sign(change._replace(proof=proof))

    def test_the_proof_needs_a_touch(self):
        history = History()
        with refused("no_presence"):
            history.sign(history.enrolment("bob", present=False))

    def test_the_proof_outlasts_the_head(self):
        history = History()
        change = history.enrolment("bob")
        history.enrol("cat")
        history.sign(change._replace(after=history.after))
        assert history.state("bob") == "active"

    def test_a_key_enrols_once_however_it_is_wrapped(self):
        history = History("bob")
        history.retire("bob")
        again = history.keys["bob"]
        again.key = again.key._replace(kind="ssh", rp_id="ssh:", origin=None, credential=None)
        with refused("key_reused"):
            history.enrol("eve", key=again)

    def test_a_credential_id_belongs_to_one_key(self):
        history, shadow = History(), SoftwareKey(ORIGIN)
        history.enrol("bob", key=SoftwareKey())
        history.enrol("cat", key=SoftwareKey())
        shadow.key = shadow.key._replace(credential=history.keys["ann"].key.credential)
        with refused("key_reused"):
            history.enrol("eve", key=shadow)

    def test_a_name_cannot_differ_from_another_in_case_alone(self):
        with refused("similar_name"):
            History("Ann")


class TestRetirement:
    def test_it_stops_the_key_and_keeps_its_approvals(self):
        history = History("bob")
        history.release(V1, by="bob")
        history.retire("bob")
        assert history.reason() == "ok"
        for attempt in (
            lambda: history.approve(V2, by="bob"),
            lambda: history.enrol("eve", by="bob"),
            lambda: history.mark_own("bob", since=1),
            lambda: history.retire("bob"),
        ):
            with refused("key_removed"):
                attempt()

    def test_only_an_enrolled_key_is_removed(self, team):
        for change in Retire(team.after, V1), Compromise(team.after, V1, 1):
            with refused("unknown_key"):
                team.sign(change)


class TestReachableQuorums:
    def test_the_last_key_stays(self):
        with refused("quorum_unreachable"):
            History().retire("ann")

    @pytest.mark.parametrize(
        "policy", [{"rules": (Rule(), Rule("x", approvers=("bob",)))}, {"governors": ("bob",)}]
    )
    def test_a_needed_key_stays(self, policy):
        history = History("bob")
        history.set_policy(*policy.get("rules", ()), governors=policy.get("governors"))
        assert [each.person for each in history.trust.indispensable_keys()] == ["bob"]
        with refused("quorum_unreachable"):
            history.retire("bob")

    @pytest.mark.parametrize(
        ("rule", "governors", "code"),
        [
            (Rule(quorum=4), None, "quorum_unreachable"),
            (Rule("x", quorum=2, approvers=("ann",)), None, "quorum_unreachable"),
            (Rule("x", quorum=2), ("ann",), "quorum_unreachable"),
            (Rule(approvers=("ann", "eve")), None, "unknown_person"),
            (Rule(), ("ann", "eve"), "unknown_person"),
        ],
    )
    def test_policy_asks_only_what_enrolled_people_can_give(self, team, rule, governors, code):
        with refused(code):
            team.set_policy(rule, governors=governors)

    def test_a_quorum_already_lost_blocks_no_retirement(self):
        history = History("bob", "cat")
        history.set_policy(Rule("x", approvers=("bob",)))
        history.mark_own("bob", since=1)
        assert history.trust.unreachable_quorums() == ["approvals under x/"]
        assert history.trust.indispensable_keys() == []
        history.retire("cat")
        assert history.state("cat") == "retired"


class TestCompromise:
    def test_it_voids_from_that_entry_on(self):
        history = History("bob")
        history.release(V1, by="bob")
        history.compromise("bob", since=history.release(V2, by="bob"))
        assert history.reason() == history.reason(f"{NAME}@approved") == "approval_void"
        assert history.reason(f"{NAME}@{V2}") == "approval_void"
        assert history.reason(f"{NAME}@{V1}") == "ok"
        history.approve(V2)
        assert history.reason() == "ok"

    def test_it_voids_only_what_falls_below_its_quorum(self, team):
        team.release(V1, by="ann bob")
        team.release(V2, by="ann ann#2 bob")
        team.compromise("ann", since=1, by="ann#2 bob", kept="ann#2 bob cat")
        assert (team.reason(f"{NAME}@{V1}"), team.reason()) == ("approval_void", "ok")

    def test_a_retired_key_can_be_marked_and_the_earliest_mark_holds(self):
        history = History("bob")
        seq = history.release(V1, by="bob")
        retired = history.retire("bob")
        for since, reason in (seq + 1, "ok"), (seq, "approval_void"), (seq + 1, "approval_void"):
            history.compromise("bob", since)
            assert history.reason() == reason
        assert history.trust.keys[history.id("bob")].removed == retired

    def test_it_starts_no_later_than_itself(self, team):
        with refused("bad_statement"):
            team.mark_own("bob", since=team.seq + 2)

    def test_a_void_lift_puts_the_refusal_back(self):
        history = History("bob")
        history.release(V1)
        history.refuse(V1)
        seq = history.approve(V1, by="bob")
        history.approve(V1)
        history.compromise("bob", seq)
        assert history.reason() == "revoked"

    def test_a_later_lift_does_not_cover_a_refusal_that_it_never_named(self):
        history = History("bob")
        history.release(V1)
        first = history.refuse(V1)
        seq = history.approve(V1, by="bob")
        history.refuse(V1)
        history.approve(V1)
        history.compromise("bob", seq)
        assert (history.reason(), history.item(V1).lifts) == ("revoked", (first,))

    def test_a_refusal_that_comes_back_lapses_pending_signatures(self, team):
        team.publish(V1)
        team.refuse(V1)
        seq = team.approve(V1, by="ann bob")
        team.approve(V1, by="cat")
        team.mark_own("bob", seq)
        assert team.log.record(NAME).pending == {}

    def test_a_void_move_is_not_repaired_by_renewing_the_pinned_digest(self):
        history = History("bob")
        seq = history.release(V1, by="bob")
        history.sign(history.approval(V1, current=False))
        history.compromise("bob", seq)
        assert (history.reason(), history.reason(f"{NAME}@{V1}")) == ("approval_void", "ok")
        history.publish(V2)
        history.sign(history.approval(V2, current=False))
        assert history.reason() == "content_changed"

    @pytest.fixture
    def stolen(self):
        """`bob` enrols `cat`; from entry 4 on a thief enrols `eve`, who enrols `fay`."""
        history = History("bob")
        history.enrol("cat", by="bob")
        history.enrol("eve", by="bob")
        history.enrol("fay", by="eve")
        history.release(V1, by="eve")
        history.release(V2, by="fay")
        return history

    @pytest.mark.parametrize(
        ("kept", "void"), [("", ""), ("", "eve"), ("cat", "eve fay"), ("eve", "eve fay")]
    )
    def test_exactly_the_descendants_are_marked(self, stolen, kept, void):
        with refused("bad_descendants"):
            stolen.compromise("bob", 4, kept=kept, void=void)

    def test_void_descendants_lose_all_they_signed_and_kept_ones_nothing(self, stolen):
        stolen.compromise("bob", 4, kept="fay", void="eve")
        assert (stolen.reason(f"{NAME}@{V1}"), stolen.reason()) == ("approval_void", "ok")
        assert [stolen.state(each) for each in ("cat", "eve", "fay")] == [
            "active",
            "compromised",
            "active",
        ]

    @pytest.mark.parametrize("signer", ["bob", "eve"])
    def test_a_disowned_key_does_not_sign_the_marking(self, stolen, signer):
        with refused("not_eligible"):
            stolen.compromise("bob", 4, by=signer, void="eve fay")

    def test_it_restates_a_policy_that_can_be_met(self, stolen):
        stolen.set_policy(Rule(approvers=("eve",)), by="bob")
        with refused("quorum_unreachable"):
            stolen.compromise("bob", 4, void="eve fay")
        stolen.compromise("bob", 4, void="eve fay", policy=Policy())
        assert stolen.trust.policy == Policy()

    def test_an_owner_marks_alone_even_if_that_loses_the_quorum(self):
        history = History("bob", quorum=2)
        policy = history.trust.policy
        history.mark_own("ann", since=1)
        assert (history.state("ann"), history.state("bob")) == ("compromised", "active")
        assert history.trust.policy == policy
        assert history.trust.unreachable_quorums() == ["approvals", "trust changes"]

    def test_an_owner_need_not_be_a_governor(self, team):
        team.set_policy(Rule(), governors=("bob",), by="ann bob")
        team.mark_own("ann", since=1, by="ann#2")
        assert team.state("ann") == "compromised"

    def test_no_one_else_marks_alone(self, team):
        with refused("not_eligible"):
            team.mark_own("ann", since=1, by="bob")
        team.compromise("cat", since=1, by="bob")
        assert team.state("cat") == "active"

    def test_an_owner_marks_a_key_once(self, team):
        team.mark_own("ann", since=3, by="ann#2")
        with refused("key_removed"):
            team.mark_own("ann", since=2, by="ann#2")

    def test_one_person_cannot_restate_the_policy_by_marking_their_own_key(self, team):
        team.compromise("ann", since=team.seq + 1, by="ann#2", policy=Policy())
        assert (team.state("ann"), team.trust.policy.rule_for(NAME).quorum) == ("active", 2)
