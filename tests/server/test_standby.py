from contextlib import closing

import pytest

from registry.errors import RegistryError, UnreachableError
from registry.server.db.engine import Database
from tests.support.databases import Postgres


def test_a_postgresql_standby_which_may_lack_a_revocation_is_never_read():
    with Postgres() as cluster, closing(Database(cluster.create_database())) as database:
        assert database.read_directly("SELECT 1") == [(1,)]
        cluster.become_standby()
        with pytest.raises(UnreachableError) as caught:
            database.read_directly("SELECT 1")
        assert caught.value.code == "database_unavailable"
        assert "standby" in str(caught.value.__cause__)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_commit_that_loses_its_connection_is_not_said_to_have_failed(database_url):
    def write(database):
        with database.write() as db, database.read() as other:
            pid = db.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            other.exec_driver_sql(f"SELECT pg_terminate_backend({pid}, 5000)")

    with closing(Database(database_url)) as database, pytest.raises(RegistryError) as caught:
        write(database)
    assert (caught.value.code, caught.value.http_status) == ("outcome_unknown", 500)
