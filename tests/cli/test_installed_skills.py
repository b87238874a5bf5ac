import errno
import json
import os
import shlex
import threading
from pathlib import Path

import pytest

from registry.cli.commands import agents
from registry.sdk.publishing.publish import read_path
from registry.sdk.skills import install
from tests.support.databases import free_port
from tests.support.skill_trees import skill_doc, write_files

FILES = {
    "SKILL.md": skill_doc("pdf"),
    "scripts/go.py": "#!/usr/bin/env python3\nprint(1)\n",
    "notes.txt": "one\ntwo\n",
    ".registryignore": "*.log\n",
}
SKILL_CALL = {"hook_event_name": "PreToolUse", "tool_name": "Skill", "tool_input": {"skill": "pdf"}}
TYPED = {"hook_event_name": "UserPromptExpansion", "command_name": "pdf"}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".claude/skills/pdf"


@pytest.fixture
def command(cli, sqlite_registry, folder):
    """Runs commands, with team/pdf approved and installed."""

    def run(*words, stdin="", **env):
        return cli(*words, env=sqlite_registry.env | {"CLAUDE_PROJECT_DIR": ""} | env, stdin=stdin)

    sqlite_registry.publish("team/pdf", FILES)
    sqlite_registry.approve("team/pdf")
    assert run("install", "team/pdf", "--to", folder).code == 0
    return run


def claude(command, event, *words, **env):
    return command("hook", "claude-code", "--prefix=team", *words, stdin=json.dumps(event), **env)


def test_the_folder_is_the_bundle_and_nothing_else_is_left(command, folder):
    done = command("install", "team/pdf", "--to", folder, "--json").json
    assert (done["digest"], done["changed"]) == (read_path(folder).bundle.digest, False)
    assert (folder / "scripts/go.py").stat().st_mode & 0o777 == 0o755
    assert list(folder.parent.iterdir()) == [folder]
    assert command("verify", "team/pdf", folder).code == 0


@pytest.mark.parametrize("can_exchange", [True, False])
def test_only_approved_content_replaces_an_untouched_version(
    command, folder, sqlite_registry, monkeypatch, can_exchange
):
    if not can_exchange:
        monkeypatch.setattr(install, "exchange", lambda *_: False)
    digest = sqlite_registry.publish("team/pdf", {"SKILL.md": "two"})
    done = command("install", "team/pdf", "--to", folder, "--force", "--json")
    assert (done.code, done.json["reason"]) == (77, "content_changed")
    assert command("verify", "team/pdf@approved", folder).code == 0
    sqlite_registry.approve("team/pdf")
    write_files(folder, {"scripts/__pycache__/go.cpython-311.pyc": "left by a run"})
    assert command("install", "team/pdf", "--to", folder).code == 0
    assert read_path(folder).bundle.digest == digest
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("own", [{"notes.txt": "mine"}, {"my.log": "mine"}, {"ln": Path("x")}])
def test_own_work_is_overwritten_only_when_asked(command, folder, own):
    write_files(folder, own)
    done = command("install", "team/pdf", "--to", folder, "--json")
    assert (done.code, done.json["code"]) == (77, "local_changes")
    assert [each["path"] for each in done.json["differences"]] == list(own)
    assert command("verify", "team/pdf", folder).code == 1
    assert command("install", "team/pdf", "--to", folder, "--force").code == 0
    assert command("verify", "team/pdf", folder).code == 0


def test_not_even_force_replaces_a_project(command, tmp_path):
    write_files(tmp_path, {"project/.git/HEAD": ""})
    for target in (".", "project"):
        done = command("install", "team/pdf", "--to", target, "--force", "--json")
        assert done.json["code"] == "unsafe_folder"
    assert (tmp_path / "project/.git/HEAD").exists()


def test_not_even_force_replaces_a_folder_of_skills(command, tmp_path):
    write_files(tmp_path, {"shelf/mine/SKILL.md": "mine"})
    for options in ([], ["--force"]):
        done = command("install", "team/pdf", "--to", "shelf", "--json", *options)
        assert (done.code, done.json["code"]) == (64, "unsafe_folder")
    assert (tmp_path / "shelf/mine/SKILL.md").exists()


def test_a_failed_write_leaves_the_folder_as_it_was(command, folder, monkeypatch):
    def no_space(_):
        raise OSError(28, "No space left on device")

    write_files(folder, {"notes.txt": "mine"})
    monkeypatch.setattr(os, "fsync", no_space)
    assert "No space" in command("install", "team/pdf", "--to", folder, "--force").err
    assert (folder / "notes.txt").read_text() == "mine"
    assert list(folder.parent.iterdir()) == [folder]


def test_verify_names_every_difference(command, folder, tmp_path):
    (folder / "SKILL.md").rename(tmp_path / "same.md")
    (folder / ".registryignore").unlink()
    (folder / "scripts/go.py").chmod(0o644)
    os.mkfifo(folder / "pipe")
    extra = ["a.log", "node_modules/x/index.js", "scripts/__pycache__/go.pyc", "scripts/.DS_Store"]
    planted = {"SKILL.md": tmp_path / "same.md", "lib": tmp_path, "notes.txt": "one\ntwo\nthree"}
    write_files(folder, dict.fromkeys(extra, "x") | planted | {".DS_Store": b"\0\0\0\1Bud1"})
    done = command("verify", "team/pdf", folder, "--json")
    assert done.code == 1
    assert {each["path"]: each["kind"] for each in done.json["differences"]} == {
        **dict.fromkeys([*extra, "lib", "pipe"], "extra"),
        ".registryignore": "missing",
        "SKILL.md": "changed",
        "notes.txt": "changed",
        "scripts/go.py": "mode",
    }


def test_verify_says_when_only_line_ends_differ(command, folder):
    write_files(folder, {"notes.txt": "one\r\ntwo\r\n"})
    done = command("verify", "team/pdf", folder)
    assert (done.code, "Only line ends differ" in done.out) == (1, True)


def test_a_revoked_skill_is_caught_everywhere(command, folder, sqlite_registry):
    assert claude(command, SKILL_CALL)[:2] == (0, "")
    assert command("hook", "pre-commit", "--prefix=team").code == 0
    sqlite_registry.revoke("team/pdf")
    done = command("verify", "team/pdf", folder, "--json")
    assert (done.code, done.json["reason"]) == (77, "revoked")
    for event in (SKILL_CALL, TYPED, {"hook_event_name": "UserPromptSubmit"}):
        done = claude(command, event)
        assert (done.code, "(revoked)" in done.err) == (2, True)
    done = command("hook", "pre-commit", f"team/pdf={folder}")
    assert (done.code, "(revoked)" in done.out) == (1, True)


def test_the_hook_blocks_the_skill_that_is_wrong_and_no_other(command, folder):
    write_files(folder.parent, {"planted/SKILL.md": skill_doc("planted")})
    assert claude(command, SKILL_CALL).code == 0
    assert "(unknown)" in claude(command, TYPED | {"command_name": "planted"}).err
    write_files(folder, {"SKILL.md": skill_doc("renamed")})
    for event in (SKILL_CALL, TYPED | {"command_name": "renamed"}):
        done = claude(command, event)
        assert (done.code, "changed: SKILL.md" in done.err) == (2, True)


def test_every_failure_of_the_hook_blocks(command, monkeypatch):
    failures = {
        "(unreachable)": claude(command, TYPED, REGISTRY_URL=f"http://localhost:{free_port()}"),
        "(unauthorized)": claude(command, TYPED, REGISTRY_TOKEN="wrong"),
        "not understood": claude(command, TYPED, "--mistyped"),
        "not a folder of skills": claude(command, TYPED, "nowhere"),
        "not a JSON object": claude(command, []),
        "could not be verified": command("hook", "claude-code", stdin="{"),
    }
    release = threading.Event()
    monkeypatch.setattr(agents, "DEADLINE_SECONDS", 0.01)
    monkeypatch.setattr(agents, "_decide", lambda *_: release.wait() and [])
    failures["no answer within"] = claude(command, TYPED)
    release.set()
    for cause, done in failures.items():
        assert (done.code, cause in done.err) == (2, True), done.err


def test_the_hooks_remedy_can_be_pasted(command, tmp_path):
    spaced = tmp_path / "my skills/pdf"
    write_files(spaced, {"SKILL.md": "edited"})
    printed = command("hook", "pre-commit", f"team/pdf={spaced}").out
    assert command(*shlex.split(printed.partition("changes: registry")[2])).code == 0
    assert command("verify", "team/pdf", spaced).code == 0


def test_a_first_skill_does_not_become_the_folder_of_skills(command, tmp_path):
    done = command("install", "team/pdf", "--to", tmp_path / "new/skills", "--json")
    assert (done.code, done.json["code"]) == (64, "unsafe_folder")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("target", "path"),
    [
        ("other/.claude", "settings.json"),
        ("work", "deep/project/.git/HEAD"),
        ("plugins", "a/skills/mine/SKILL.md"),
        ("other/skills", "README.md"),
    ],
)
def test_not_even_force_replaces_what_lies_further_down(command, tmp_path, target, path):
    write_files(tmp_path / target, {path: "mine"})
    done = command("install", "team/pdf", "--to", target, "--force", "--json")
    assert (done.json.get("code"), (tmp_path / target / path).exists()) == ("unsafe_folder", True)


@pytest.mark.parametrize("home", ["usual", "on another disk", "read-only"])
def test_what_force_replaces_is_kept_aside(command, folder, monkeypatch, home):
    def rename(old, new):
        if "replaced" in new.parts:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return real_rename(old, new)

    real_rename, data = Path.rename, Path(os.environ["REGISTRY_HOME"], "data")
    if home == "on another disk":
        monkeypatch.setattr(Path, "rename", rename)
    elif home == "read-only":
        write_files(data, {"replaced": "No folder can be made here."})
    write_files(folder, {"notes.txt": "mine", "deep/ln": Path("x")})
    folder.chmod(0o700)
    kept = Path(command("install", "team/pdf", "--to", folder, "--force", "--json").json["kept"])
    assert ((kept / "notes.txt").read_text(), (kept / "deep/ln").readlink()) == ("mine", Path("x"))
    assert (
        kept.is_relative_to(data)
        == (list(folder.parent.iterdir()) == [folder])
        == (home != "read-only")
    )
    assert (command("verify", "team/pdf", folder).code, folder.stat().st_mode & 0o777) == (0, 0o700)
    write_files(folder, {"notes.txt": "mine again"})
    printed = command("install", "team/pdf", "--to", folder, "--force").out
    assert Path(printed.split()[-1], "notes.txt").read_text() == "mine again"
    assert (kept / "notes.txt").read_text() == "mine"
