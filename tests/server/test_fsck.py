from sqlalchemy import text

from registry.server.admin.recovery import find_problems
from tests.support.registries import EDITED, HELLO

DAMAGE = [
    ("UPDATE blobs SET data = 'x' WHERE length(data) = 8", "damaged_file", "README.md"),
    ("INSERT INTO blobs VALUES ('sha256:0', 'x')", "damaged_file", "This file"),
    ("DELETE FROM blobs WHERE length(data) = 8", "missing_file", "README.md"),
    ("UPDATE bundles SET listing = 'x' WHERE digest = :old", "bad_listing", "file list"),
    ("UPDATE names SET digest = :old", "bad_name", "published last"),
    ("DELETE FROM versions WHERE number = 2", "bad_name", "published last"),
    ("DELETE FROM versions WHERE number = 1", "missing_content", "approved"),
    ("UPDATE log_entries SET signature = '{}' WHERE seq = 2", "bad_log", "Entry 2 does not"),
    ("UPDATE log_entries SET statement = 'x' WHERE seq = 3", "bad_log", "Entry 3 does not"),
    ("DELETE FROM log_entries WHERE seq = 2", "bad_log", "Entry 2 of the log is missing"),
    ("DELETE FROM log_entries WHERE seq = 3", "bad_log", "ends at entry 2"),
    ("DELETE FROM log_entries", "bad_log", "empty"),
    ("DELETE FROM state", "bad_log", "head is missing"),
]


def test_each_kind_of_damage_is_named(registry):
    old = registry.publish("hello", HELLO)
    registry.approve("hello")
    new = registry.publish("hello", EDITED)
    registry.revoke(f"hello@{new}")
    for statement, code, words in DAMAGE:
        with registry.context.database.write() as db, db.begin_nested() as edit:
            assert find_problems(db) == []
            db.execute(text(statement), {"old": old})
            (problem,) = find_problems(db)
            edit.rollback()
        assert problem.code == code, statement
        assert words in problem.detail, statement


def test_the_advice_repairs_a_lost_bundle(sqlite_site):
    site = sqlite_site
    digest = site.registry.publish("hello", HELLO)
    with site.registry.context.database.engine.connect() as db:
        db.exec_driver_sql("PRAGMA foreign_keys = OFF")
        db.exec_driver_sql("DELETE FROM bundles")
        db.invalidate()
    done = site.cli("fsck")
    assert done.code == 1
    assert f"problem (missing_bundle): hello@{digest}" in done.out
    assert "registry publish PATH --name hello" in done.out
    site.registry.publish("hello", HELLO)
    assert site.cli("fsck", "--json").json == {"ok": True, "problems": []}


def test_purged_content_is_not_damage(sqlite_site):
    digest = sqlite_site.registry.publish("hello", HELLO)
    sqlite_site.registry.approve("hello")
    assert sqlite_site.cli("purge", digest, "--reason", "leaked", stdin="y\n").code == 0
    assert sqlite_site.cli("fsck").code == 0
