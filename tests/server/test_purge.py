from pathlib import Path

from sqlalchemy import select

from registry.core.bundle import digest_of
from registry.core.names import Reference
from registry.sdk.approve import changes_in, prepare_review
from registry.server.db.migrations import complete_metadata
from registry.testing.registry import LocalRegistry
from tests.support.registries import HELLO, head_seq, http_client, reasons

LEAK = "zq7xk9wv3hunter2jj"
LEAKY = HELLO | {"README.md": f"Use {LEAK}.\n\n" + f"{LEAK} " * 3000, f"{LEAK}.sh": "true"}


def purge(cli, registry, ref, stdin="", **env):
    return cli("purge", ref, "--reason", "a leak", "--json", env=registry.env | env, stdin=stdin)


def test_it_revokes_everywhere_and_keeps_shared_files(registry, http, cli):
    digest = registry.publish("a", LEAKY)
    registry.publish("b", LEAKY)
    other = registry.publish("other", HELLO)
    registry.approve("a", "b", "other")
    done = purge(cli, registry, f"a@{digest}").json
    assert (done["purged"], done["removed_files"]) == ([f"a@{digest}", f"b@{digest}"], 2)
    assert [(f["path"], f["held_by"]) for f in done["kept"]] == [("hello.sh", [f"other@{other}"])]
    is_postgresql = not registry.context.database.is_sqlite
    assert ("dead rows" in done["out_of_reach"][0]) is is_postgresql

    assert reasons(registry, "a") == reasons(registry, "b") == ("revoked", "revoked")
    assert cli("run", "other", env=registry.env).code == 0
    assert http.get(f"/v1/bundles/{digest}").json()["code"] == "purged"
    assert http.get(f"/v1/blobs/{digest_of(LEAKY['README.md'].encode())}").status_code == 404
    assert http.get("/v1/scripts", params={"q": LEAK}).json()["items"] == []
    assert http.get("/v1/scripts").json()["items"][0]["purged"]
    with registry.context.read() as tx:
        for table in complete_metadata().tables.values():
            assert LEAK not in repr([tuple(row) for row in tx.db.execute(select(table))])

    files = [{"path": p, "text": t, "executable": t.startswith("#!")} for p, t in LEAKY.items()]
    assert http.post("/v1/versions", json={"name": "c", "files": files}).json()["code"] == "purged"
    before = head_seq(registry)
    assert (purge(cli, registry, digest).json["removed_files"], head_seq(registry)) == (0, before)
    assert purge(cli, registry, other).json["removed_files"] == 2


def test_sqlite_keeps_no_byte_of_it(sqlite_registry, cli):
    def leaking_files():
        # The index stores a word without the start that it shares with the word before.
        files = Path(sqlite_registry.folder).glob("registry.db*")
        return [file.name for file in files if LEAK[4:].encode() in file.read_bytes()]

    digest = sqlite_registry.publish("a", LEAKY)
    for number in range(20):
        sqlite_registry.publish(f"n{number}", {"README.md": f"word{number} " * 200})
    assert leaking_files()
    assert purge(cli, sqlite_registry, digest).code == 0
    assert leaking_files() == []
    assert cli("search", "word7", env=sqlite_registry.env).out.startswith("n7 ")


def test_a_refused_purge_changes_nothing(registry, cli):
    digest = registry.publish("team/a", LEAKY)
    registry.publish("b", LEAKY)
    registry.approve("team/a", "b")
    revoker = registry.create_token("revoke")
    assert purge(cli, registry, digest, REGISTRY_TOKEN=revoker).json["code"] == "missing_scope"
    assert purge(cli, registry, "b").json["code"] == "needs_confirmation"
    assert purge(cli, registry, "b", stdin="n\n").json["code"] == "declined"
    with http_client(registry) as http:
        request = {"digests": [digest, digest_of(b"")], "reason": "a leak"}
        assert http.post("/v1/purges", json=request).json()["code"] == "unknown"
    assert reasons(registry, "b") == ("ok", "ok")


def test_a_name_covers_every_version_even_before_genesis(cli):
    with LocalRegistry(person=None) as registry:
        digests = {registry.publish("a", LEAKY), registry.publish("a", HELLO)}
        done = purge(cli, registry, "a", stdin="y\n").json
        assert (set(done["purged"]), done["kept"]) == ({f"a@{each}" for each in digests}, [])


def test_the_corrected_version_can_be_reviewed_and_run(sqlite_registry, cli):
    digest = sqlite_registry.publish("a", LEAKY)
    sqlite_registry.approve("a")
    purge(cli, sqlite_registry, digest)
    sqlite_registry.publish("a", HELLO)
    with sqlite_registry.session(home=sqlite_registry.folder / "approver") as session:
        (item,) = prepare_review(session, [Reference("a")]).items
        assert {change.status for change in changes_in(session, item)[0].changes} == {"added"}
    sqlite_registry.approve("a")
    assert cli("run", "a", env=sqlite_registry.env).code == 0
