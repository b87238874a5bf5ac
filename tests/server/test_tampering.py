"""Changes made directly in the database, while the server runs, never get anything allowed."""

import json
import time

import pytest
from sqlalchemy import text

from registry.core.bundle import digest_of
from registry.core.names import Reference
from registry.core.signatures import LOG_NAMESPACE
from registry.core.statements import Signer
from registry.sdk.approve import prepare_review
from registry.testing.keys import SoftwareKey
from tests.support.registries import EDITED, HELLO, reasons

SCRIPT = digest_of(HELLO["hello.sh"].encode())


def edit(registry, statement, **values):
    with registry.context.database.write() as db:
        assert db.execute(text(statement), values).rowcount > 0


def move_head(registry, seq, data):
    edit(registry, "UPDATE state SET head_seq = :s, head_hash = :h", s=seq, h=digest_of(data))


def stored(http, seq):
    return http.get("/v1/log", params={"after": seq - 1}).json()["items"][0]["statement"].encode()


@pytest.fixture
def approved(registry):
    digest = registry.publish("hello", HELLO)
    registry.approve("hello")
    assert reasons(registry, "hello") == ("ok", "ok")
    return digest


@pytest.fixture
def assert_nothing_runs(registry, cli, tmp_path):
    """Check the server's reason, and that of a runner which has seen nothing yet."""

    def check(server_reason, runner_reason, ref="hello"):
        assert reasons(registry, ref)[0] == server_reason
        done = cli("run", ref, "--json", env=registry.env)
        assert (done.code, done.json["reason"]) == (77, runner_reason)
        assert not (tmp_path / "ran.txt").exists()

    return check


def test_an_approval_rewritten_for_other_content(registry, http, approved, assert_nothing_runs):
    edited = registry.publish("hello", EDITED)
    forged = stored(http, 2).replace(approved.encode(), edited.encode())
    edit(registry, "UPDATE log_entries SET statement = :data WHERE seq = 2", data=forged)
    move_head(registry, 2, forged)

    assert_nothing_runs("corrupt", "bad_log")
    assert http.get("/readyz").status_code == 503


def test_an_approval_inserted_with_another_key(registry, approved, assert_nothing_runs):
    registry.publish("hello", EDITED)
    with registry.session() as session:
        review = prepare_review(session, [Reference("hello")])
    data = review.log.draft(Signer("Ada", registry.key.key.id), review.approval(), time.time())
    signature = json.dumps(SoftwareKey(registry.url).sign(LOG_NAMESPACE, data))
    edit(registry, "INSERT INTO log_entries VALUES (3, :data, :sig)", data=data, sig=signature)
    assert reasons(registry, "hello")[0] == "corrupt"
    move_head(registry, 3, data)

    assert_nothing_runs("corrupt", "bad_log")


def test_a_signature_changed_under_a_warm_server(registry, approved, assert_nothing_runs):
    edit(registry, "UPDATE log_entries SET signature = 'nonsense' WHERE seq = 2")
    assert_nothing_runs("corrupt", "bad_log")


@pytest.mark.parametrize(
    "statement",
    [
        "REPLACE INTO blobs SELECT digest, x'00' FROM blobs",
        "REPLACE INTO bundles SELECT digest, 'nonsense', description, NULL FROM bundles",
        "REPLACE INTO log_entries SELECT seq, statement, 'nonsense' FROM log_entries",
    ],
)
def test_a_row_replaced_under_a_warm_server(sqlite_registry, statement):
    sqlite_registry.publish("hello", HELLO)
    sqlite_registry.approve("hello")
    assert reasons(sqlite_registry, "hello")[0] == "ok"
    edit(sqlite_registry, statement)
    assert reasons(sqlite_registry, "hello")[0] == "corrupt"


def test_a_deleted_revocation(registry, http, approved, cli, assert_nothing_runs):
    registry.revoke("hello")
    assert cli("check", "hello", env=registry.env).code == 77
    edit(registry, "DELETE FROM log_entries WHERE seq = 3")
    assert_nothing_runs("corrupt", "corrupt")

    move_head(registry, 2, stored(http, 2))
    assert_nothing_runs("ok", "log_rollback")


def test_a_last_revocation_rewritten_for_another_name(registry, http, approved):
    """It is unsigned, and no entry follows it, so only the recorded head holds it."""
    registry.revoke("hello")
    rewritten = stored(http, 3).replace(b'"hello"', b'"other"')
    edit(registry, "UPDATE log_entries SET statement = :data WHERE seq = 3", data=rewritten)
    assert http.get("/v1/check?ref=hello").json()["reason"] == "corrupt"


def test_a_name_pointed_at_other_content(registry, approved, assert_nothing_runs):
    other = registry.publish("other", EDITED)
    registry.approve("other")
    edit(registry, "UPDATE names SET digest = :digest WHERE name = 'hello'", digest=other)
    assert_nothing_runs("content_changed", "content_changed")


@pytest.mark.parametrize(
    ("damage", "route"),
    [
        (f"UPDATE blobs SET data = :evil WHERE digest = '{SCRIPT}'", f"/v1/blobs/{SCRIPT}"),
        (f"DELETE FROM blobs WHERE digest = '{SCRIPT}'", f"/v1/blobs/{SCRIPT}"),
        ("UPDATE bundles SET listing = replace(listing, '644', '755')", "/v1/bundles/{digest}"),
    ],
    ids=["changed file", "missing file", "changed listing"],
)
def test_damaged_content_until_it_is_published_again(
    registry, http, approved, assert_nothing_runs, damage, route
):
    edit(registry, damage, evil=b"#!/bin/sh\necho evil > ran.txt\n")

    assert_nothing_runs("corrupt", "corrupt")
    answer = http.get(route.format(digest=approved))
    assert answer.json()["code"] == ("unknown" if "DELETE" in damage else "corrupt")

    registry.publish("hello", HELLO)
    assert reasons(registry, "hello") == ("ok", "ok")
