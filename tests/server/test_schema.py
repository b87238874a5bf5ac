"""Migrations give the tables that the code expects, on both databases."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import text

from registry.errors import InputError
from registry.server.db.engine import Database
from registry.server.db.migrations import migrate, schema_version, upgrade
from tests.support.commands import ROOT


def test_migrations_match_the_tables(database_url):
    with closing(Database(database_url)) as database:
        migrate(database)
    env = os.environ | {"REGISTRY_DATABASE_URL": database_url}
    command = [sys.executable, "-m", "alembic", "check"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_revisions_count_up_and_name_their_files():
    scripts = list(ScriptDirectory(str(ROOT / "migrations")).walk_revisions())
    numbers = [f"{number:04}" for number in range(len(scripts), 0, -1)]
    assert [script.revision for script in scripts] == numbers
    assert [Path(script.path).name.partition("_")[0] for script in scripts] == numbers


def test_an_older_schema_is_migrated_and_the_latest_needs_no_alembic(database_url, monkeypatch):
    with closing(Database(database_url)) as database:
        with database.write() as db:
            upgrade(db, "0001")
        migrate(database)
        with database.read() as db:
            assert (
                schema_version(db) == ScriptDirectory(str(ROOT / "migrations")).get_current_head()
            )
        monkeypatch.setitem(sys.modules, "alembic", None)
        migrate(database)


def test_a_newer_schema_is_refused(database_url):
    with closing(Database(database_url)) as database:
        migrate(database)
        with database.write() as db:
            db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        with pytest.raises(InputError) as refusal:
            migrate(database)
    assert refusal.value.code == "newer_database"


def test_sqlite_commits_are_durable(new_database):
    with closing(Database(new_database("sqlite"))) as database, database.read() as db:
        names = ("journal_mode", "synchronous", "fullfsync")
        assert [db.scalar(text(f"PRAGMA {name}")) for name in names] == ["wal", 2, 1]


@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_postgresql_commits_are_durable(new_database, given, used):
    url = f"{new_database('postgresql')}?options=-csynchronous_commit%3D{given}"
    with closing(Database(url)) as database:
        for _ in range(2):
            with database.write(exclusive=False) as db:
                assert db.scalar(text("SHOW synchronous_commit")) == used
            shown = database.write_directly(lambda db: [*db.execute("SHOW synchronous_commit")])
            assert shown == [(used,)]
