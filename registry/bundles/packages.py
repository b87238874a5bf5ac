"""The packages in a lock: hashed requirements, uv.lock, pylock.toml or package-lock.json.

A reviewer approves what is read here, so anything that is not understood makes a lock unusable.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from registry.errors import InputError
from registry.text.config import Table, decode_text, parse_json, parse_toml
from registry.trust.bundle import Bundle, File

if TYPE_CHECKING:
    from registry.bundles.step import Step

MAX_LOCK_BYTES = 8 * 2**20
MAX_PACKAGES = 5000
PYTHON_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}+"
NODE_NAME = r"(?:@[A-Za-z0-9._~-]{1,100}/)?[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,213}+"

_RELOCK = "Write it again with: registry packages lock FOLDER"
_VERSION = r"[A-Za-z0-9][A-Za-z0-9.!+_-]{0,99}+"
_HASH = r"sha(?:256|384|512)[:-][A-Za-z0-9+/=]{43,128}+"
# No backslash or other odd character, on which URL parsers disagree about the host.
_URL = r"https?://[A-Za-z0-9._~:/?#\[\]@!&()*+,=%-]{1,2000}+"
_REQUIREMENT = (
    rf"({PYTHON_NAME}) ?(?:\[[\w., -]*+\])? ?(?:===? ?({_VERSION})|@ ?({_URL}))"
    r"""(?: ?;(?:[\w .*<>=!~()'"]|-(?!-))*+)?((?: ?--hash[= ]\S++)*+)"""
)
_INDEX_OPTION = r"(?:-i|-f|--index-url|--extra-index-url|--find-links)[= ](\S+)"
_HARMLESS_OPTION = r"--require-hashes|--only-binary[= ]:all:"


class Package(NamedTuple):
    """One locked package. `kind` is `python` or `node`.

    `source` is the address that the lock gives for it. None means the machine's own index.
    """

    kind: str
    name: str
    version: str
    hashes: tuple[str, ...]
    source: str | None = None


def locks_of(bundle: Bundle, step: "Step") -> dict[str, File]:
    """Return the lock that `[packages]` names for each kind."""
    paths = step.packages._asdict() if step.packages else {}
    return {kind: file for kind, path in paths.items() if path and (file := bundle.get(path))}


def locked_packages(bundle: Bundle, step: "Step") -> list[Package]:
    """Return the packages of all the bundle's locks, or raise as `read_lock` does."""
    return [each for lock in locks_of(bundle, step).items() for each in read_lock(*lock)]


def read_lock(kind: str, file: File) -> tuple[Package, ...]:
    """Return a lock's packages, sorted. An unusable lock is an InputError, `bad_lock`."""
    if len(file.data) > MAX_LOCK_BYTES:
        raise _unusable(file, f"it is over {MAX_LOCK_BYTES >> 20} MiB")
    readers = {"uv": _uv_lock, "pylock": _pylock, "requirements": _requirements}
    read = _npm_lock if kind == "node" else readers[python_format(file.path)]
    packages: set[Package] = set()
    for count, package in enumerate(read(file), 1):
        if count > MAX_PACKAGES:
            raise _unusable(file, f"it has over {MAX_PACKAGES:,} packages")
        packages.add(package)
    return tuple(sorted(packages, key=lambda each: (*each[:4], each.source or "")))


def node_places(lock: File) -> set[str]:
    """Return the names under which a Node lock's packages are imported, aliases included."""
    top = Table(parse_json(lock.data, lock.path, code="bad_lock"), lock.path, code="bad_lock")
    return {place.removeprefix("node_modules/") for place in top.table("packages")}


def python_format(path: str) -> str:
    """Return `uv`, `pylock` or `requirements`, by the file's name."""
    name = path.rpartition("/")[2]
    if name == "uv.lock" or name.endswith(".py.lock"):
        return "uv"
    return "pylock" if re.fullmatch(r"pylock(\.[^.]+)?\.toml", name) else "requirements"


def normal_name(kind: str, name: str) -> str:
    """Spell a package's name as its index does."""
    return re.sub(r"[-_.]+", "-", name).lower() if kind == "python" else name


def requirement_lines(text: str) -> Iterator[str]:
    """Yield the lines of a requirements file, joined, without comments and with single spaces."""
    parts: list[str] = []
    for raw in re.finditer(r"[^\n]*\n?", text):
        line = re.sub(r"(?:^|[ \t])#.*", "", raw[0]).strip(" \t\n")
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := re.sub(r"[ \t]+", " ", " ".join(parts)).strip(" "):
                yield joined
            parts = []


def index_in(line: str) -> str | None:
    """Return the address, if this line of a requirements file names a place to find packages."""
    found = re.fullmatch(_INDEX_OPTION, line)
    return without_credentials(found[1]) if found else None


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)


def _requirements(file: File) -> Iterator[Package]:
    text = decode_text(file.data, file.path, code="bad_lock")
    if text.count("\n") > 40 * MAX_PACKAGES:
        raise _unusable(file, f"it has over {40 * MAX_PACKAGES:,} lines")
    lines = list(requirement_lines(text))
    indexes = _joined(_address(file, index) for line in lines if (index := index_in(line)))
    for line in lines:
        if index_in(line) or re.fullmatch(_HARMLESS_OPTION, line):
            continue
        found = re.fullmatch(_REQUIREMENT, line, re.ASCII)
        if not found:
            raise _unusable(file, f"{line[:80]!r} is not one version of a package, with hashes")
        name, version, url, hashes = found.groups()
        source = _address(file, url) if url else indexes
        listed = re.findall(r"--hash[= ](\S+)", hashes)
        yield _package(file, "python", name, version or _wheel_version(url), listed, source)


def _uv_lock(file: File) -> Iterator[Package]:
    top = _toml(file)
    top.integer("version", low=1, high=1)
    for table in top.tables("package"):
        source = table.table("source").values
        if source in ({"virtual": "."}, {"editable": "."}):
            continue
        name, version = table.text("name"), table.text("version", "")
        if not source.keys() & {"registry", "url"}:
            raise _not_a_download(file, name)
        downloads = _downloads(table, "sdist")
        urls = [each.text("url", "") or source.get("url", "") for each in downloads]
        hashes = [each.text("hash", "") for each in downloads]
        yield _package(file, "python", name, version, hashes, _origins(file, name, version, urls))


def _pylock(file: File) -> Iterator[Package]:
    top = _toml(file)
    if not top.text("lock-version").startswith("1."):
        raise _unusable(file, "its lock-version is not 1")
    for table in top.tables("packages"):
        name, version = table.text("name"), table.text("version", "")
        downloads = _downloads(table, "sdist", "archive")
        if "vcs" in table or "directory" in table or any("path" in each for each in downloads):
            raise _not_a_download(file, name)
        urls = [each.text("url") for each in downloads]
        hashes = [each for download in downloads for each in _strong_hashes(download) or [""]]
        source = _origins(file, name, version, urls)
        yield _package(file, "python", name, version or _wheel_version(*urls[:1]), hashes, source)


def _npm_lock(file: File) -> Iterator[Package]:
    top = Table(parse_json(file.data, file.path, code="bad_lock"), file.path, code="bad_lock")
    if top.values.get("lockfileVersion") not in (2, 3) or "packages" not in top:
        raise _unusable(file, "it is not a package-lock.json of version 2 or 3")
    entries = top.table("packages")
    for place in filter(None, entries):
        entry = entries.table(place)
        if entry.values.get("link") or not re.fullmatch(
            rf"node_modules/{NODE_NAME}(?:/node_modules/{NODE_NAME})*+", place
        ):
            raise _not_a_download(file, place)
        folder = place.rpartition("node_modules/")[2]
        # Under an alias, the folder has one name and the package that fills it has another.
        name, version = entry.text("name", folder), entry.text("version", "")
        url = entry.text("resolved", "")
        usual = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        source = _address(file, url).removesuffix(usual) if url else None
        yield _package(file, "node", name, version, entry.text("integrity", "").split(), source)


def _package(
    file: File, kind: str, name: str, version: str, hashes: list[str], source: str | None
) -> Package:
    if not re.fullmatch(PYTHON_NAME if kind == "python" else NODE_NAME, name):
        raise _unusable(file, f"{name[:80]!r} is not a package's name")
    if not re.fullmatch(_VERSION, version):
        raise _unusable(file, f"{name} has no exact version")
    # npm checks the strongest algorithm that is given, so a weak one beside it does no harm.
    hashes = [each for each in hashes if not (kind == "node" and each.startswith("sha1-"))]
    if not hashes or not all(re.fullmatch(_HASH, each) for each in hashes):
        raise _unusable(file, f"{name} {version} lacks a SHA-256, SHA-384 or SHA-512 hash")
    return Package(kind, normal_name(kind, name), version, tuple(sorted(set(hashes))), source)


def _toml(file: File) -> Table:
    return Table(parse_toml(file.data, file.path, code="bad_lock"), file.path, code="bad_lock")


def _downloads(package: Table, *others: str) -> list[Table]:
    return [*package.tables("wheels"), *(package.table(key) for key in others if key in package)]


def _strong_hashes(download: Table) -> list[str]:
    hashes = download.text_map("hashes")
    return [f"{name}:{hashes[name]}" for name in ("sha256", "sha384", "sha512") if name in hashes]


def _origins(file: File, name: str, version: str, urls: list[str]) -> str | None:
    """Return the downloads' hosts, or the whole address of one that is named for something else."""
    stem = normal_name("python", f"{name}-{version}-")

    def origin(url: str) -> str:
        is_named = normal_name("python", url.rpartition("/")[2]).startswith(stem)
        return "/".join(url.split("/")[:3]) if is_named and not re.search("[?#]", url) else url

    return _joined(origin(_address(file, url)) for url in urls)


def _address(file: File, url: object) -> str:
    if not isinstance(url, str) or not re.fullmatch(_URL, url):
        shown = without_credentials(str(url)[:2000])[:80]
        raise _unusable(file, f"{shown!r} is not a plain http or https address")
    return without_credentials(url)


def _joined(sources: Iterable[str]) -> str | None:
    return ", ".join(sorted(set(sources))) or None


def _wheel_version(url: str = "") -> str:
    name = url.partition("#")[0].rpartition("/")[2].replace("%2B", "+")
    return name.split("-")[1] if name.endswith(".whl") and "-" in name else ""


def _not_a_download(file: File, name: str) -> InputError:
    return _unusable(file, f"{name[:200]!r} comes from Git or a folder, which no hash covers")


def _unusable(file: File, why: str) -> InputError:
    message = f"{file.path} cannot be used as a lock: {why}."
    return InputError(message, code="bad_lock", hint=_RELOCK, path=file.path)
