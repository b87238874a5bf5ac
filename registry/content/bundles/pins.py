"""The versions that other tools' locks in a bundle pin, which `packages lock` keeps."""

import re
from collections.abc import Callable, Iterable, Iterator

from registry.content.bundles.packages import (
    MAX_LOCK_BYTES,
    MAX_PACKAGES,
    NODE_NAME,
    PYTHON_NAME,
    VERSION,
    Package,
    normal_name,
    read_lock,
)
from registry.content.bundles.requirements import files_above
from registry.core.bundle import Bundle, File
from registry.core.parsing import Table, decode_text, parse_json, parse_toml
from registry.errors import InputError

_INTEGRITY = r"sha512-[A-Za-z0-9+/=]{88}"
_SEMVER = r"\d++\.\d++\.\d++(?:[-+][A-Za-z0-9.+-]{1,80}+)?"


_Readers = dict[str, Callable[[File], Iterator[Package]]]


def pins_of(
    bundle: Bundle, kind: str, paths: list[str], lock: str, readers: _Readers | None = None
) -> dict[str, list[Package]]:
    """Return, by file, the pins for the manifests at `paths`. `lock` is the one being made.

    A pin's `source` is the index that it must come from, where no hash would show another.
    """
    readers = readers or _READERS[kind]
    files = files_above(bundle, paths, readers)
    files += filter(None, (bundle.get(f"{path}.lock") for path in paths))
    files = [file for file in files if file.path != lock]
    if sum(len(file.data) for file in files) > 2 * MAX_LOCK_BYTES:
        raise _unreadable(files[-1], f"the locks come to over {2 * MAX_LOCK_BYTES >> 20} MiB")
    pins: dict[str, list[Package]] = {}
    for file in files:
        read = readers.get(file.path.rpartition("/")[2], _usable)
        try:
            found = pins[file.path] = list(dict.fromkeys(read(file)))
        except InputError as error:
            raise InputError(error.message, code="bad_lock", hint=_hint(file)) from error
        if sum(map(len, pins.values())) > 4 * MAX_PACKAGES:
            raise _unreadable(file, f"the locks pin over {4 * MAX_PACKAGES:,} packages")
        name = PYTHON_NAME if kind == "python" else NODE_NAME
        for pin in found:
            if not re.fullmatch(f"{name} {VERSION}", f"{pin.name} {pin.version}"):
                raise _unreadable(file, f"{pin.name[:80]!r} has no exact version")
    return pins


def _usable(file: File) -> Iterator[Package]:
    return (each._replace(source=None) for each in read_lock("python", file))


def _uv_workspace(file: File) -> Iterator[Package]:
    for table in Table(parse_toml(file.data, file.path), file.path).tables("package"):
        if "registry" in table.table("source"):
            yield _python(table.text("name"), table.text("version", ""), (), None)


def _python(name: str, version: str, hashes: Iterable[str], source: str | None) -> Package:
    strong = tuple(each for each in hashes if re.fullmatch(r"sha256:[0-9a-f]{64}", each))
    return Package("python", normal_name("python", name), version, strong, source)


def _poetry(file: File) -> Iterator[Package]:
    """PDM's lock has the same tables."""
    for table in Table(parse_toml(file.data, file.path), file.path).tables("package"):
        hashes = (each.text("hash", "") for each in table.tables("files"))
        source = table.table("source").text("url", None) or table.text("git", None)
        yield _python(table.text("name"), table.text("version", ""), hashes, source)


def _pipenv(file: File) -> Iterator[Package]:
    top = Table(parse_json(file.data, file.path), file.path)
    urls = {
        each.text("name", ""): each.text("url") for each in top.table("_meta").tables("sources")
    }
    packages = top.table("default")
    for name in packages:
        entry = packages.table(name)
        source = urls.get(entry.text("index", next(iter(urls), "")))
        yield _python(name, entry.text("version", "").lstrip("="), entry.texts("hashes"), source)


def npm_pins(file: File) -> Iterator[Package]:
    """Yield the pins of an npm lock of any version."""

    def entries(table: Table) -> Iterator[tuple[str, Table]]:
        for place in table:
            yield place, table.table(place)
            if "packages" not in top:
                yield from entries(table.table(place).table("dependencies"))

    top = Table(parse_json(file.data, file.path), file.path)
    for place, entry in entries(top.table("packages" if "packages" in top else "dependencies")):
        is_installed = "node_modules/" in place or "packages" not in top
        if is_installed and re.fullmatch(_SEMVER, version := entry.text("version", "")):
            name = entry.text("name", place.rpartition("node_modules/")[2])
            yield _node(name, version, entry.text("integrity", ""))


def _yarn(file: File) -> Iterator[Package]:
    """Yarn 1 has a format of its own, and later versions write the same outline as YAML."""
    for entry in _entries(file, r"[^\s#]"):
        # An alias is `ALIAS@npm:NAME@RANGE`.
        named = re.match(rf'"?(?:{NODE_NAME}@npm:)?({NODE_NAME})@(?!workspace:)', entry)
        if named and (version := re.search(rf'(?m)^  version:? "?({_SEMVER})', entry)):
            yield _node(named[1], version[1], entry)


def _pnpm(file: File) -> Iterator[Package]:
    """A key is `/NAME/VERSION` until version 5 of the format, and then `NAME@VERSION`."""
    for entry in _entries(file, r"  \S"):
        if found := re.match(rf"""  ['"]?/?({NODE_NAME})[@/]({_SEMVER})""", entry):
            yield _node(found[1], found[2], entry)


def _bun(file: File) -> Iterator[Package]:
    for entry in _entries(file, r'    "'):
        if found := re.match(rf'    "[^"]*+": \["({NODE_NAME})@({_SEMVER})"', entry):
            yield _node(found[1], found[2], entry)


def _binary(file: File) -> Iterator[Package]:
    raise InputError(f"The pins of {file.path} cannot be kept: it is binary, unlike bun.lock.")


def _entries(file: File, start: str) -> list[str]:
    text = decode_text(file.data, file.path)
    if text.count("\n") > 80 * MAX_PACKAGES or "\n<<<<<<< " in text:
        raise InputError(f"{file.path} is too long, or has a merge conflict.")
    return re.split(f"\n(?={start})", text)


def _node(name: str, version: str, text: str) -> Package:
    return Package("node", name, version, tuple(re.findall(_INTEGRITY, text)))


def _hint(file: File) -> str:
    return f"Mend {file.path}. To choose its versions afresh, name it in .registryignore."


def _unreadable(file: File, why: str) -> InputError:
    message = f"The pins of {file.path} cannot be kept: {why}."
    return InputError(message, code="bad_lock", hint=_hint(file))


_READERS: dict[str, _Readers] = {
    "python": {
        "uv.lock": _usable,
        "pylock.toml": _usable,
        "poetry.lock": _poetry,
        "pdm.lock": _poetry,
        "Pipfile.lock": _pipenv,
    },
    "node": {
        "npm-shrinkwrap.json": npm_pins,
        "package-lock.json": npm_pins,
        "yarn.lock": _yarn,
        "pnpm-lock.yaml": _pnpm,
        "bun.lock": _bun,
        "bun.lockb": _binary,
    },
}
#: For the lock of a whole project, which also holds the project's own packages.
PROJECT_READERS = _READERS | {"python": _READERS["python"] | {"uv.lock": _uv_workspace}}
