"""Receipts share commits, reads go on while writers wait, and old receipts are pruned."""

import asyncio
import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import literal, select, text

from benchmarks.faults.callers import receipt_of
from registry.core.statements import Pair
from registry.core.times import DAY, format_time
from registry.server import worker
from registry.server.auth.tokens import OPERATOR
from registry.server.context import Context
from registry.server.db.engine import Database
from registry.server.db.migrations import migrate, upgrade
from registry.server.runs import group_commit, store, usage
from registry.server.runs.routes import ReceiptIn
from registry.server.settings import ServerSettings
from registry.testing.registry import LocalRegistry
from tests.support.registries import HELLO, http_client

DIGEST = "sha256:" + "a" * 64


def recent_runs(db, name):
    day = {"day": usage.first_recent_day(time.time())}
    return db.scalar(select(usage.recent_runs_of(literal(name))), day)


def receipt(number, days_ago=0, caller="ci@box", digest=DIGEST, **changes):
    started_at = format_time(time.time() - days_ago * DAY)
    fields = receipt_of(f"{number:032}", "a", digest, caller) | {"started_at": started_at}
    return ReceiptIn(**fields | changes)


def save(database, *items):
    group_commit.save(database, [group_commit.row_of(each, "token ci") for each in items])


def stored(database):
    with database.read() as db:
        return sorted(map(int, db.scalars(select(store.receipts.c.id))))


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        migrate(opened)
        yield opened


def test_waiting_receipts_share_a_commit_and_are_answered_after_it(database, monkeypatch):
    commits, real = [], group_commit.save
    monkeypatch.setattr(group_commit, "save", lambda *args: commits.append(1) or real(*args))

    async def send(writer, number):
        (result,) = await writer.record(OPERATOR, [receipt(number)])
        return result, number in stored(database)

    async def send_all():
        with closing(group_commit.ReceiptWriter(database)) as writer:
            return await asyncio.gather(*(send(writer, number) for number in range(20)))

    assert asyncio.run(send_all()) == [("stored", True)] * 20
    assert commits == [1]


def test_a_receipt_that_is_sent_twice_counts_as_one_run(database):
    first = receipt(1)
    save(database, first, first)
    save(database, first)
    save(database, first, receipt(2))
    with database.read() as db:
        assert recent_runs(db, "a") == 2


def test_a_receipt_that_an_earlier_release_stored_is_a_duplicate_when_it_comes_again(database):
    row = group_commit.row_of(receipt(1), "token ci")
    earlier = {key: value for key, value in json.loads(row["body"]).items() if key != "offline"}
    assert group_commit.save(database, [row | {"body": json.dumps(earlier, sort_keys=True)}]) == [
        "stored"
    ]
    other = group_commit.row_of(receipt(1, caller="another"), "token ci")
    assert group_commit.save(database, [row, other]) == ["duplicate", "conflict"]


def test_reads_go_on_while_writers_wait_for_sqlite(sqlite_registry):
    sqlite_registry.publish("hello", HELLO)
    path = sqlite_registry.context.database.url.database
    with http_client(sqlite_registry) as http, ThreadPoolExecutor(90) as threads:
        http.get("/v1/status").raise_for_status()
        with closing(sqlite3.connect(path, isolation_level=None)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            token = {"name": "t", "scopes": ["read"]}
            bodies = (receipt(n).model_dump() for n in range(45))
            writes = [threads.submit(http.post, "/v1/receipts", json=body) for body in bodies]
            writes += [threads.submit(http.post, "/v1/tokens", json=token) for _ in range(45)]
            time.sleep(0.5)
            for target in ("/v1/log", "/v1/status", "/readyz"):
                assert http.get(target, timeout=20).status_code == 200
            assert not any(write.done() for write in writes)
        assert {write.result().status_code for write in writes} == {201}


def test_readyz_answers_when_postgresql_does_not(new_database, monkeypatch):
    monkeypatch.setattr(worker, "_PROBE_SECONDS", 0.5)
    url = new_database("postgresql")
    with LocalRegistry(url) as registry, http_client(registry) as http, psycopg.connect(url) as db:
        db.execute("LOCK TABLE state")
        assert http.get("/readyz").json()["code"] == "database_unavailable"
        db.rollback()
        assert http.get("/readyz").status_code == 200


def test_pruning_keeps_recent_runs_and_each_callers_last_of_each_digest(database, monkeypatch):
    monkeypatch.setattr(usage, "_PRUNE_BATCH", 2)
    other = "sha256:" + "b" * 64
    old = [receipt(1, 90), receipt(2, 80, digest=other), receipt(3, 70, "gone"), receipt(4, 60)]
    save(database, *old, receipt(5, 50, "gone"), receipt(6, 2), receipt(7, 1))
    assert max(usage.prune(database, time.time() - 30 * DAY)) <= 2
    assert stored(database) == [2, 5, 6, 7]


@pytest.mark.parametrize(("retention", "kept"), [(None, [1, 2]), ("30d", [2])])
def test_a_server_prunes_only_with_a_retention(new_database, retention, kept):
    settings = ServerSettings(database_url=new_database("sqlite"), receipt_retention=retention)
    with closing(Context(settings)) as context:
        migrate(context.database)
        save(context.database, receipt(1, 90), receipt(2))
        with usage.running_pruner(context):
            time.sleep(0.05)
        assert stored(context.database) == kept


def test_a_retention_of_minutes_is_refused():
    with pytest.raises(ValueError, match="at least a day"):
        ServerSettings(database_url="sqlite:///x", receipt_retention="6M")


def test_impact_lists_only_the_latest_callers(database):
    save(database, *(receipt(n, n / 100, f"box-{n}") for n in range(usage.MAX_USES + 5)))
    with database.read() as db:
        uses, has_more = usage.recent_uses(db, [Pair("a", DIGEST)], time.time())
    assert (len(uses), uses[0].caller, has_more) == (usage.MAX_USES, "box-0", True)


def test_an_upgrade_counts_the_receipts_that_were_already_stored(database_url):
    columns = "id, name, digest, outcome, caller, started_at, reported_by, body"
    insert = text(f"INSERT INTO receipts ({columns}) VALUES (:{columns.replace(', ', ', :')})")
    items = [receipt(1, 1), receipt(2), receipt(3, outcome="refused")]
    with closing(Database(database_url)) as database:
        with database.write() as db:
            upgrade(db, "0010")
            db.execute(insert, [group_commit.row_of(each, "token ci") for each in items])
        migrate(database)
        with database.read() as db:
            (use,), _ = usage.recent_uses(db, [Pair("a", DIGEST)], time.time())
            assert (recent_runs(db, "a"), use.runs) == (2, 2)
