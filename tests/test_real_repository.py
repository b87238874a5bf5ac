"""A tree of 400 skills is synced, approved with one touch, then found and run in every way."""

from collections import Counter

import pytest
from sqlalchemy import select

from registry import Client
from registry.server.db.schema import metadata
from registry.testing.registry import LocalRegistry
from tests.support.agents import connected_agent
from tests.support.registries import head_seq
from tests.support.skill_trees import write_skill_tree


def stored_rows(registry):
    """Return all that the database holds, except tokens, which note when they were last used."""
    tables = [table for table in metadata.sorted_tables if table.name != "tokens"]
    with registry.context.read() as tx:
        return {t.name: Counter(map(tuple, tx.db.execute(select(t)))) for t in tables}


@pytest.mark.timeout(600)  # It makes thousands of requests, which a busy machine slows severalfold.
def test_from_a_repository_to_runs(cli, new_ssh_key, tmp_path, monkeypatch):
    tree, key = write_skill_tree(tmp_path / "tree"), new_ssh_key()
    with LocalRegistry(person=None) as registry:
        for name, value in registry.env.items():
            monkeypatch.setenv(name, value)
        assert cli("init", "--name", "Ada", "--ssh-key", key).code == 0

        synced = cli("sync", tree, "--prefix", "team", "--json")
        assert (synced.code, synced.json["failed"]) == (0, [])
        names = {bundle["name"] for bundle in synced.json["bundles"]}
        assert len(names) == len(synced.json["bundles"]) == 400
        assert cli("run", min(names), "--json").json["reason"] == "not_approved"
        assert cli("sync", tree, "--prefix", "team", "--check").code == 1

        approved = cli("approve", "--pending", "--ssh-key", key, "--json", stdin="y\n")
        assert {item["name"] for item in approved.json["items"] if item["approved"]} == names
        assert head_seq(registry) == 2
        assert cli("sync", tree, "--prefix", "team", "--check").code == 0

        before = stored_rows(registry)
        again = cli("sync", tree, "--prefix", "team", "--json")
        assert Counter(bundle["status"] for bundle in again.json["bundles"]) == {"unchanged": 400}
        assert stored_rows(registry) == before
        assert len(before["versions"]) == 400

        found = cli("search", "marker122", "--runnable", "--json").json["items"][0]
        assert cli("run", found["ref"])[:2] == (0, "skill 122\n")

        with Client() as client:
            assert {match.name for match in client.search(runnable=True, limit=1000)} == names
            assert client.run(client.search("marker244")[0].ref).text == "skill 244\n"
            assert client.search("marker244")[0].recent_runs == 1

        with connected_agent(tmp_path, {}) as agent:
            ref = agent("search", query="marker398").json["results"][0]["ref"]
            assert "marker398" in agent("show", ref=ref).json["text"]
            assert agent("run", ref=ref).json["stdout"] == "skill 398\n"
