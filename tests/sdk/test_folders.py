import os
import subprocess
import sys
from pathlib import Path

import pytest

from registry.content.bundles import ignore, tree
from registry.core.bundle import MAX_FILE_BYTES, Bundle, File
from registry.errors import InputError
from registry.sdk.publishing.publish import read_path
from tests.support.programs import require


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "My Step", "run.sh")


def write(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"x\r\n")
    return root


def paths(folder, **options):
    return [file.path for file in read_path(folder, **options).bundle]


def refusal(folder, **options):
    with pytest.raises(InputError) as caught:
        read_path(folder, **options)
    return caught.value


def test_a_folder_keeps_bytes_modes_and_dotfiles_and_lists_what_is_left_out(folder):
    write(folder, ".env", ".git/config", "a/__pycache__/m.pyc", "a/M.PYC", "cafe\u0301")
    (folder / "run.sh").chmod(0o700)
    local = read_path(folder)
    expected = [File(path, b"x\r\n", path == "run.sh") for path in (".env", "café", "run.sh")]
    assert local.bundle.digest == Bundle(expected).digest
    assert local.default_name == "my-step"
    assert [left.path for left in local.left_out] == [".git/", "a/M.PYC", "a/__pycache__/"]


def test_default_names(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert read_path(Path()).default_name == "my-step"
    assert read_path(Path("run.sh")).default_name == "run"
    assert read_path(write(folder / "日本", "a")).default_name == ""


def test_inside_links_are_copies(folder):
    write(folder, "lib/a")
    (folder / "alias").symlink_to("lib")
    (folder / "b").symlink_to(folder / "run.sh")
    assert paths(folder) == ["alias/a", "b", "lib/a", "run.sh"]


@pytest.mark.parametrize(
    ("target", "problem"),
    [("../My Step 2/a", "leaves"), ("gone", "does not exist"), ("link", "loops"), (".", "loops")],
)
def test_other_links_are_refused_by_name_unless_ignored(folder, target, problem):
    write(folder.parent, "My Step 2/a")
    (folder / "link").symlink_to(target)
    error = refusal(folder)
    assert (error.code, error.details["path"]) == ("bad_link", "link")
    assert problem in error.message
    (folder / ".registryignore").write_text("link")
    assert paths(folder) == [".registryignore", "run.sh"]


def test_follow_links_copies_outside_targets_but_not_loops(folder):
    (folder / "lib").symlink_to(write(folder.parent / "outside", "a"))
    assert paths(folder, follow_links=True) == ["lib/a", "run.sh"]
    (folder / "up").symlink_to("..")
    assert refusal(folder, follow_links=True).code == "bad_link"


@pytest.mark.parametrize("name", ["pipe", ".registryignore"])
def test_a_fifo_is_refused_without_blocking(folder, name):
    os.mkfifo(folder / name)
    assert refusal(folder).code == refusal(folder / name).code == "special_file"


@pytest.mark.parametrize("swap", ["grown", "link"])
def test_a_file_that_changes_after_it_is_listed_is_refused(folder, monkeypatch, swap):
    outside = write(folder.parent, "private") / "private"
    listed = tree._Walk.visit

    def list_then_swap(*arguments):
        listed(*arguments)
        (folder / "run.sh").unlink()
        if swap == "link":
            (folder / "run.sh").symlink_to(outside)
        else:
            (folder / "run.sh").write_text("longer than it was")

    monkeypatch.setattr(tree._Walk, "visit", list_then_swap)
    with pytest.raises(InputError) as caught:
        read_path(folder)
    assert caught.value.code == "unreadable"


def test_too_many_files_are_refused_before_any_is_read(folder, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILES", 1)
    with pytest.raises(InputError) as caught:
        read_path(write(folder, "second"))
    assert caught.value.code == "too_large"


def test_bad_paths_are_refused(folder):
    assert refusal(folder / "gone").code == "no_such_path"
    assert refusal(write(folder / "only", "a.pyc")).code == "empty_bundle"
    assert refusal(folder / "only/a.pyc").code == "forbidden_path"
    assert refusal(write(folder, "a\\b")).code == "bad_path"


def test_an_unreadable_file_is_named(folder):
    (folder / "run.sh").chmod(0)
    code = f"from registry.sdk.publishing.publish import *; read_path(Path({str(folder)!r}))"
    drop = ["--bounding-set=-dac_override,-dac_read_search"]
    as_user = [require("setpriv"), *drop] if os.geteuid() == 0 else []
    result = subprocess.run([*as_user, sys.executable, "-c", code], capture_output=True, text=True)
    assert "run.sh' cannot be read: Permission denied" in result.stderr


@pytest.mark.parametrize("sizes", [[MAX_FILE_BYTES + 1], [MAX_FILE_BYTES] * 4])
def test_size_limits_name_the_file(folder, sizes):
    for number, size in enumerate(sizes):
        os.truncate(write(folder, f"z{number}") / f"z{number}", size)
    error = refusal(folder)
    assert error.code == "too_large"
    assert f"'z{len(sizes) - 1}'" in error.message


def test_links_cannot_multiply_empty_folders_without_end(folder, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 200)
    for level in range(31):
        (folder / f"d{level}").mkdir()
        for name in "ab" if level else "":
            (folder / f"d{level - 1}" / name).symlink_to(f"../d{level}")
    assert refusal(folder).code == "too_large"


@pytest.mark.parametrize(
    "rules",
    [
        "\ufeff*.log\r\n# note\r\n\r\n!keep.log  \r\n",
        "docs/*\n!docs/keep/",
        "docs/\n!docs/a.md",
        "docs/**\n!docs/a.md",
        "*\n!*/\n!*.md",
        "/a.log\nrun.sh/\n**/keep/**",
        "*e*p*.[l]*\nd*s/**/*.*d\n\\#x",
    ],
)
def test_the_ignore_file_agrees_with_git(folder, rules):
    write(folder, "a.log", "keep.log", "#x", "docs/a.md", "docs/a.log", "docs/keep/b.md")
    for name in (".registryignore", ".gitignore"):
        (folder / name).write_bytes(rules.encode())
    git = [require("git"), "-C", folder]
    subprocess.run([*git, "init", "-q"], check=True)
    listed = subprocess.check_output([*git, "ls-files", "-o", "--exclude-standard"], text=True)
    assert paths(folder) == listed.split()


def test_costly_patterns_end(folder, monkeypatch):
    (folder / ".registryignore").write_text("*a" * 30 + "*b")
    assert "a" * 200 in paths(write(folder, "a" * 200))
    monkeypatch.setattr(ignore, "MAX_MATCHING_SECONDS", -1)
    assert refusal(folder).code == "too_large"


@pytest.mark.parametrize("rule", ["build\\", "**/a/**/a/**/a/**/b"])
def test_a_bad_pattern_is_named_with_its_line(folder, rule):
    (folder / ".registryignore").write_text(f"ok\n{rule}\n")
    error = refusal(folder)
    assert error.code == "bad_ignore_file"
    assert "line 2" in error.message
