"""Short runs of the fault commands."""

import pytest

from benchmarks.faults import kills, limits, memory, outages, revocations, writers
from benchmarks.faults.command import Site
from tests.support.databases import Postgres


@pytest.fixture
def site(tmp_path, database_url):
    return Site(tmp_path, database_url)


def test_a_killed_server_loses_nothing_that_it_acknowledged(site):
    findings = kills.run(site, 2)
    assert findings.misses == []
    assert findings.figures["approvals acknowledged"] >= 2


def test_no_replica_allows_what_another_has_revoked(site):
    findings = revocations.run(site, 6)
    assert findings.misses == []
    assert findings.figures["with a 50 ms cache, approvals still allowed"] > 0


def test_replicas_start_together_and_take_32_writers(site):
    findings = writers.run(site, 32)
    assert findings.misses == []
    assert findings.figures["log entries"] == 37


def test_replicas_and_writers_work_through_pgbouncer(tmp_path, postgres, new_database):
    for fault, count in ((writers, 8), (revocations, 6)):
        folder = tmp_path / fault.__name__
        folder.mkdir()
        with postgres.pooled(new_database("postgresql")) as url:
            assert fault.run(Site(folder, url), count).misses == []


def test_a_full_disk_under_sqlite(tmp_path, new_database):
    findings = outages.run(Site(tmp_path, new_database("sqlite")), 1)
    assert findings.misses == []
    assert findings.figures["clear errors"] >= 2


def test_postgresql_stops_crashes_and_runs_out_of_space(tmp_path):
    with Postgres() as cluster:
        findings = outages.run(Site(tmp_path, cluster.create_database(), cluster), 1)
    assert findings.misses == []
    assert findings.figures["clear errors"] >= 12


def test_limits_refuse_under_a_memory_cap(tmp_path, new_database):
    assert limits.run(Site(tmp_path, new_database("sqlite")), 1).misses == []


def test_the_largest_publish_adds_at_most_twice_its_size(tmp_path, new_database):
    findings = memory.run(Site(tmp_path, new_database("postgresql")), 1)
    assert findings.misses == []
    assert findings.figures["tar.gz, publish adds, MiB"] > 32
