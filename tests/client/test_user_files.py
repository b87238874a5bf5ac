"""`replace_seen` changes a user's file only while it holds what was read from it."""

import errno
import os
import struct
from pathlib import Path

import pytest

from registry.client import user_files
from registry.client.user_files import FileChangedError, make_folders, replace_seen
from registry.errors import ConflictError

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder/file"


def contents(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


def save_before(monkeypatch, owner, name, path, *saves):
    """Another program saves the file at the last moment before each call of this function."""
    real, waiting = getattr(owner, name), list(saves)

    def call(*args, **options):
        if waiting:
            path.with_name("theirs").write_bytes(waiting.pop(0))
            path.with_name("theirs").replace(path)
        return real(*args, **options)

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize("data", [None, b"", b"new"])
@pytest.mark.parametrize("seen", [None, b"", b"one", b"two"])
@pytest.mark.parametrize("held", [None, b"", b"one"])
def test_only_what_was_seen_is_replaced(path, held, seen, data):
    if held is not None:
        path.write_bytes(held)
    folder = os.open(path.parent, os.O_RDONLY)
    if held == seen:
        replace_seen(Path(path.name), data, seen=seen, at=folder)
    else:
        with pytest.raises(FileChangedError):
            replace_seen(Path(path.name), data, seen=seen, at=folder)
    os.close(folder)
    left = data if held == seen else held
    assert contents(path) == ({} if left is None else {"file": left})


@pytest.mark.parametrize(
    ("seen", "data", "owner", "call"),
    [
        (b"old", b"new", user_files, "exchange"),
        (None, b"new", os, "link"),
        (b"old", None, os, "rename"),
    ],
)
def test_a_save_after_the_last_comparison_is_kept(path, monkeypatch, seen, data, owner, call):
    if seen:
        path.write_bytes(seen)
    save_before(monkeypatch, owner, call, path, b"saved")
    with pytest.raises(FileChangedError):
        replace_seen(path, data, seen=seen)
    assert contents(path) == {"file": b"saved"}


def test_a_second_save_while_the_first_is_put_back_is_kept_too(path, monkeypatch):
    path.write_bytes(b"old")
    save_before(monkeypatch, user_files, "exchange", path, b"first", b"second")
    with pytest.raises(ConflictError) as caught:
        replace_seen(path, b"new", seen=b"old")
    assert sorted(contents(path).values()) == [b"first", b"second"]
    assert path.read_bytes() == b"second"
    assert all(name in caught.value.message for name in contents(path))


def test_a_symbolic_link_is_neither_followed_nor_replaced(path):
    path.with_name("real").write_bytes(b"old")
    path.symlink_to("real")
    with pytest.raises(FileChangedError):
        replace_seen(path, b"new", seen=b"old")
    assert (path.is_symlink(), path.read_bytes()) == (True, b"old")


@pytest.mark.parametrize("data", [b"", b"n", b"new and longer"])
def test_hard_links_stay_one_file(path, data):
    path.write_bytes(b"old")
    path.with_name("other").hardlink_to(path)
    replace_seen(path, data, seen=b"old")
    assert contents(path) == {"file": data, "other": data}


def test_a_file_that_is_a_mount_point_is_written_in_place(path, monkeypatch):
    def busy(*_, **__):
        raise OSError(errno.EBUSY, "busy")

    path.write_bytes(b"old")
    monkeypatch.setattr(user_files, "exchange", lambda *_: False)
    monkeypatch.setattr(os, "rename", busy)
    replace_seen(path, b"new", seen=b"old")
    assert contents(path) == {"file": b"new"}


def test_an_access_list_is_kept(path):
    rights = [(1, 6, -1), (2, 6, os.getuid()), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in rights)
    path.write_bytes(b"old")
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except (OSError, AttributeError):
        pytest.skip("This file system has no access lists.")
    replace_seen(path, b"new", seen=b"old")
    assert os.getxattr(path, "system.posix_acl_access") == acl


@as_root
def test_root_leaves_a_users_files_and_folders_to_the_user(path):
    path.write_bytes(b"old")
    path.chmod(0o640)
    os.chown(path, 1234, 99)
    os.chown(path.parent, 1234, 1235)
    new = path.parent / "a/b/new"
    make_folders(new.parent)
    replace_seen(new, b"new", seen=None, mode=0o600)
    replace_seen(path, b"new", seen=b"old")
    found = [each.stat() for each in (path, new, new.parent, new.parent.parent)]
    assert [(x.st_uid, x.st_gid) for x in found] == [(1234, 99), *[(1234, 1235)] * 3]
    assert [x.st_mode & 0o777 for x in found[:2]] == [0o640, 0o600]
