"""The model, a full replay and an excerpt replay agree over random histories."""

from registry.core.log import Log
from registry.core.names import parse_reference
from registry.core.statements import Statement
from registry.core.verdict import decide
from tests.support.history import V1, V2, V3, Content, History
from tests.support.model import ORDER
from tests.support.random_histories import play


class Replayed(History):
    versions = (V1, V2, V3)
    has_clock = True

    def __init__(self):
        super().__init__()
        self.excerpts = {}

    def answers(self, name, references):
        whole = [self.verdict(reference) for reference in references]
        yield whole
        for reference, verdict in zip(references, whole, strict=True):
            self.assert_valid_until(reference, verdict)

        if (name, self.seq) not in self.excerpts:
            log = Log.replay_excerpt(self.pin, self.log.head, self.excerpt(name), [name])
            self.excerpts[name, self.seq] = log
        content = Content(lambda _name: self.excerpts[name, self.seq])
        content.published = self.content.published
        partial = [decide(content, parse_reference(each), self.now) for each in references]
        assert partial == whole
        yield partial

    def assert_valid_until(self, reference, verdict):
        ends = verdict.valid_until
        assert self.verdict(reference, at=ends - 1 if ends else 2**37) == verdict
        if ends is not None:
            # When one of several pending signatures expires, only the count in the detail changes.
            after = self.verdict(reference, at=ends)
            is_recount = verdict.reason == "quorum_pending" and after.detail != verdict.detail
            assert after.reason != verdict.reason or is_recount

    def close(self):
        log = Log.replay(self.pin, self.entries)
        assert (log.head, log.trust) == (self.log.head, self.trust)
        assert all(Statement.decode(entry.data).encode() == entry.data for entry in self.entries)


def test_model_and_replays_agree():
    seen = play(Replayed, histories=30, steps=30)
    bodies = "Approve", "Enrol", "Retire", "SetPolicy", "Compromise"
    outcomes = {(body, accepted) for body in bodies for accepted in (True, False)}
    assert set(seen) == {"ok", "unknown", *ORDER.split(), *outcomes}
