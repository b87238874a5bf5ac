"""The fast path of GET /v1/check repeats a verdict only while nothing can have changed it."""

import asyncio
import re
import sqlite3
import threading
import time
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from registry.core.bundle import Bundle, File
from registry.core.times import DAY
from registry.server.auth import tokens
from registry.server.auth.tokens import OPERATOR
from registry.server.catalogue.publish import publish
from registry.server.db import integrity
from registry.server.db import revision_cache as db_cache
from registry.server.db.engine import Database
from registry.server.db.journal import RevisionHistory
from registry.server.db.revision_cache import RevisionCache, Validity
from registry.server.db.state import read_revision
from registry.testing.registry import LocalRegistry
from tests.support.registries import CHECKED, EDITED, HELLO, head_seq, http_client

CHECK = "/v1/check?ref=hello"


def repeats(http):
    counts = re.findall(
        r'registry_verdicts_total\{cached="true".* (\S+)', http.get("/metrics").text
    )
    return sum(map(float, counts))


def cache_allowed(http):
    """Check until the answer comes from the fast path."""
    before = repeats(http)
    first, second = http.get(CHECK), http.get(CHECK)
    assert (first.status_code, second.status_code) == (200, 200)
    assert repeats(http) > before
    return first, second


def release(registry, **options):
    digest = registry.publish("hello", HELLO)
    registry.approve("hello", **options)
    return digest


def edit(registry, *statements):
    with registry.context.database.write() as db:
        for statement in statements:
            db.execute(text(statement))


def damage_beneath_the_database(registry):
    edit(registry, "DROP TRIGGER count_blobs_update", "UPDATE blobs SET data = x'00'")


@pytest.fixture
def lite(sqlite_registry):
    with http_client(sqlite_registry) as client:
        yield client


@pytest.fixture
def later(monkeypatch):
    """Move the wall clock on."""
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def test_a_repeated_answer_is_the_same_and_needs_a_token(sqlite_registry, lite):
    release(sqlite_registry)
    first, second = cache_allowed(lite)
    assert first.content == second.content
    for header in ("content-type", "content-length", "cache-control"):
        assert first.headers[header] == second.headers[header]
    for wrong in ("", "Bearer wrong", f"Basic {sqlite_registry.token}"):
        assert lite.get(CHECK, headers={"Authorization": wrong}).json()["code"] == "unauthorized"
    assert "/v1/check" in lite.get("/openapi.json").json()["paths"]


def test_checks_record_a_use_once_and_then_write_nothing(sqlite_registry, lite, later):
    release(sqlite_registry)
    cache_allowed(lite)

    def last_use():
        return tokens.list_tokens(sqlite_registry.context, OPERATOR)[0].last_used_at

    with closing(sqlite3.connect(sqlite_registry.context.database.url.database)) as watcher:
        first_use, before = last_use(), watcher.execute("PRAGMA data_version").fetchall()
        for _ in range(20):
            lite.get(CHECK).raise_for_status()
        assert watcher.execute("PRAGMA data_version").fetchall() == before
    later(tokens.LAST_USE_PRECISION + 5)
    lite.get(CHECK).raise_for_status()
    while last_use() == first_use:
        time.sleep(0.01)
    assert last_use() > first_use + tokens.LAST_USE_PRECISION


def test_a_counter_that_comes_back_to_an_old_number_revives_nothing(registry, http):
    release(registry)
    cache_allowed(http)
    with registry.context.read() as tx:
        counted = tx.state.changes
    edit(registry, "DELETE FROM versions", "DELETE FROM names")
    edit(registry, f"UPDATE state SET changes = {counted}")
    assert http.get(CHECK).json()["reason"] == "unknown"


def test_nothing_is_repeated_without_a_revision(sqlite_registry, lite):
    release(sqlite_registry)
    edit(sqlite_registry, "DELETE FROM stamp")
    assert lite.get(CHECK).status_code == 200
    sqlite_registry.revoke("hello")
    assert lite.get(CHECK).json()["reason"] == "revoked"


def test_a_cached_verdict_ends_with_its_approval(sqlite_registry, lite, later):
    release(sqlite_registry, expires=int(time.time()) + 200)
    cache_allowed(lite)
    later(201)
    assert lite.get(CHECK).json()["reason"] == "expired"


def test_a_cached_token_ends_when_it_expires(sqlite_registry, later):
    release(sqlite_registry)
    later(-DAY + 200)
    secret = tokens.create_token(sqlite_registry.context, OPERATOR, "t", ["read"], expires="1d")[1]
    later(0)
    with http_client(sqlite_registry, secret) as client:
        cache_allowed(client)
        later(201)
        assert client.get(CHECK).json()["detail"] == "The token is expired."


def test_a_cached_verdict_ends_when_its_content_is_due_to_be_hashed(
    sqlite_registry, lite, monkeypatch
):
    monkeypatch.setattr(integrity, "INTEGRITY_TTL", 0)
    release(sqlite_registry)
    assert lite.get(CHECK).status_code == 200
    damage_beneath_the_database(sqlite_registry)
    assert lite.get(CHECK).json()["reason"] == "corrupt"


@pytest.mark.parametrize("noticed_by", ["a download", "another bundle"])
def test_damage_that_is_noticed_elsewhere_ends_cached_verdicts(sqlite_registry, lite, noticed_by):
    digest = release(sqlite_registry)
    sqlite_registry.publish("other", HELLO | {"more.txt": "more"})
    blob = lite.get(f"/v1/bundles/{digest}").json()["files"][0]["digest"]
    cache_allowed(lite)
    damage_beneath_the_database(sqlite_registry)
    target = f"/v1/blobs/{blob}" if noticed_by == "a download" else "/v1/check?ref=other"
    assert lite.get(target).status_code == 409
    assert lite.get(CHECK).json()["reason"] == "corrupt"


def test_a_hung_database_gives_503_and_holds_up_nothing_else(new_database, monkeypatch):
    monkeypatch.setattr(db_cache, "TIMEOUT_SECONDS", 1)
    url = new_database("postgresql")
    with LocalRegistry(url) as registry, http_client(registry) as http:
        release(registry)
        cache_allowed(http)
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK TABLE stamp")
            assert http.get(CHECK).json()["code"] == "database_unavailable"
            assert http.get("/healthz").status_code == 200
        assert http.get(CHECK).status_code == 200


def test_a_request_never_joins_a_read_that_began_before_it(sqlite_registry, monkeypatch):
    has_read, may_return, value = threading.Event(), threading.Event(), Database.read_directly

    def slow_value(*query):
        revision = value(*query)
        has_read.set()
        may_return.wait(30)
        return revision

    async def read_around_a_change():
        with closing(db_cache.RevisionReader(sqlite_registry.context.database)) as reader:
            early = reader.read()
            assert await asyncio.to_thread(has_read.wait, 30)
            edit(sqlite_registry, "UPDATE state SET changes = changes + 1")
            late = reader.read()
            may_return.set()
            return await early, await late

    # Only a read in a thread can be overtaken, as when SQLite is busy.
    monkeypatch.setattr(Database, "read_at_once", lambda *_: None)
    monkeypatch.setattr(Database, "read_directly", slow_value)
    early, late = asyncio.run(read_around_a_change())
    with sqlite_registry.context.read() as tx:
        assert early != late == read_revision(tx.db)


def test_the_cache_drops_its_oldest_entries_when_full():
    cache, validity = (
        RevisionCache(RevisionHistory(), capacity=10),
        Validity("s", 0, 0, float("inf")),
    )
    for key in (b"a", b"b", b"b", b"b", b"c"):
        cache.put(key, key, validity, size=4)
    assert [cache.get(key, "s", 0) for key in (b"a", b"b", b"c")] == [None, b"b", b"c"]


def test_a_write_to_another_name_keeps_the_verdict_and_moves_its_head(registry, http):
    release(registry)
    cache_allowed(http)
    digest = registry.publish("other", EDITED)
    registry.approve("other")
    http.post("/v1/health", json={"digest": digest, "fingerprint": "a", "health": "failing"})
    registry.revoke("other")
    before, answer = repeats(http), http.get(CHECK).json()
    assert repeats(http) == before + 1
    assert (answer["allowed"], answer["head"]["seq"]) == (True, head_seq(registry))


def test_a_write_to_a_dependency_ends_the_verdict(registry, http):
    library = registry.publish("lib", EDITED)
    needs = f'[needs.steps]\nlib = "lib@{library}"\n'
    registry.publish("hello", HELLO | {"step.toml": needs})
    registry.approve("lib", "hello")
    cache_allowed(http)
    registry.revoke("lib")
    assert http.get(CHECK).json()["reason"] == "dependency_blocked"


def test_health_reported_for_a_digest_ends_its_verdict(sqlite_registry, lite):
    digest = sqlite_registry.publish("hello", CHECKED)
    sqlite_registry.approve("hello")
    lite.post("/v1/health", json={"digest": digest, "fingerprint": "a", "health": "healthy"})
    cache_allowed(lite)
    lite.post("/v1/health", json={"digest": digest, "fingerprint": "a", "health": "failing"})
    assert lite.get(CHECK).json()["reason"] == "health_failing"


def test_a_hand_edit_between_two_journalled_writes_ends_every_verdict(registry, http):
    release(registry)
    cache_allowed(http)
    # As on another replica, so that this worker meets all three writes at once.
    other = Bundle([File("a.sh", b"true")])
    publish(registry.context, OPERATOR, "before", other)
    edit(
        registry,
        "DELETE FROM versions WHERE name = 'hello'",
        "DELETE FROM names WHERE name = 'hello'",
    )
    publish(registry.context, OPERATOR, "after", other)
    assert http.get(CHECK).json()["reason"] == "unknown"
