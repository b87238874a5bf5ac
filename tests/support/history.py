"""A simulated registry for tests of the trust core: a log to bend, and content to judge."""

import json
from contextlib import contextmanager

import pytest

from registry.core.bundle import digest_of
from registry.core.canonical_json import canonical
from registry.core.log import Log
from registry.core.names import parse_reference
from registry.core.policy import Policy, Rule
from registry.core.signatures import ENROL_NAMESPACE, LOG_NAMESPACE
from registry.core.statements import (
    Approve,
    Compromise,
    Enrol,
    Genesis,
    LogEntry,
    Pair,
    Refuse,
    Retire,
    SetPolicy,
    Signer,
    Statement,
    enrolment_message,
)
from registry.core.verdict import Requirements, decide
from registry.errors import TrustError
from registry.testing.keys import SoftwareKey

ORIGIN = "https://registry.example"
START = 1_800_000_000
NAME = "team/tool"
V1, V2, V3 = (digest_of(content) for content in (b"1", b"2", b"3"))
#: Refusals that an honest signer can meet, and put right.
HAS_REMEDY = {
    *("no_presence", "no_verification", "wrong_origin", "plain_ssh_key"),
    *("stale_change", "bad_lifts", "quorum_unreachable", "unknown_format"),
}


def assert_worded(*texts):
    """What a person is told is there, and has no gap in it."""
    assert all(text and "None" not in text for text in texts), texts


@contextmanager
def refused(code):
    """Expect a TrustError with exactly this code, a message, and any remedy that is due."""
    with pytest.raises(TrustError) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message
    assert_worded(caught.value.message)
    assert caught.value.hint or code not in HAS_REMEDY


def person_of(key_name):
    """Keys are named for their owners: `ann`, `ann#2`."""
    return key_name.partition("#")[0]


class Content:
    """Evidence for a verdict, held in memory. `log_for` gives the log that covers a name."""

    def __init__(self, log_for):
        self.log = log_for
        self.published, self.damaged, self.declarations, self.results = {}, set(), {}, {}

    def newest(self, name):
        return self.published.get(name, [None])[-1]

    def holds(self, name, digest):
        return digest in self.published.get(name, ()) if digest else name in self.published

    def is_damaged(self, digest):
        return digest in self.damaged

    def requirements(self, digest):
        return self.declarations.get(digest, Requirements())

    def health_result(self, digest):
        return self.results.get(digest)


class History:
    """A log that `ann` starts. `by` names the keys that sign, separated by spaces."""

    def __init__(self, *others, quorum=1, first_key=None):
        self.now = START
        self.keys = {"ann": first_key or SoftwareKey(ORIGIN)}
        genesis = Genesis(bytes(32), self.keys["ann"].key)
        data = Statement(None, 1, None, self.signer("ann"), self.now, genesis).encode()
        self.entries = [self.signed(data, "ann")]
        self.pin = self.entries[0].hash
        self.log = Log.replay(self.pin, self.entries)
        self.content = Content(lambda _name: self.log)
        for key_name in others:
            self.enrol(key_name)
        if quorum > 1:
            self.set_policy(Rule(quorum=quorum))

    @property
    def trust(self):
        return self.log.trust

    @property
    def after(self):
        return self.trust.last_change

    @property
    def seq(self):
        return self.log.head.seq

    def id(self, key_name):
        return self.keys[key_name].key.id

    def state(self, key_name):
        enrolled = self.trust.keys.get(self.id(key_name))
        return enrolled.state if enrolled else "not enrolled"

    def signer(self, key_name):
        return Signer(person_of(key_name), self.id(key_name))

    def signed(self, data, by, **bend):
        return LogEntry(data, self.keys[by].sign(LOG_NAMESPACE, data, **bend))

    def entry(self, body, by="ann", *, time=None, **bend):
        """Return the signed entry that would come next, without appending it."""
        data = self.log.draft(self.signer(by), body, self.now if time is None else time)
        return self.signed(data, by, **bend)

    def reworded(self, entry, by="ann", **fields):
        """Change fields of a statement, and sign it properly again."""
        return self.signed(canonical(json.loads(entry.data) | fields), by)

    def append(self, entry):
        self.log = self.log.extended([entry])
        self.entries.append(entry)
        return self.seq

    def sign(self, body, by="ann", **options):
        for key_name in by.split():
            self.append(self.entry(body, key_name, **options))
        return self.seq

    def publish(self, digest, name=NAME, **declared):
        self.content.published.setdefault(name, []).append(digest)
        if declared:
            self.content.declarations[digest] = Requirements(**declared)

    def item(self, digest, name=NAME):
        return self.log.item_for(name, digest, self.content.newest(name))

    def approval(self, digest, name=NAME, expires=None, **changes):
        return Approve(self.after, (self.item(digest, name)._replace(**changes),), "", expires)

    def approve(self, digest, by="ann", name=NAME, expires=None, **options):
        return self.sign(self.approval(digest, name, expires), by, **options)

    def release(self, digest, by="ann", name=NAME, **options):
        """Publish and approve."""
        self.publish(digest, name)
        return self.approve(digest, by, name, **options)

    def unsigned(self, refusal):
        return LogEntry(self.log.draft(Signer("ci", None), refusal, self.now), None)

    def refuse(self, digest, name=NAME, label="revoked", note=""):
        return self.append(self.unsigned(Refuse(label, note, (Pair(name, digest),))))

    def enrolment(self, key_name, key=None, **bend):
        signing = self.keys[key_name] = key or SoftwareKey(ORIGIN)
        person = person_of(key_name)
        message = enrolment_message(self.pin, person, signing.key)
        proof = signing.sign(ENROL_NAMESPACE, message, **bend)
        return Enrol(self.after, person, signing.key, proof)

    def enrol(self, key_name, by="ann", key=None):
        return self.sign(self.enrolment(key_name, key), by)

    def retire(self, key_name, by="ann"):
        return self.sign(Retire(self.after, self.id(key_name)), by)

    def mark_own(self, key_name, since, by=None, **bend):
        return self.sign(Compromise(self.after, self.id(key_name), since), by or key_name, **bend)

    def compromise(self, key_name, since, by="ann", kept="", void="", policy=None):
        marks = (tuple(map(self.id, names.split())) for names in (kept, void))
        policy = policy or self.trust.policy
        return self.sign(Compromise(self.after, self.id(key_name), since, policy, *marks), by)

    def set_policy(self, *rules, governors=None, by="ann", **bend):
        policy = Policy(governors=governors)
        for rule in rules:
            policy = policy.with_rule(rule)
        return self.sign(SetPolicy(self.after, policy), by, **bend)

    def verdict(self, reference=NAME, at=None):
        verdict = decide(self.content, parse_reference(reference), self.now if at is None else at)
        assert_worded(verdict.detail, *([] if verdict.allowed else [verdict.next]))
        return verdict

    def reason(self, reference=NAME, at=None):
        return self.verdict(reference, at).reason

    def excerpt(self, *names):
        """Return the entries that a runner replays for these names."""
        statements = ((entry, Statement.decode(entry.data)) for entry in self.entries)
        return [e for e, s in statements if s.concerns_trust or s.names.intersection(names)]
