"""Publishing names the files that Git ignores, and takes an ignored `.env*` for a secret."""

import pytest

from registry.operations.git_ignored import git_ignored
from registry.operations.publish import read_path
from tests.support.repositories import git, hook_variables, new_repository


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    return folder


def ignored(path):
    local = read_path(path)
    return git_ignored(local.bundle, local.folder)


@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize(
    "rules", ["*.log\nout/\n!kept.log\n", "\ufeff*.log\r\nout/\r\n!kept.log\r\n\\"]
)
def test_the_folders_own_rules_count(tmp_path, in_repository, rules):
    if in_repository:
        new_repository(tmp_path)
    files = dict.fromkeys(["é.log", "kept.log", "out/a", "sub/b", "b", "sub/out"], "")
    write(tmp_path, files | {".gitignore": rules, "sub/.gitignore": "/b\n"})
    assert ignored(tmp_path) == ["out/a", "sub/b", "é.log"]


def test_rules_above_count_and_tracked_files_do_not(tmp_path, monkeypatch):
    ours, other = new_repository(tmp_path / "ours"), new_repository(tmp_path / "other")
    files = dict.fromkeys(["a/.env", "a/.env.example", "a/s.sh", "dist/b/s.sh"], "")
    write(ours, files | {".gitignore": ".env*\ndist/\n"})
    git(ours, "add", "-f", "a/.env.example")
    for name, value in hook_variables(other).items():
        monkeypatch.setenv(name, value)
    assert ignored(ours / "a") == ignored(ours / "a/.env") == [".env"]
    assert ignored(ours / "dist/b") == ["s.sh"]


def test_an_ignored_env_file_is_refused_until_it_is_accepted(project):
    new_repository(project.folder)
    files = {"a/SKILL.md": "# A\n", "a/.env.local": "PASSWORD=hunter2\n", "a/notes.log": ""}
    write(project.folder, files)
    digest, name = project("digest", "a").out.strip(), f"{project.prefix}/a"
    write(project.folder, {".gitignore": ".env*\n*.log\n"})
    refused = project("publish", "a", "--name", name, "--json")
    [finding] = refused.json["findings"]
    assert (refused.json["code"], finding["path"]) == ("secret_found", ".env.local")
    for mode in ([], ["--dry-run"]):
        synced = project("sync", ".", "--prefix", project.prefix, "--json", *mode)
        assert [each["code"] for each in synced.json["failed"]] == ["secret_found"]
    assert "hunter2" not in refused.out + refused.err
    assert project("check", name, "--json").json["reason"] == "unknown"
    done = project("publish", "a", "--name", name, "--allow-secret", finding["id"], "--json")
    assert (done.json["digest"], "'.env.local', 'notes.log'" in done.err) == (digest, True)
