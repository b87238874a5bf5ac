"""The chain: where a log starts, what may follow, and replaying only part of it."""

import pytest

from registry.core.log import Log
from registry.core.policy import Rule
from registry.core.statements import Approve, Genesis, Head, Pair, Refuse, Signer, proposal_id
from registry.testing.keys import SoftwareKey
from tests.support.history import NAME, ORIGIN, V1, V2, History, refused


@pytest.fixture
def history():
    history = History("bob")
    history.publish(V1)
    return history


def test_a_log_starts_with_the_genesis_that_its_pin_names(history):
    with refused("broken_chain"):
        Log.replay(history.pin, [])
    with refused("wrong_registry"):
        Log.replay(History().pin, history.entries[:1])
    with refused("broken_chain"):
        Log.replay(history.entries[1].hash, history.entries[1:])


def test_a_genesis_is_signed_by_its_own_key(history):
    genesis = history.entries[0]
    with refused("bad_signature"):
        Log.replay(history.pin, [history.signed(genesis.data, "bob")])
    renamed = history.reworded(genesis, "bob", signer=history.signer("bob")._asdict())
    with refused("unknown_key"):
        Log.replay(renamed.hash, [renamed])


def test_a_second_genesis_is_refused(history):
    with refused("already_initialised"):
        history.append(History().entries[0])
    with refused("bad_statement"):
        history.sign(Genesis(bytes(32), history.keys["ann"].key))


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"registry": V1}, "wrong_registry"),
        ({"prev": V1}, "broken_chain"),
        ({"seq": 2}, "broken_chain"),
        ({"seq": 4}, "broken_chain"),
        ({"version": 2}, "unknown_format"),
        ({"type": "pardon"}, "unknown_format"),
    ],
)
def test_a_well_signed_statement_must_fit_its_place(history, fields, code):
    with refused(code):
        history.append(history.reworded(history.entry(history.approval(V1)), **fields))


def test_an_approval_cannot_be_replayed_after_a_revocation(history):
    history.approve(V1)
    old = history.entries[-1]
    history.refuse(V1)
    with refused("broken_chain"):
        history.append(old)
    with refused("bad_signature"):
        history.append(history.entry(history.approval(V1))._replace(signature=old.signature))
    assert history.reason() == "revoked"


@pytest.mark.parametrize(("old", "new"), [(V1, V2), (NAME, "team/other")])
def test_a_signature_does_not_move_to_another_digest_or_name(history, old, new):
    entry = history.entry(history.approval(V1))
    with refused("bad_signature"):
        history.append(entry._replace(data=entry.data.replace(old.encode(), new.encode())))


def test_an_entry_does_not_move_to_another_registry_with_the_same_key(history):
    twin = History(first_key=history.keys["ann"])
    genesis = twin.reworded(twin.entries[0], time="2030-01-01T00:00:00Z")
    with refused("wrong_registry"):
        Log.replay(genesis.hash, [genesis, history.entries[1]])


def test_only_a_key_enrolled_for_the_signer_counts(history):
    history.keys["eve"] = history.keys["ann#2"] = SoftwareKey(ORIGIN)
    history.keys["bob#stolen"] = history.keys["ann"]
    for key_name in "eve", "ann#2", "bob#stolen":
        with refused("unknown_key"):
            history.approve(V1, by=key_name)
    with refused("bad_signature"):
        history.append(history.signed(history.entry(history.approval(V1)).data, "bob"))


def test_only_a_refusal_goes_unsigned(history):
    with refused("bad_statement"):
        history.append(history.entry(history.approval(V1))._replace(signature=None))
    refusal = Refuse("revoked", "", (Pair(NAME, V1),))
    with refused("bad_statement"):
        history.sign(refusal)
    with refused("bad_statement"):
        history.append(history.signed(history.log.draft(Signer("ann", None), refusal, 0), "ann"))


def test_order_is_by_number_and_not_by_time(history):
    history.approve(V1)
    history.release(V2, time=history.now - 1000)
    assert history.log.record(NAME).current == V2


def test_extending_leaves_the_earlier_log_as_it_was(history):
    history.approve(V1)
    history.set_policy(Rule(quorum=2))
    history.refuse(V2)
    earlier, snapshot = history.log, Log.replay(history.pin, history.entries)
    history.refuse(V1)
    history.release(V2, by="ann bob")
    history.approve(V1)
    history.enrol("cat", by="ann bob")
    for part in "approvals", "refusals", "pending", "moved_by":
        assert getattr(earlier.record(NAME), part) == getattr(snapshot.record(NAME), part)
    assert (earlier.trust, earlier.head) == (snapshot.trust, snapshot.head)


class TestPartOfALog:
    @pytest.fixture
    def history(self):
        """Entry 5 is the policy, 6 and 7 approve NAME, and the rest concern another name."""
        history = History("bob")
        history.release(V1, name="other")
        history.refuse(V1, name="other")
        history.set_policy(Rule(quorum=2))
        history.publish(V1)
        history.sign(
            Approve(history.after, (history.item(V1), history.item(V1, "other"))), "ann bob"
        )
        history.refuse(V2, name="other")
        return history

    def replay(self, history, entries, head=None):
        return Log.replay_excerpt(history.pin, head or history.log.head, entries, [NAME])

    def test_it_gives_the_same_verdict(self, history):
        whole, entries = history.verdict(), history.excerpt(NAME)
        assert whole.allowed
        assert len(entries) == 5
        for log in self.replay(history, entries), Log.replay(history.pin, history.entries, [NAME]):
            history.log = log.extended([])
            assert history.verdict() == whole
            assert list(log.records) == [NAME]
            with pytest.raises(LookupError):
                history.log.record("other")

    def test_a_refusal_of_a_followed_name_holds(self, history):
        history.refuse(V1)
        history.log = self.replay(history, history.excerpt(NAME))
        assert history.reason() == "revoked"

    def test_it_is_not_empty(self, history):
        with refused("broken_chain"):
            self.replay(history, [])

    def test_leaving_out_the_policy_does_not_lower_the_quorum(self, history):
        with refused("stale_change"):
            self.replay(history, [history.entries[i] for i in (0, 1, 5)])

    def test_leaving_out_an_enrolment_is_refused(self, history):
        with refused("stale_change"):
            self.replay(history, [history.entries[i] for i in (0, 4, 5, 6)])

    def test_leaving_out_a_retirement_is_refused(self, history):
        history.enrol("cat", by="ann bob")
        history.retire("cat", by="ann bob")
        history.approve(V1)
        entries = history.excerpt(NAME)
        for left_out in entries[-5:-1]:
            with refused("stale_change"):
                self.replay(history, [entry for entry in entries if entry != left_out])

    def test_a_rejected_proposal_is_part_of_every_excerpt(self, history):
        change = history.enrolment("cat")
        history.sign(change, "ann")
        history.append(history.unsigned(Refuse("rejected", "", (), (proposal_id(change),))))
        history.sign(change, "bob")
        assert self.replay(history, history.excerpt(NAME)).trust == history.trust

    @pytest.mark.parametrize("order", [(0, 1, 4, 5, 5), (0, 1, 4, 6, 5)])
    def test_entries_count_once_and_in_order(self, history, order):
        with refused("broken_chain"):
            self.replay(history, [history.entries[i] for i in order])

    def test_neighbours_must_link(self, history):
        *earlier, last = history.excerpt(NAME)
        with refused("broken_chain"):
            self.replay(history, [*earlier, history.reworded(last, "bob", prev=V1)])

    def test_signatures_are_checked_again(self, history):
        *earlier, last = history.excerpt(NAME)
        with refused("bad_signature"):
            self.replay(history, [*earlier, last._replace(signature=earlier[-1].signature)])

    def test_it_ends_no_later_than_its_head(self, history):
        entries = history.excerpt(NAME)
        assert self.replay(history, entries, Head(7, entries[-1].hash)).head.seq == 7
        for head in Head(6, entries[-2].hash), Head(7, V1):
            with refused("broken_chain"):
                self.replay(history, entries, head)

    def test_policy_is_checked_for_names_that_are_not_followed(self):
        history = History("bob")
        history.set_policy(Rule("other", approvers=("ann",)))
        entry = history.entry(history.approval(V1, "other"), "bob")
        with refused("not_eligible"):
            Log.replay(history.pin, [*history.entries, entry], [NAME])
