"""What ordinary tools need in a step's sandbox: a home, certificates, and Git's repository.

Settings are copied in part, so that no credential beside them comes along.
"""

import os
import pwd
import re
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from registry.runner import repository
from registry.runner.variables import find_program

_CA_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "PIP_CERT", "PGSSLROOTCERT"),
    *("CARGO_HTTP_CAINFO", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
    *("NPM_CONFIG_CAFILE", "npm_config_cafile"),
)
_SHOWN_CERTIFICATES = ("/etc/ssl/certs/", "/etc/pki/tls/certs/", "/etc/pki/ca-trust/", "/usr/")
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[^-]+-----END \1-----")
_IN_THE_HOME = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("CARGO_HOME", "GRADLE_USER_HOME", "npm_config_cache", "NPM_CONFIG_CACHE"),
)
_CHOOSING_A_VERSION = ("PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "RUSTUP_TOOLCHAIN")
#: How long a process caches Git's settings.
_REUSE_SECONDS = 5


class ToolSettings:
    """Collects what a sandbox shows and sets for tools, given the caller's variables.

    Copies go into the step's `private` folder. `substitutes` maps a file to one shown in its place.
    """

    def __init__(self, private: Path, env: Mapping[str, str]) -> None:
        self._folder, self._env = private / "settings", env
        self._home = Path(env.get("HOME") or Path.home())
        self._folder.mkdir()
        self.read: list[Path] = []
        self.substitutes: dict[Path, Path] = {}
        self.variables: dict[str, str] = {}
        self._git_folders: list[Path] = []

    def add_home(self, home: Path, declared: Collection[str]) -> None:
        """Move the home here, and the folders that variables name in it, unless `declared`."""
        moved = (name for name in _IN_THE_HOME if name in self._env and name not in declared)
        self.variables |= {"HOME": str(home)} | {name: str(home / name) for name in moved}
        # Java and OpenSSH ignore $HOME. The line also covers a user from LDAP or the like.
        with suppress(KeyError, OSError):
            user, passwd = pwd.getpwuid(os.getuid()), Path("/etc/passwd").resolve()
            line = f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}:{user.pw_gecos}:{home}:/bin/sh\n"
            self.substitutes[passwd] = self._copy(os.fsencode(line) + passwd.read_bytes())

    def add_certificates(self) -> None:
        """Trust the authorities that the caller's variables name."""
        named = {name: self._env[name] for name in _CA_VARIABLES if self._env.get(name)}
        paths = {path for text in named.values() for path in text.split(os.pathsep)}
        shown = {path: self._certificates_at(path) for path in paths}
        for name, text in named.items():
            self.variables[name] = os.pathsep.join(shown[path] for path in text.split(os.pathsep))

    def add_toolchains(self) -> None:
        """Let version managers choose as they do outside, though the home has moved."""
        self.variables |= {n: self._env[n] for n in _CHOOSING_A_VERSION if n in self._env}
        rustup = Path(self._env.get("RUSTUP_HOME") or self._home / ".rustup")
        if os.path.isdir(rustup / "toolchains") and find_program("rustup", self._env):  # noqa: PTH112
            self.read += [rustup]
            self.variables["RUSTUP_HOME"] = str(rustup)

    def add_git(self, project: Path, shown: Sequence[Path]) -> None:
        """Show the project's repository, and the user's name, ignored files and safe folders."""
        period = int(time.monotonic() // _REUSE_SECONDS)
        locating = tuple(repository.locating_settings(self._env).items())
        settings = _git_settings(project, locating, period)
        default = Path(self._env.get("XDG_CONFIG_HOME") or self._home / ".config", "git/ignore")
        ignored = dict(settings).get("core.excludesfile", str(default))
        with suppress(OSError):
            patterns = (self._home / ignored.removeprefix("~/")).read_bytes()
            settings = [*settings, ("core.excludesfile", str(self._copy(patterns)))]
        self.variables["GIT_CONFIG_SYSTEM"] = str(self._copy(repository.settings_file(settings)))
        found = repository.repository_of(project, self._home.resolve())
        # A health check's folder is in the private copy, which TMPDIR may put in a repository.
        if found is None or project.is_relative_to(self._folder.parent):
            return
        self.read += repository.paths_outside(found, project)
        self._git_folders.append(found.common)
        # The folder and the repository above it are separate mounts.
        self.variables["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        is_whole = any(found.top.is_relative_to(path.resolve()) for path in (project, *shown))
        if not is_whole and repository.write_partial_index(found, project, self._folder / "index"):
            self.substitutes[found.own / "index"] = self._folder / "index"

    def hide_git_credentials(self, others: Sequence[Path], kept: Sequence[Path]) -> None:
        """Hide those in the settings of the repository and of `others`, except within `kept`."""
        for folder in {*self._git_folders, *others}:
            for path, text in repository.without_credentials(folder):
                if not any(map(path.is_relative_to, kept)):
                    self.substitutes[path] = self._copy(text)

    def _certificates_at(self, path: str) -> str:
        """Return where a file or a folder of certificates is in the sandbox, without any key."""
        if not path.startswith("/") or f"{path}/".startswith(_SHOWN_CERTIFICATES):
            return path
        with suppress(OSError):
            if not Path(path).is_dir():
                return str(self._copy(_certificates_in(Path(path))))
            (copy := self._new_path()).mkdir()
            # OpenSSL looks a certificate up by a file name such as 1a2b3c4d.0.
            for file in filter(Path.is_file, Path(path).glob("????????.[0-9]")):
                (copy / file.name).write_bytes(_certificates_in(file))
            return str(copy)
        return path

    def _copy(self, data: bytes) -> Path:
        (path := self._new_path()).write_bytes(data)
        return path

    def _new_path(self) -> Path:
        return self._folder / os.urandom(8).hex()


def _certificates_in(file: Path) -> bytes:
    data = file.read_bytes() if file.is_file() else b""
    return b"".join(found[0] + b"\n" for found in _CERTIFICATE.finditer(data))


@lru_cache(maxsize=16)
def _git_settings(
    project: Path, variables: tuple[tuple[str, str], ...], _period: int
) -> list[tuple[str, str]]:
    return repository.users_settings(project, dict(variables))
