"""What the queue skips is remembered between requests, and must never hide what waits."""

from types import SimpleNamespace

import pytest

from registry.core.times import DAY
from registry.server.catalogue.services import RENEWAL_WINDOW, settled_digests
from tests.support.history import NAME, V1, V2, History
from tests.support.registries import EDITED, HELLO


class Worker:
    def settled(self, history, later=0, log=None):
        tx = SimpleNamespace(context=self, log=log or history.log, now=history.now + later)
        return settled_digests(tx)


@pytest.fixture
def worker():
    return Worker()


def test_it_follows_approvals_and_refusals_and_goes_back_for_an_older_snapshot(worker):
    history = History()
    history.release(V1)
    older = history.log
    assert worker.settled(history) == {NAME: V1}
    history.release(V2)
    history.release(V1, name="other")
    assert worker.settled(history) == {NAME: V2, "other": V1}
    history.refuse(V2)
    assert worker.settled(history) == {"other": V1}
    assert worker.settled(history, log=older) == {NAME: V1}


def test_a_compromise_unsettles_names_that_no_entry_mentions(worker):
    history = History("bob")
    seq = history.release(V1, by="bob")
    assert worker.settled(history) == {NAME: V1}
    history.compromise("bob", since=seq - 1)
    assert worker.settled(history) == {}


def test_time_alone_unsettles_a_name_and_a_corrected_clock_settles_it_again(worker):
    history = History()
    history.release(V1, expires=history.now + RENEWAL_WINDOW + DAY)
    assert worker.settled(history) == worker.settled(history, later=DAY) == {NAME: V1}
    assert worker.settled(history, later=DAY + 1) == {}
    assert worker.settled(history) == {NAME: V1}
    assert worker.settled(history, later=-DAY) == {}


def test_an_edit_of_a_settled_name_joins_the_queue(registry, http):
    registry.publish("hello", HELLO)
    registry.approve("hello")
    assert http.get("/v1/queue").json()["items"] == []
    digest = registry.publish("hello", EDITED)
    assert [item["digest"] for item in http.get("/v1/queue").json()["items"]] == [digest]
