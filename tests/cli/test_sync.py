import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.client.transport import HttpTransport
from registry.core.names import is_name
from registry.sdk.publishing.publish import read_path
from registry.sdk.publishing.sync import name_for
from registry.server.db.state import events_before
from tests.support.skill_trees import skill_doc, write_files, write_skill_tree

# Joined here, so that no scanner takes this file for a leak.
SECRET = "ghp_" + "q7Zk2LmX9vB4nR8tY1wC5dF3gH6jP0sA2eU9"
DOC = skill_doc("x")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def sync(cli, sqlite_registry, root):
    return lambda *options: cli("sync", root, "--json", *options, env=sqlite_registry.env)


def names(done):
    return {bundle["path"]: bundle["name"] for bundle in done.json["bundles"]}


def statuses(done):
    return {bundle["name"]: bundle["status"] for bundle in done.json["bundles"]}


def failures(done):
    return {failure["path"]: failure["code"] for failure in done.json["failed"]}


def writes(registry):
    with registry.context.read() as tx:
        return tx.state.changes, events_before(tx.db, None, 1)


@pytest.mark.timeout(600)
def test_400_bundles_are_synced_approved_searched_and_run(sqlite_registry, cli, sync, root):
    write_skill_tree(root)
    first = sync()
    assert (first.code, len(set(names(first).values()))) == (0, 400)
    sqlite_registry.approve(*names(first).values())
    before = writes(sqlite_registry)
    assert set(statuses(sync()).values()) == {"unchanged"}
    assert writes(sqlite_registry) == before
    assert sync("--check").code == 0
    best = cli("search", "marker38", "--runnable", "--json", env=sqlite_registry.env).json["items"]
    assert cli(*best[0]["command"].split()[1:], env=sqlite_registry.env).out == "skill 38\n"


def test_only_what_changed_is_published(registry, cli, root):
    write_files(root, {"a/SKILL.md": DOC, "b/SKILL.md": DOC})
    cli("sync", root, env=registry.env)
    write_files(root, {"b/new.md": "", "c/SKILL.md": DOC})
    before = writes(registry)
    for options in (["--dry-run"], []):
        assert writes(registry) == before
        done = cli("sync", root, "--json", *options, env=registry.env)
        assert statuses(done) == {"a": "unchanged", "b": "changed", "c": "new"}
    assert writes(registry) != before


def test_names_are_checked_in_batches_that_a_bad_one_does_not_spoil(sync, root, monkeypatch):
    too_long, prefix = "b" * 190, "p" * 100
    write_files(root, {f"{folder}/SKILL.md": DOC for folder in ("a", too_long, "c", "d", "e", "f")})
    monkeypatch.setattr("registry.sdk.publishing.sync._BATCH", 2)
    sync("--prefix", prefix)
    write_files(root, {"a/step.toml": "[", "c/gone": Path("../../elsewhere"), "e/new.md": ""})
    sent, send = [], HttpTransport.send
    monkeypatch.setattr(HttpTransport, "send", lambda *args: sent.append(args[1]) or send(*args))
    done = sync("--prefix", prefix)
    assert failures(done).keys() == {"a", too_long, "c"}
    assert failures(done)[too_long] == "bad_name"
    assert list(statuses(done).values()) == ["unchanged", "changed", "unchanged"]
    assert sum(request.target.startswith("/v1/check") for request in sent) == 3


def test_what_is_published_after_its_name_was_checked_is_not_replaced(
    sync, root, sqlite_registry, monkeypatch
):
    write_files(root, {"a/SKILL.md": DOC, "b/SKILL.md": DOC})
    theirs, send = [], HttpTransport.send

    def publish_first(transport, request):
        if request.target.startswith("/v1/versions?") and not theirs:
            theirs.append(None)
            sqlite_registry.publish("b", {"SKILL.md": "Theirs"})
        return send(transport, request)

    monkeypatch.setattr(HttpTransport, "send", publish_first)
    done = sync()
    assert (statuses(done), failures(done)) == ({"a": "new"}, {"b": "unexpected_newest"})


def test_unchanged_content_that_was_revoked_is_warned_of(sync, root, sqlite_registry):
    write_files(root, {"a/SKILL.md": DOC, "b/SKILL.md": DOC})
    sync()
    sqlite_registry.revoke("a")
    a, b = sync().json["bundles"]
    assert (a["status"], b["warnings"]) == ("unchanged", [])
    assert "was revoked" in a["warnings"][0]


def test_every_shape_of_repository(sync, root):
    files = {
        "append-row/Step.TOML": "",
        "flows/review/graph.toml": "",
        "a/pdf/SKILL.md": DOC,
        "b/pdf/skill.md": "---\nname: [\n---\n",
        "a/pdf/forms/SKILL.md": "",
        ".claude/skills/pdf/SKILL.md": DOC,
        "one/two/three/four/SKILL.md": DOC,
        "node_modules/dep/SKILL.md": DOC,
        "drafts/x/SKILL.md": DOC,
        ".registryignore": "drafts/\n",
        "alias/SKILL.md": Path("../a/pdf/SKILL.md"),
        "gone/SKILL.md": Path("../nowhere"),
        "linked": Path("a"),
        "self": Path("self"),
        "up": Path(".."),
        "outside": Path("../elsewhere"),
        "../elsewhere/SKILL.md": DOC,
        "loose.sh": "true",
    }
    write_files(root, files)
    done = sync("--prefix", "Team/")
    assert done.code == 0
    assert names(done) == {
        ".claude/skills/pdf": "team/dot-claude/skills/pdf",
        "a/pdf": "team/a/pdf",
        "a/pdf/forms": "team/a/pdf/forms",
        "append-row": "team/append-row",
        "b/pdf": "team/b/pdf",
        "flows/review": "team/flows/review",
        "one/two/three/four": "team/one--two/three/four",
    }
    for bundle in done.json["bundles"]:
        assert bundle["digest"] == read_path(root / bundle["path"]).bundle.digest
    assert "b/pdf: skill.md: the front matter is not valid YAML" in done.err
    assert {each["path"]: each["why"].partition(";")[0] for each in done.json["skipped"]} == {
        "alias/SKILL.md": "an alias of a/pdf/SKILL.md",
        "drafts": ".registryignore line 1",
        "gone/SKILL.md": "a link that dangles or loops",
        "linked": "an alias of a",
        "loose.sh": "a loose script",
        "node_modules": "installed packages",
        "outside": "a link out of the root",
        "self": "a link that dangles or loops",
        "up": "a link that loops",
    }
    assert names(sync("--follow-links")).keys() - names(done).keys() == {"outside"}


def test_names_do_not_depend_on_other_bundles(sync, root):
    folders = ["my-tool", "My Tool", ".my-tool", "dot-my-tool", "工具"]
    write_files(root, {f"{folder}/SKILL.md": folder for folder in folders})
    together = names(sync())
    assert len(set(together.values())) == len(folders)
    for folder in folders[:-1]:
        shutil.rmtree(root / folder)
        done = sync()
        assert names(done).items() < together.items()
        assert set(statuses(done).values()) == {"unchanged"}


PATHS = st.lists(st.text("aA.-_ é", min_size=1, max_size=3) | st.just("z" * 99), min_size=1)


@given(st.lists(PATHS.map(tuple), unique=True, max_size=20), st.sampled_from(["", "p", "p/q/r"]))
def test_different_paths_get_different_valid_names(paths, prefix):
    found = {name_for(path, prefix) for path in paths}
    assert len(found) == len(paths)
    assert all(map(is_name, found))


def test_a_name_that_two_paths_claim_goes_to_neither(sync, root):
    write_files(root, {"SKILL.md": DOC})
    assert names(sync()) == {".": "root"}
    write_files(root, {"root/SKILL.md": DOC})
    assert failures(sync()) == {".": "name_collision", "root": "name_collision"}


def test_one_bad_bundle_does_not_stop_the_rest(sync, root):
    files = {"a/step.toml": "entri = 1", "b/SKILL.md": DOC, "b/x": Path("no"), "c/SKILL.md": DOC}
    write_files(root, files | {"c/go.sh": "#!/bin/sh\r\n"})
    for options in (["--dry-run"], []):
        done = sync(*options)
        assert (done.code, statuses(done)) == (64, {"c": "new"})
        assert failures(done) == {"a": "bad_step", "b": "bad_link"}
        assert "go.sh: the shebang line ends in CRLF" in done.err


def test_a_false_alarm_stays_accepted(sync, root):
    write_files(root, {"scan/SKILL.md": f"{DOC}{SECRET}\n"})
    done = sync()
    (finding,) = done.json["failed"][0]["findings"]
    assert (done.code, finding["path"], finding["line"]) == (64, "SKILL.md", 6)
    assert SECRET not in done.out + done.err
    write_files(
        root, {".registry-allowed-secrets": f"\ufeff# Ours\r\n{finding['id']} # a test\r\n"}
    )
    assert statuses(sync()) == {"scan": "new"}
    write_files(root, {"scan/more.md": ""})
    assert statuses(sync()) == {"scan": "changed"}
    write_files(root, {"scan/more.md": SECRET})
    assert failures(sync()) == {"scan": "secret_found"}


def test_loose_scripts_go_with_their_docs_and_library(sync, root, cli, sqlite_registry):
    script = '#!/bin/sh\n. "$(dirname "$0")/../lib/greet.sh"\n'
    files = {"bin/hi.sh": script, "bin/hi.md": "Hi", "bin/bye": script, "lib/greet.sh": "echo hi"}
    write_files(root, files)
    assert sync().json["code"] == "no_bundles"
    assert set(statuses(sync("--scripts"))) == {"bin/hi.sh", "bin/bye", "lib/greet.sh"}
    shown = cli("show", "bin/hi.sh", "--json", env=sqlite_registry.env).json
    held = [file["path"] for file in shown["files"]]
    assert held == ["bin/hi.md", "bin/hi.sh", "lib/greet.sh", "step.toml"]
    assert set(statuses(sync("--scripts", "--library", "lib"))) == {"bin/hi.sh", "bin/bye"}
    sqlite_registry.approve("bin/bye")
    assert cli("run", "bin/bye", "--entry", "bin/bye", env=sqlite_registry.env).out == "hi\n"


def test_check_goes_by_the_signed_log(sync, root, cli, sqlite_registry):
    write_files(root, {f"{name}/SKILL.md": name for name in "abcd"})
    sync()
    sqlite_registry.approve("a", "b", "c")
    sqlite_registry.revoke("c")
    sqlite_registry.publish("a", {"SKILL.md": "someone else's edit"})
    write_files(root, {"b/SKILL.md": "edited"})
    before, done = writes(sqlite_registry), sync("--check")
    assert statuses(done) == {
        "a": "ok",
        "b": "content_changed",
        "c": "revoked",
        "d": "not_approved",
    }
    assert (done.code, writes(sqlite_registry)) == (1, before)
    wrong_pin = {"REGISTRY_PIN": "sha256:" + "0" * 64}
    done = cli("sync", root, "--check", "--json", env=sqlite_registry.env | wrong_pin)
    assert (done.code, done.json["code"]) == (77, "wrong_registry")


def test_what_concerns_every_bundle_ends_the_sync(root, cli, sqlite_registry):
    write_files(root, {"a/SKILL.md": DOC})
    reader = sqlite_registry.env | {"REGISTRY_TOKEN": sqlite_registry.create_token("read")}
    done = cli("sync", root, "--json", env=reader)
    assert (done.code, done.json["code"]) == (77, "missing_scope")


def test_check_fails_on_a_lock_file_that_holds_another_version(
    sync, root, cli, sqlite_registry, monkeypatch
):
    monkeypatch.chdir(write_files(root, {"a/SKILL.md": DOC}))
    sync()
    sqlite_registry.approve("a")
    cli("lock", "a", env=sqlite_registry.env)
    write_files(root, {"a/more.md": ""})
    sync()
    sqlite_registry.approve("a")
    done = sync("--check")
    assert (done.code, failures(done)) == (1, {"a": "lock_stale"})
