"""Renewals do not add to what a warm client replays, and leaving them out changes no verdict."""

import random
import sqlite3
from contextlib import closing, suppress

import pytest

from registry.client.log_copy import LogStore
from registry.core import signatures
from registry.core.approvals import NameState
from registry.errors import TrustError
from tests.support.history import NAME, V1, V2, V3, History, refused


def stored(history, folder):
    store = LogStore(folder, history.pin)
    store.add(1, history.entries)
    return store


def state(log):
    return [log.trust, *(getattr(log.record(NAME), field) for field in NameState.__slots__)]


def renewed(times):
    history = History()
    for _ in range(times):
        history.release(V1)
    return history


def test_only_the_first_and_last_approval_are_verified_again(tmp_path, monkeypatch):
    history = renewed(30)
    store = stored(history, tmp_path)
    store.excerpt(history.log.head, [NAME])
    verified, verify = [], signatures.verify
    monkeypatch.setattr(
        signatures, "verify", lambda *a, **k: (verified.append(a[2]), verify(*a, **k))
    )
    assert state(store.excerpt(history.log.head, [NAME])) == state(history.log)
    assert verified == [history.entries[index].data for index in (0, 1, -1)]


@pytest.mark.parametrize("seed", range(8))
def test_the_short_excerpt_gives_what_the_whole_log_gives(tmp_path, seed):
    chance, history = random.Random(seed), History("bob", "cy", "di", quorum=1 + seed % 2)
    store = stored(history, tmp_path)
    for step in range(40):
        digest, by = chance.choice([V1, V1, V2, V3]), chance.choice(["ann", "bob", "cy"])
        before = history.seq
        with suppress(TrustError):
            if step == 25:
                history.mark_own("cy", since=chance.randrange(8, before))
            elif chance.random() < 0.15:
                history.refuse(digest)
            else:
                history.release(digest, by)
        store.add(before + 1, history.entries[before:])
        for _ in range(2):
            assert state(store.excerpt(history.log.head, [NAME])) == state(history.log)


def test_a_shortlist_of_an_abandoned_branch_is_not_used(tmp_path):
    history = renewed(2)
    fork = history.log, list(history.entries)
    for _ in range(3):
        history.release(V1)
    store, abandoned = stored(history, tmp_path), history.log.head
    store.excerpt(abandoned, [NAME])
    history.log, history.entries = fork
    history.refuse(V1)
    history.refuse(V2)
    history.refuse(V3)
    store.switch_branch(abandoned, 3, history.entries[3:])
    assert state(store.excerpt(history.log.head, [NAME])) == state(history.log)


def test_a_listed_entry_that_was_changed_forges_nothing(tmp_path):
    history = renewed(5)
    store = stored(history, tmp_path)
    history.release(V2, name="other")
    store.add(history.seq, history.entries[-1:])
    store.excerpt(history.log.head, [NAME])
    forged = history.entries[5].data.replace(f'"digest":"{V1}'.encode(), f'"digest":"{V2}'.encode())
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE entries SET statement = ? WHERE seq = 6", (forged,))
    with refused("bad_log"):
        store.excerpt(history.log.head, [NAME])
