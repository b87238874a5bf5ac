"""What a Unix account could do to a file, judged from owners, modes and access control lists."""

import os
import pwd
import stat
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

_READ, _WRITE, _ENTER = 4, 2, 1
_ACL_USER, _ACL_OWNING_GROUP, _ACL_GROUP = 2, 4, 8
_MAX_LINKS = 40


class Account(NamedTuple):
    uid: int
    groups: Collection[int]


#: An account that owns nothing and is in no group.
ANYONE = Account(-1, ())


def account_of(uid: int) -> Account:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return Account(uid, {uid})
    return Account(uid, set(os.getgrouplist(entry.pw_name, entry.pw_gid)))


def can_read(account: Account, path: Path) -> bool:
    """Return whether an account can read a file, or could give itself the right to."""
    real = path.resolve()
    return _may(account, real, _READ) and all(_may(account, up, _ENTER) for up in real.parents)


def can_enter(account: Account, folder: Path) -> bool:
    real = folder.resolve()
    return all(_may(account, each, _ENTER) for each in (real, *real.parents))


def changeable(account: Account, path: Path, *, contents: bool = True) -> Path | None:
    """Return a place where an account could change what a path holds, if there is one.

    That is the path, anything in it, or a folder or link on the way to it.
    """
    real = path.resolve()
    for each in (real, *(real.rglob("*") if contents else ())):
        if _may(account, each, _WRITE):
            return each
    return next((each for each in _way_to(path.absolute()) if _can_replace(account, each)), None)


def _way_to(path: Path, links: int = _MAX_LINKS) -> Iterator[Path]:
    """Yield every folder and link that opening a path passes through."""
    yield from path.parents
    for each in (path, *path.parents):
        if os.path.islink(each) and links:  # noqa: PTH114 (Path.is_symlink raises if forbidden)
            yield each
            yield from _way_to(each.parent.resolve() / each.readlink(), links - 1)


def _can_replace(account: Account, path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return True
    # In a sticky folder, such as /tmp, only an entry's owner can replace it.
    if stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_ISVTX:
        return account.uid in (0, status.st_uid)
    return _may(account, path, _WRITE)


def _may(account: Account, path: Path, right: int) -> bool:
    try:
        status = path.stat()
    except OSError:
        return True  # A path that cannot be inspected counts as open.
    if account.uid in (0, status.st_uid):
        return True
    # With an access control list, the mode's group bits cap what its entries give.
    group = status.st_mode >> 3
    entries = _access_list(path) or [(_ACL_OWNING_GROUP, group, 0)]
    own = [
        rights
        for tag, rights, number in entries
        if (tag == _ACL_USER and number == account.uid)
        or (tag == _ACL_GROUP and number in account.groups)
        or (tag == _ACL_OWNING_GROUP and status.st_gid in account.groups)
    ]
    return any(rights & group & right for rights in own) if own else bool(status.st_mode & right)


def _access_list(path: Path) -> list[tuple[int, int, int]]:
    try:
        return list(struct.iter_unpack("<HHI", os.getxattr(path, "system.posix_acl_access")[4:]))
    except (OSError, AttributeError):
        return []
