from contextlib import closing

import pytest

from registry.errors import UnreachableError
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
