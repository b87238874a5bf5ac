"""Random histories, played on the model and on a system under test, which must agree.

A system is a `History` with:

- `versions`, three digests that it can publish;
- `answers(name, references)`, which yields a list of verdicts from each of its judges;
- `close()`, called when a history ends;
- `has_clock`, true if it takes its time from `now` and accepts statements of any date.
"""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from registry.core.policy import Policy, Rule
from registry.core.statements import Approve, Compromise, Item, Retire, SetPolicy
from registry.core.times import DAY
from registry.errors import RegistryError
from tests.support.model import Model, Terms, owner

NAMES = ("team/tool", "teammate")
FOUNDERS = ("ann", "bob", "cat", "ann#2")
NEWCOMERS = ("dan", "bob#2", "eve")

names = st.sampled_from(NAMES)
versions = st.integers(0, 2)
keys = st.integers(0, 11)
signers = st.lists(keys, min_size=1, max_size=4, unique=True)
groups = st.sampled_from([None, None, None, ("ann", "bob"), ("bob", "cat"), ("ann", "cat", "dan")])
terms = st.builds(
    Terms, st.sampled_from([1, 2, 2, 3]), groups, st.sampled_from([None, None, 2 * DAY])
)


def policy_of(rules, governors):
    return Policy(tuple(Rule(prefix, *each) for prefix, each in rules), governors)


class Histories(RuleBasedStateMachine):
    def __init__(self, system, seen):
        super().__init__()
        self.system, self.model, self.seen = system, Model(), seen
        self.enrolments, self.drafts = {}, []

    def key(self, number):
        """Pick an enrolled key: usually an active one, so that most signatures count."""
        pool = sorted(self.model.active if number < 10 else ()) or sorted(self.model.sponsors)
        return pool[number % len(pool)]

    def digest(self, name, number):
        published = list(dict.fromkeys(reversed(self.model.versions(name))))
        return published[number % len(published)]

    def submit(self, expected, body, key, **options):
        try:
            self.system.sign(body, key, **options)
            outcome = "accepted"
        except RegistryError as error:
            outcome = error.code
        assert (outcome == "accepted") == expected, outcome
        assert self.system.seq == self.model.seq
        self.seen[type(body).__name__, expected] += 1

    def change(self, change, body, by):
        for key in map(self.key, by):
            after = self.system.after
            self.submit(self.model.change(key, change), body._replace(after=after), key)
            if self.system.after != after:
                return

    def sign_items(self, wishes, by, days=None, ahead=0):
        time = self.system.now + (ahead if self.system.has_clock else 0)
        expires = days and self.system.now + days * DAY
        body = Approve(self.system.after, tuple(Item(*wish) for wish in wishes), "", expires)
        for key in map(self.key, by):
            self.submit(self.model.approve(key, wishes, time, expires), body, key, time=time)

    @initialize(quorum=st.sampled_from([2, 1]))
    def found(self, quorum):
        for key in FOUNDERS[1:]:
            self.enrol(key, [0])
        self.set_policy(Terms(quorum), None, None, [0])
        for name in NAMES:
            self.publish(name, 0)
        self.approve(NAMES[0], 0, [0, 2], 1, 0)

    @rule(name=names, version=versions)
    def publish(self, name, version):
        self.model.publish(name, self.system.versions[version])
        self.system.publish(self.system.versions[version], name)

    @rule(
        name=names,
        version=versions,
        by=signers,
        days=st.sampled_from([None, 1, 3]),
        ahead=st.sampled_from([0, 0, 0, 300, 301, DAY]),
    )
    def approve(self, name, version, by, days, ahead):
        self.drafts.append(self.model.wish(name, self.digest(name, version)))
        self.sign_items(self.drafts[-1:], by, days, ahead)

    @rule(name=names, version=versions, by=signers)
    def release(self, name, version, by):
        self.publish(name, version)
        self.approve(name, 0, by, None, 0)

    @rule(age=st.integers(0, 3), by=keys)
    def sign_an_earlier_item(self, age, by):
        wish = self.drafts[-1 - age % len(self.drafts)]
        newest = self.model.versions(wish.name)[-1]
        # A server also turns away a valid move that would undo a newer approval unasked.
        if not (wish.current and wish.digest != newest == self.model.current(wish.name)):
            self.sign_items([wish], [by])

    @rule(picks=st.lists(st.tuples(names, versions), min_size=2, max_size=4), by=signers)
    def batch(self, picks, by):
        wishes = (self.model.wish(name, self.digest(name, version)) for name, version in picks)
        self.sign_items(list(dict.fromkeys(wishes)), by)

    @rule(name=names, version=versions, label=st.sampled_from(["revoked", "rejected"]))
    def refuse(self, name, version, label):
        digest = self.digest(name, version)
        if label not in {ban.label for ban in self.model.standing_bans(name, digest)}:
            self.model.refuse(name, digest, label)
            self.system.refuse(digest, name, label)

    @rule(key=st.sampled_from(NEWCOMERS), by=signers)
    def enrol(self, key, by):
        if key not in self.enrolments:
            self.enrolments[key] = self.system.enrolment(key)
        self.change(("enrol", key), self.enrolments[key], by)

    @rule(number=keys, by=signers)
    def retire(self, number, by):
        key = self.key(number)
        self.change(("retire", key), Retire("", self.system.id(key)), by)

    @rule(general=terms, team=st.none() | terms, governors=groups, by=signers)
    def set_policy(self, general, team, governors, by):
        rules = (("", general), ("team", team)) if team else (("", general),)
        self.change(
            ("set_policy", rules, governors), SetPolicy("", policy_of(rules, governors)), by
        )

    @rule(
        number=keys,
        back=st.integers(-2, 12),
        by=signers,
        void=st.integers(0, 7),
        alone=st.booleans(),
    )
    def compromise(self, number, back, by, void, alone):
        key, since = self.key(number), max(1, self.model.seq - back)
        body = Compromise("", self.system.id(key), since)
        if alone:
            by = [n for n in range(12) if owner(self.key(n)) == owner(key)][:1] if void else by[:1]
            self.change(("mark_own", key, since), body, by)
            return
        family = sorted(self.model.descendants(key, since))
        voided = tuple(each for place, each in enumerate(family) if void >> place & 1)
        kept = tuple(each for each in family if each not in voided)
        policy = tuple(self.model.rules.items()), self.model.governors
        body = body._replace(
            policy=policy_of(*policy),
            kept=tuple(map(self.system.id, kept)),
            void=tuple(map(self.system.id, voided)),
        )
        self.change(("compromise", key, since, kept, voided, *policy), body, by)

    @rule(seconds=st.sampled_from([1, DAY - 1, DAY, 2 * DAY]))
    def wait(self, seconds):
        if self.system.has_clock:
            self.system.now += seconds

    @invariant()
    def every_verdict_agrees(self):
        selectors = (None, "approved", *self.system.versions)
        for name in NAMES:
            expected = [self.model.verdict(name, each, self.system.now) for each in selectors]
            references = [f"{name}@{each}" if each else name for each in selectors]
            for verdicts in self.system.answers(name, references):
                assert [(verdict.reason, verdict.digest) for verdict in verdicts] == expected
            self.seen.update(reason for reason, _ in expected)

    def teardown(self):
        self.system.close()


def play(new_system, *, histories, steps):
    """Play random histories, and count the reasons and the (body, accepted) pairs that came up."""
    seen = Counter()
    limits = settings(max_examples=histories, stateful_step_count=steps)
    run_state_machine_as_test(lambda: Histories(new_system(), seen), settings=limits)
    return seen
