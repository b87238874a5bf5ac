"""Refusing a set-up in which a caller could read a secret, or change what the service trusts."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import registry
from registry.errors import InputError
from registry.home import Home
from registry.sdk.file_access import (
    ANYONE,
    Account,
    account_of,
    can_enter,
    can_read,
    changeable,
)
from registry.service.config import SETTINGS_NAME, Config

_KEEP_PRIVATE = (
    "Give only root and the service's account access, as with: chown root:ACCOUNT FILE; chmod 640 "
    "FILE. A caller needs an account of its own, and cannot be root."
)


def callers_of(config: Config) -> dict[str, Account]:
    """Return the accounts to keep out. A token's holder may be anyone on this machine."""
    named = {f"The caller {name}": account_of(uid) for uid, name in config.accounts.items()}
    return {"Any account": ANYONE} | named


def require_private(callers: dict[str, Account], path: Path, what: str) -> None:
    """Refuse a file that a caller could read or change."""
    for who, account in callers.items():
        if can_read(account, path):
            raise _exposed(f"{who} could read {what}, {path}.")
    _require_fixed(callers, [path], what)


def require_protected(config: Config, home: Home) -> None:
    """Check all that the service relies on, and name the first thing that a caller could reach."""
    callers = callers_of(config)
    require_private(callers, config.path, "the config")
    if (settings := config.path.with_name(SETTINGS_NAME)).exists():
        require_private(callers, settings, "the service's token and pin")
    for path in config.secret_files:
        require_private(callers, path, "a secret")
    for folder in home:
        for who, account in callers.items():
            if can_enter(account, folder):
                raise _exposed(f"{who} could enter the service's own folder, {folder}.")
    _require_fixed(callers, home, "the service's own folder", contents=False)
    if config.socket:
        # A sticky bit protects only a file that exists, and the socket is recreated at each start.
        _require_fixed(callers, [config.socket.parent], "the socket's folder", contents=False)
    require_fixed_programs(callers, os.get_exec_path())


def require_fixed_programs(callers: dict[str, Account], searched: list[str]) -> None:
    """Refuse an installation that a caller could change, or add a module or a program to."""
    _require_fixed(callers, [Path(registry.__file__).parent, Path(sys.executable)], "the runner")
    folders = [Path(name) for name in dict.fromkeys([*searched, *sys.path]) if name[:1] == "/"]
    _require_fixed(callers, _or_above(folders), "a folder of programs", contents=False)
    real = dict.fromkeys(os.path.realpath(name) for name in searched if name[:1] == "/")
    programs = (program for folder in real for program in _doubtful_programs(folder))
    _require_fixed(callers, _or_above(programs), "a program", contents=False)


def _or_above(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each path or, if it is missing, the folders in which someone could create it."""
    for path in paths:
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a forbidden folder)
            yield path
            continue
        for missing in (path, Path(os.path.realpath(path))):
            yield next(filter(os.path.exists, missing.parents))


def _doubtful_programs(folder: str) -> Iterator[Path]:
    """Yield a folder's links, and the files that someone other than root can write.

    Checking every other file in full would take too long.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            status = entry.stat(follow_symlinks=False)
            is_masked = entry.is_symlink() and Path(entry).readlink() == Path(os.devnull)
            if (status.st_uid or status.st_mode & 0o022) and not is_masked:
                yield Path(entry)


def _require_fixed(
    callers: dict[str, Account], paths: Iterable[Path], what: str, *, contents: bool = True
) -> None:
    for path in paths:
        for who, account in callers.items():
            if place := changeable(account, path, contents=contents):
                through = "" if place == path else f", through {place}"
                raise _exposed(f"{who} could change {what}, {path}{through}.")


def _exposed(message: str) -> InputError:
    return InputError(message, code="exposed", hint=_KEEP_PRIVATE)
