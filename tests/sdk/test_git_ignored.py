"""Publishing refuses the files that Git ignores, and takes an ignored `.env*` for a secret."""

import pytest

from registry import Client, RegistryError
from registry.sdk.publishing.git_ignored import git_ignored
from registry.sdk.publishing.publish import read_path
from tests.support.repositories import git, hook_variables, new_repository


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    return folder


def ignored(path):
    local = read_path(path)
    return git_ignored(local.bundle, local.place)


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
    files = {"a/SKILL.md": "# A\n", "a/.env.local": "PASSWORD=hunter2\n"}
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
    assert done.json["digest"] == digest


PRIVATE = {"SKILL.md": "# A\n", "local.yaml": "password: hunter2\n"}


@pytest.mark.parametrize("line", ["local.yaml", "!local.yaml"])
def test_an_ignored_file_is_refused_until_it_is_left_out_or_named(project, line):
    write(new_repository(project.folder), {".gitignore": "local.*\n"})
    folder, name = write(project.folder / "a", PRIVATE), f"{project.prefix}/a"
    refused = project("publish", "a", "--name", name, "--json").json
    assert (refused["code"], refused["paths"]) == ("git_ignored", ["local.yaml"])
    for mode in ([], ["--dry-run"]):
        synced = project("sync", ".", "--prefix", project.prefix, "--json", *mode)
        assert [each["code"] for each in synced.json["failed"]] == ["git_ignored"]
    assert project("check", name, "--json").json["reason"] == "unknown"
    write(folder, {".registryignore": line})
    assert project("publish", "a", "--name", name).code == 0


@pytest.fixture
def refusal(sqlite_registry, monkeypatch):
    """Publish a path from Python, and return the paths that are refused."""

    def publish(path, **options):
        with Client() as client:
            try:
                client.publish(path, name="a", **options)
            except RegistryError as error:
                return error.details["paths"]
        return []

    for name, value in sqlite_registry.env.items():
        monkeypatch.setenv(name, value)
    return publish


@pytest.mark.parametrize("rule", [".claude/", ".claude/**", "/.claude/skills/*/*", "*"])
@pytest.mark.parametrize("rules_file", [".gitignore", ".git/info/exclude"])
def test_asking_for_an_ignored_folder_waives_only_its_own_rule(tmp_path, refusal, rule, rules_file):
    top = write(new_repository(tmp_path / "top"), {rules_file: f"{rule}\nlocal.yaml\n"})
    folder = write(top / ".claude/skills/a", PRIVATE)
    assert refusal(folder) == ["local.yaml"]
    assert refusal(folder / "local.yaml") == []
    (folder / "local.yaml").unlink()
    assert refusal(folder) == []


def test_sync_refuses_an_ignored_bundle_that_it_only_comes_upon(project):
    write(new_repository(project.folder), {".gitignore": "mine/\n", "mine/a/SKILL.md": "# A\n"})
    options = ("--prefix", project.prefix, "--json")
    assert [each["code"] for each in project("sync", ".", *options).json["failed"]] == [
        "git_ignored"
    ]
    assert project("sync", "mine", *options).code == 0


def test_no_link_nested_repository_or_kept_folder_hides_an_ignored_file(tmp_path, refusal):
    top = write(new_repository(tmp_path / "top"), {".gitignore": "local.yaml\n"})
    folder = write(top / "a", {".registryignore": "!/conf/\n", "conf/local.yaml": ""})
    (folder / "linked.yaml").symlink_to(write(top / "b", PRIVATE) / "local.yaml")
    write(new_repository(folder / "nested"), {".gitignore": "key\n", "key": ""})
    assert refusal(folder, follow_links=True) == ["conf/local.yaml", "linked.yaml", "nested/key"]


def test_the_rules_above_count_where_git_cannot_answer(tmp_path, refusal, monkeypatch):
    top = write(new_repository(tmp_path / "top"), {".gitignore": "local.yaml\n"})
    monkeypatch.setenv("PATH", "")
    assert refusal(write(top / "a", PRIVATE)) == ["local.yaml"]


@pytest.mark.parametrize("rules", [".registryignore", "a/conf/.registryignore"])
@pytest.mark.parametrize("line", ["local.yaml", "!conf/local.yaml"])
def test_what_another_registryignore_names_is_refused_too(project, rules, line):
    files = {"a/SKILL.md": "# A\n", "a/conf/local.yaml": "", "a/conf/sample/SKILL.md": ""}
    write(project.folder, files | {rules: "local.yaml\n"})
    with (project.folder / ".registryignore").open("a") as file:
        file.write("sample/\n")  # This only keeps a sample from being a bundle of its own.
    command = ("sync", ".", "--prefix", project.prefix, "--json")
    [failure] = project(*command).json["failed"]
    assert (failure["code"], failure["paths"]) == ("ignored_elsewhere", ["conf/local.yaml"])
    write(project.folder, {"a/.registryignore": line})
    assert project(*command).code == 0
