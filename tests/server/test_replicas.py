"""Servers that share a database take turns to write, and notice whatever the others change."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import text

from registry.core.names import Reference
from registry.server.auth import tokens
from registry.server.auth.tokens import OPERATOR
from registry.server.context import Context
from registry.server.db.engine import Database
from registry.server.db.state import read_revision
from registry.server.log import revocations
from registry.server.verdicts import services as verdicts_services
from registry.testing.registry import LocalRegistry
from tests.support.registries import EDITED, HELLO, http_client

CHECK = "/v1/check?ref=hello"


@pytest.fixture
def replica(registry, database_url):
    """A client of a second server, which has just allowed `hello` and kept that answer."""
    registry.publish("hello", HELLO)
    registry.approve("hello")
    with LocalRegistry(database_url, person=None) as other, http_client(other) as client:
        assert [client.get(CHECK).status_code for _ in range(2)] == [200, 200]
        yield client


def test_a_revocation_ends_a_cached_verdict(registry, replica):
    registry.revoke("hello")
    # The second answer comes after the token has been looked up again.
    assert [replica.get(CHECK).json()["reason"] for _ in range(2)] == ["revoked"] * 2


def test_a_server_that_wrote_nothing_judges_by_the_newest_entry(registry):
    def reason():
        return verdicts_services.check(registry.context, [Reference("hello")])[0].reason

    registry.publish("hello", HELLO)
    assert reason() == "not_approved"
    with closing(Context(registry.context.settings)) as other:
        revocations.refuse(other, OPERATOR, ["hello"], "unsafe")
    assert reason() == "revoked"


def test_an_edit_ends_a_cached_verdict(registry, replica):
    registry.publish("hello", EDITED)
    assert replica.get(CHECK).json()["reason"] == "content_changed"


def test_a_revoked_token_gets_no_cached_verdict(registry, replica):
    token, secret = tokens.create_token(registry.context, OPERATOR, "reader", ["read"])
    headers = {"Authorization": f"Bearer {secret}"}
    assert replica.get(CHECK, headers=headers).status_code == 200
    tokens.revoke_token(registry.context, OPERATOR, token.id)
    assert replica.get(CHECK).status_code == 200
    assert replica.get(CHECK, headers=headers).status_code == 401


def test_a_write_to_anything_that_a_verdict_rests_on_moves_the_revision(registry, http):
    digest = registry.publish("hello", HELLO)
    report = {"digest": digest, "fingerprint": "here", "health": "healthy", "checks": []}
    http.post("/v1/health", json=report).raise_for_status()
    with registry.context.database.write() as db:

        def moves(statement):
            before = read_revision(db)
            assert db.execute(text(statement)).rowcount > 0
            return read_revision(db) != before

        for table in ("blobs", "bundles", "names", "versions", "health_results"):
            assert moves(f"UPDATE {table} SET digest = digest"), table
        assert moves("INSERT INTO log_entries SELECT 2, statement, signature FROM log_entries")
        assert moves("UPDATE log_entries SET seq = seq")
        for table in ("health_results", "versions", "names", "log_entries", "blobs", "tokens"):
            assert moves(f"DELETE FROM {table}"), table


def test_a_sqlite_writer_shuts_others_out_before_it_reads(new_database):
    with closing(Database(new_database("sqlite"))) as database, database.write():
        other = sqlite3.connect(database.url.database, timeout=0, isolation_level=None)
        with closing(other), pytest.raises(sqlite3.OperationalError, match="locked"):
            other.execute("BEGIN IMMEDIATE")


def test_a_postgresql_writer_shuts_others_out_before_it_reads(new_database):
    held = "SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    with closing(Database(new_database("postgresql"))) as database, database.write() as db:
        assert db.scalars(text(held)).all() == ["ExclusiveLock"]


def test_a_finished_write_is_there_for_the_next_server(database_url):
    with closing(Database(database_url)) as database:
        with database.engine.begin() as db:
            db.execute(text("CREATE TABLE written (number INTEGER)"))
        with database.write() as db:
            db.execute(text("INSERT INTO written VALUES (1)"))
    with closing(Database(database_url)) as database, database.read() as db:
        assert db.scalars(text("SELECT number FROM written")).all() == [1]
