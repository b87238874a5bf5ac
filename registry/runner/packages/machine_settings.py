"""What uv and npm take from this machine: indexes, credentials, certificates, proxies, cut-offs.

Their other settings choose what is installed, where, and whether its code runs. So neither reads
the machine's files: each gets a file with only what is listed here.
"""

import configparser
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from uv import find_uv_bin

from registry.core.parsing import Table, parse_toml
from registry.errors import RegistryError

_UV_VARIABLES = (
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_PROXY_INDEX"),
    *("UV_KEYRING_PROVIDER", "UV_CREDENTIALS_DIR", "UV_INSECURE_HOST", "UV_NATIVE_TLS"),
    *("UV_SYSTEM_CERTS", "UV_EXCLUDE_NEWER", "UV_OFFLINE", "UV_HTTP_", "UV_CONCURRENT_"),
    *("UV_CACHE_DIR", "UV_NO_CACHE"),
)
_UV_LISTS = ("extra-index-url", "find-links", "allow-insecure-host", "no-proxy")
_UV_VALUES = (
    *("no-index", "index-strategy", "keyring-provider", "native-tls", "system-certs"),
    *("http-proxy", "https-proxy", "exclude-newer", "exclude-newer-package", "offline"),
    "cache-dir",
)
_PIP_AS_VARIABLES = {
    "SSL_CERT_FILE": "cert",
    "SSL_CLIENT_CERT": "client-cert",
    "HTTP_PROXY": "proxy",
    "HTTPS_PROXY": "proxy",
}
# A key that starts with // is a credential or a certificate for that address.
_NPM_KEY = (
    r"(@.+:)?registry|//.+|_auth|_auth[tT]oken|_password|username|ca|cafile|cert|key|strict-ssl"
    r"|(https-|no)?proxy|local-address|maxsockets|fetch-.+|offline|cache"
    r"|before|min-release-age(-exclude)?"
)
_WITHHELD = (
    *("UV_", "PIP_", "PYTHON", "_PYTHON", "__PYVENV", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("NODE_OPTIONS", "NODE_PATH", "NODE_ENV", "NODE_COMPILE_CACHE", "REGISTRY_"),
)


def chosen_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the caller's variables without the settings that an installer must not obey."""

    def is_passed(name: str) -> bool:
        if name.lower().startswith("npm_config_"):
            key = re.sub("(?!^)_", "-", name.lower().removeprefix("npm_config_"))
            return bool(re.fullmatch(_NPM_KEY, key))
        return name.startswith(_UV_VARIABLES) or not name.startswith(_WITHHELD)

    return {name: value for name, value in env.items() if is_passed(name)}


def uv_settings(env: Mapping[str, str]) -> dict[str, Any]:
    """Return the uv.toml that uv gets: from the user's, then the system's, then pip's settings."""
    chosen: dict[str, Any] = {}
    indexes: list[dict[str, Any]] = []
    for path in _uv_files(env):
        values = parse_toml(_read(path), str(path), code="packages_failed")
        top = Table(values, str(path), code="packages_failed")
        for table in (top.table("pip"), top):
            for index in table.tables("index"):
                indexes.append(index.values | {"url": _located(index.text("url"), path.parent)})
            if url := table.text("index-url", ""):
                indexes.append({"url": _located(url, path.parent), "default": True})
            for key in _UV_LISTS:
                is_place = key in ("extra-index-url", "find-links")
                for each in table.texts(key):
                    chosen.setdefault(key, []).append(
                        _located(each, path.parent) if is_place else each
                    )
            chosen = {key: table.values[key] for key in _UV_VALUES if key in table} | chosen
    indexes += [{"url": url} for url in chosen.pop("extra-index-url", ())]
    pip = _pip_settings(env)
    has_default = bool(env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL"))
    if has_default or indexes or env.get("UV_INDEX"):
        pip.pop("no-index", None)
    _add_from_pip(chosen, pip, _home(env))
    indexes += _pip_indexes(pip, has_default or any(each.get("default") for each in indexes))
    return chosen | {"index": _distinct(indexes, has_default)}


def pip_extra_indexes(env: Mapping[str, str]) -> list[str]:
    """Return all of pip's extra indexes, including the folders that uv does not get."""
    return _pip_settings(env).get("extra-index-url", "").split()


def variables_from_pip(env: Mapping[str, str]) -> dict[str, str]:
    """Return pip's certificates and proxy as uv's variables, where those are not set."""
    pip = _pip_settings(env)
    return {
        name: re.sub("^~(?=/)", lambda _: str(_home(env)), pip[key])
        for name, key in _PIP_AS_VARIABLES.items()
        if pip.get(key) and not (env.get(name) or env.get(name.lower()))
    }


def npm_settings(path: Path) -> bytes:
    """Return the chosen lines of an npmrc as they stand, so that npm fills in their variables."""
    kept = []
    for line in _read(path).splitlines() if os.path.isfile(path) else ():  # noqa: PTH113
        key = line.partition(b"=")[0].decode("utf-8-sig", "replace").strip().strip("\"'")
        if key.startswith("["):
            break
        if re.fullmatch(_NPM_KEY, key.removesuffix("[]")):
            kept.append(line)
    return b"\n".join(kept)


def _uv_files(env: Mapping[str, str]) -> list[Path]:
    if named := env.get("UV_CONFIG_FILE"):
        return [Path(named).absolute()]
    if _is_true(env.get("UV_NO_CONFIG", "")):
        return []
    user, system = _settings_folders(env)
    system = [] if _is_true(env.get("UV_NO_SYSTEM_CONFIG", "")) else [*system, Path("/etc")]
    first = _existing([folder / "uv/uv.toml" for folder in system])[:1]
    return _existing([user / "uv/uv.toml"]) + first


def _pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Return what `pip install` would go by. Later files, and then variables, take precedence."""
    user, system = _settings_folders(env)
    home, named = _home(env), env.get("PIP_CONFIG_FILE", "")
    mac = "Library/Application Support/pip/pip.conf"
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf"), Path("/", mac)]
    if not _existing([Path(named)]):
        files += [home / ".pip/pip.conf", user / "pip/pip.conf", home / mac]
    files += [Path(sys.prefix, "pip.conf"), Path(named)]
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _existing(files) if named != os.devnull else ():
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(_read(path).decode("utf-8-sig", "replace").replace("\r", "\n"))
        except configparser.Error:
            # The parser's message quotes the line, which may hold a password.
            raise _unreadable(path, "it is not a valid pip.conf") from None
        for name in filter(parser.has_section, sections):
            sections[name] |= {_pip_key(key): value for key, value in parser.items(name) if value}
    variables = {_pip_key(k[4:]): v for k, v in env.items() if k.startswith("PIP_") and v}
    return sections["global"] | sections["install"] | variables


def _pip_key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _pip_indexes(pip: Mapping[str, str], has_default: bool) -> list[dict[str, Any]]:
    """Order pip's indexes for uv, which takes a package from the first that has its name.

    PyPI follows the other servers, since anyone can publish a private package's name there. Extra
    folders come last: they hold copies for one platform, and a lock is for all.
    """
    extra = pip.get("extra-index-url", "").split()
    servers = [url for url in extra if url.startswith(("http://", "https://"))]
    folders = [url for url in extra if url not in servers]
    urls = sorted([*servers, pip.get("index-url", public_index())], key=is_pypi)
    if has_default:
        return [{"url": url} for url in urls[:-1] if not is_pypi(url)]
    *first, last = dict.fromkeys([*urls, *folders])
    indexes: list[dict[str, Any]] = [{"url": url} for url in first]
    return indexes if last == public_index() else [*indexes, {"url": last, "default": True}]


@cache
def public_index() -> str:
    """Return the address of PyPI, which uv takes when nothing names an index."""
    words = ("pip", "compile", "-", "--emit-index-url", "--no-header", "--no-config", "--no-cache")
    argv = [find_uv_bin(), *words, "--offline", "--python", sys.executable]
    done = subprocess.run(argv, input="", capture_output=True, text=True, cwd="/", env={})
    if done.returncode:
        message = f"uv cannot say which index is its default: {done.stderr.strip()}"
        raise RegistryError(message, code="packages_failed")
    return done.stdout.split()[-1]


def is_pypi(url: str) -> bool:
    """Say whether an address is on the public index."""
    return url.split("/")[2:3] == [urlsplit(public_index()).netloc]


def _add_from_pip(chosen: dict[str, Any], pip: Mapping[str, str], home: Path) -> None:
    for place in pip.get("find-links", "").split():
        place = _located(place.removeprefix("~/"), home)
        # pip passes over a folder that is missing, and uv would fail.
        if "://" in place or os.path.exists(place):  # noqa: PTH110
            chosen.setdefault("find-links", []).append(place)
    for host in pip.get("trusted-host", "").split():
        chosen.setdefault("allow-insecure-host", []).append(host)
    if _is_true(pip.get("no-index", "")):
        chosen.setdefault("no-index", True)
    if pip.get("keyring-provider") == "subprocess":
        chosen.setdefault("keyring-provider", "subprocess")
    if cut_off := pip.get("uploaded-prior-to"):
        chosen.setdefault("exclude-newer", cut_off)


def _distinct(indexes: list[dict[str, Any]], has_default: bool) -> list[dict[str, Any]]:
    """Keep the first default index and the first of each name, as uv does across files."""
    kept: list[dict[str, Any]] = []
    for index in indexes:
        is_repeated = "name" in index and any(index["name"] == each.get("name") for each in kept)
        if not (is_repeated or (has_default and index.get("default"))):
            kept.append(index)
            has_default = has_default or bool(index.get("default"))
    return kept


def _located(place: str, folder: Path) -> str:
    return place if "://" in place else str(folder / place)


def _settings_folders(env: Mapping[str, str]) -> tuple[Path, list[Path]]:
    """Return the user's folder and the system's. A relative one would mean the caller's folder."""
    user = env.get("XDG_CONFIG_HOME", "")
    system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return (
        Path(user) if user.startswith("/") else _home(env) / ".config",
        [Path(each) for each in system if each.startswith("/")],
    )


def _home(env: Mapping[str, str]) -> Path:
    return Path("/", env.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111


def _existing(paths: list[Path]) -> list[Path]:
    return list(filter(os.path.isfile, paths))


def _is_true(word: str) -> bool:
    return word.lower() in ("1", "true", "yes", "on", "y", "t")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error.strerror) from error


def _unreadable(path: Path, why: str | None) -> RegistryError:
    return RegistryError(
        f"{path} may name this machine's index, and cannot be read: {why}.",
        code="packages_failed",
        hint="Mend the file, or remove it.",
    )
