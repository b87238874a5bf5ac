"""The speed command measures real work. No time is asserted here."""

from contextlib import closing

import pytest

from benchmarks.speed import at_scale, peers
from benchmarks.speed.beside_peers import run_script
from benchmarks.speed.figures import FailedError, at_most, interleaved, table
from benchmarks.speed.filling import fill
from benchmarks.speed.stage import Size, Stage
from registry.server.admin.recovery import find_problems
from registry.server.context import Context
from registry.server.db.migrations import migrate
from registry.server.settings import ServerSettings


def test_a_database_filled_in_bulk_is_sound(database_url):
    with closing(Context(ServerSettings(database_url=database_url))) as context:
        migrate(context.database)
        filled = fill(context, 6, waiting=2)
        with context.read() as tx:
            assert find_problems(tx.db) == []
            assert tx.log.head == filled.log.head
    assert (filled.log.head.seq, len(filled.approved), len(filled.waiting)) == (7, 4, 2)


def test_timed_operations_pass_on_a_real_server_and_a_refusal_is_not_timed():
    with Stage(Size(names=6, waiting=2, rounds=1, load_seconds=1, skills=1)) as stage:
        served = stage.small
        with closing(at_scale.Visitor(served)) as visitor:
            visitor.change()
            for _, visit, _ in at_scale.PATHS:
                visit(visitor, 0)
            served.filled.approved.insert(0, served.filled.waiting[0])
            with pytest.raises(FailedError, match="content_changed"):
                visitor.check(0)
            with pytest.raises(FailedError, match="exited with 77"):
                run_script(served)


def test_operations_swap_places_in_each_round():
    calls = []
    interleaved(2, lambda n: calls.append(f"a{n}"), lambda n: calls.append(f"b{n}"))
    assert calls == ["a0", "b0", "b1", "a1", "a2", "b2"]


def test_the_table_says_what_is_missed():
    lines = table([at_most("x", 2.5, (ours, 0.1), "peer") for ours in (0.25, 0.26)]).splitlines()
    assert [line.split(" | ")[-1] for line in lines[2:]] == ["met |", "**missed** |"]


def test_a_missing_peer_comes_with_the_way_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(peers.MissingPeerError, match="apt-get install wrk"):
        peers.find_peer("wrk")
