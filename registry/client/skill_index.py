"""The local indexes by which a hook tells, without a server, whether a skill is guarded.

They record where skills were installed, and which names lie under a prefix. Neither allows
anything: a guarded skill is always verified.
"""

import os
from pathlib import Path

#: A folder's real path, with the registry's pin and the reference that was installed there.
#: The index `locked` has the lock file that it was installed from, if any, in place of the pin.
Installs = dict[str, tuple[str, str]]


def read_installs(data: str, index: str = "installs") -> Installs:
    rows = (line.split("\t", 2) for line in _read(_index_path(data, index)).split("\n"))
    return {row[2]: (row[0], row[1]) for row in rows if len(row) == 3}


def record_install(
    data: str, folder: str, pin: str, reference: str, index: str = "installs"
) -> None:
    """Record an install by appending a line, so concurrent installs lose none.

    The last one wins.
    """
    if read_installs(data, index).get(folder) != (pin, reference):
        _index_path(data, index).parent.mkdir(parents=True, exist_ok=True)
        with _index_path(data, index).open("ab") as file:
            file.write(os.fsencode(f"{pin}\t{reference}\t{folder}\n"))


def read_names(data: str, prefix: str) -> str:
    """Return the registry's pin and the names under a prefix, one a line, or "" if never listed."""
    return _read(names_path(data, prefix))


def names_path(data: str, prefix: str) -> Path:
    key = f"{os.environ.get('REGISTRY_URL', '')[-100:]} {prefix.lower().rstrip('*/')[-100:]}"
    return Path(data, "skills", "names", key.replace("/", "%"))


def _index_path(data: str, index: str) -> Path:
    return Path(data, "skills", index)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return ""
