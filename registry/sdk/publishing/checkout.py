"""Fetching one commit of a Git repository, and writing its files to a temporary folder.

Git only fetches, into a bare repository. The files are written here from the stored bytes, so no
hook, filter, attribute or submodule of the repository has any effect, and every machine gets the
same digests.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

from registry.content.bundles.source import public_address
from registry.content.bundles.tree import LeftOut
from registry.core.bundle import MAX_FILE_BYTES
from registry.errors import InputError, RegistryError, TooLargeError, UnreachableError
from registry.sdk.publishing.folder_source import clone_address

MAX_FETCH_SECONDS = 600
MAX_FETCH_BYTES = 2**30
MAX_TREE_BYTES = 2**30
MAX_TREE_ENTRIES = 200_000
_MAX_PATH_BYTES = 1000

_LINK, _SUBMODULE, _EXECUTABLE = b"120000", b"160000", b"100755"
_SETTINGS = ("core.hooksPath=/dev/null", "fetch.unpackLimit=1", "gc.auto=0", "maintenance.auto=0")
# These point Git at the caller's repository, as they do inside one of its hooks.
_CALLERS_REPOSITORY = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|\w*OBJECT_DIRECTOR\w+|SHALLOW_FILE|GRAFT_FILE"
    r"|DEFAULT_HASH|NAMESPACE|QUARANTINE_PATH|TRACE\w*|CURL_VERBOSE)"
)
# Git fetches neither from a plain web server nor an abbreviated commit without the history.
_NO_SHALLOW = "does not support shallow"
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_SHA256_DIGITS = 64
_NEVER_A_BRANCH = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}|HEAD|refs/.*")
_REF = re.compile(r"[^\s:*+^-][^\s:*]*")
_PASSING = re.compile(
    # Each phrase has a space, so that it cannot match an address or ref that Git quotes.
    r"(?i)resolve (host|proxy)|connect to|connection (refused|reset|closed)|timed out|empty reply"
    r"|error: (5\d\d|429)|early EOF|hung up|unexpected disconnect"
)
_USE_A_FOLDER = "Clone the part that you need yourself, and sync that folder."


class Checkout(NamedTuple):
    """A commit's files. `url` has no credentials or private path. `absent` is what Git lacks."""

    folder: Path
    url: str
    commit: str
    absent: list[LeftOut]


class _GitEntry(NamedTuple):
    mode: bytes
    object_id: bytes
    size: int
    path: str


def is_remote(location: str) -> bool:
    """Return whether this is for Git to fetch: a URL, a bare repository, or `REPOSITORY#REF`."""
    address, mark, _ = location.partition("#")
    with suppress(OSError):
        if (path := Path(location).expanduser()).is_dir():
            return all((path / name).exists() for name in ("HEAD", "objects", "refs"))
        if (mark or address.endswith(".bundle")) and Path(address).expanduser().exists():
            return True
    return ":" in address.partition("/")[0]


@contextmanager
def check_out(location: str) -> Iterator[Checkout]:
    """Yield the files of `URL[#REF]`. No link among them leads out of their folder."""
    url, _, ref = location.partition("#")
    if is_local := ":" not in url.partition("/")[0]:
        path = Path(url).expanduser().resolve()
        url = f"file://{path}" if path.is_dir() else str(path)
    address = public_address(url)
    if ref and not _REF.fullmatch(ref):
        raise InputError("What follows '#' is not a branch, a tag or a commit.", code="bad_url")
    # A repository that is itself a bundle is named for its folder.
    name = re.split(r"[/:]", address.removesuffix(".git").rstrip("/"))[-1].strip(".")[:100]
    with tempfile.TemporaryDirectory(prefix="registry-sync-") as scratch:
        git = _FetchTarget(Path(scratch, "git"), url)
        folder = Path(scratch, "files", name or "repository").resolve()
        try:
            commit = git.fetch(ref or "HEAD")
            absent = git.write_files(commit, folder)
        except OSError as error:
            raise InputError(
                f"The files of {address} cannot be written here: {error.strerror}.",
                code="fetch_failed",
                hint="TMPDIR needs free space, and must tell apart paths that differ in case.",
            ) from None
        yield Checkout(folder, clone_address(path) if is_local else address, commit, absent)


class _FetchTarget:
    """A bare repository of our own, and the address to fetch into it."""

    def __init__(self, folder: Path, url: str) -> None:
        self._folder, self._url = folder, url
        self._env = {k: v for k, v in os.environ.items() if not _CALLERS_REPOSITORY.fullmatch(k)}
        self._env["LC_ALL"] = "C"
        if not (sys.stdin and sys.stdin.isatty()):
            self._env["GIT_TERMINAL_PROMPT"] = "0"
        self._deadline = time.monotonic() + MAX_FETCH_SECONDS

    def fetch(self, ref: str) -> str:
        """Fetch a branch, a tag or a commit, and return the commit's full id."""
        refs = self._list_refs("HEAD", ref)
        # Only a repository with the same kind of ids can take the objects.
        is_sha256 = len(next(iter(refs.values()), ref)) == _SHA256_DIGITS
        kind = ["--object-format=sha256"] if is_sha256 else []
        self._require("init", "--quiet", "--bare", "--template=", *kind)
        # As in `git clone --branch`, a branch wins over a tag. A full commit id wins over both.
        if f"refs/heads/{ref}" in refs and not _NEVER_A_BRANCH.fullmatch(ref):
            ref = f"refs/heads/{ref}"
        fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
        failed, said = self._run(*fetch, "--depth=1", "--", self._url, ref)
        wanted = "FETCH_HEAD"
        if failed and _COMMIT.fullmatch(ref):
            self._require(*fetch, "--", self._url, "+refs/*:refs/upstream/*")
            wanted = ref
        elif failed and _NO_SHALLOW in said:
            self._require(*fetch, "--", self._url, ref)
        elif failed:
            raise self._failure(said)
        failed, said = self._run("rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}")
        if failed:
            raise self._failure(f"it has no commit {ref}")
        return said.split()[-1]

    def write_files(self, commit: str, folder: Path) -> list[LeftOut]:
        """Write a commit's files, and return what it only points to."""
        entries = list(self._entries(commit))
        absent = [LeftOut(e.path, "a Git submodule") for e in entries if e.mode == _SUBMODULE]
        stored = [each for each in entries if each.mode != _SUBMODULE]
        for parent in {folder, *((folder / each.path).parent for each in stored)}:
            parent.mkdir(parents=True, exist_ok=True)
        for each in (each for each in stored if each.size > MAX_FILE_BYTES):
            # Too large for any bundle, so write an empty file of that size for the limit to refuse.
            with (folder / each.path).open("xb") as file:
                file.truncate(each.size)
        links = []
        for each, data in self._contents([e for e in stored if e.size <= MAX_FILE_BYTES]):
            path = folder / each.path
            if each.mode == _LINK:
                links.append((path, os.fsdecode(data[:_MAX_PATH_BYTES].replace(b"\0", b""))))
                continue
            with path.open("xb") as file:
                file.write(data)
                os.fchmod(file.fileno(), 0o755 if each.mode == _EXECUTABLE else 0o644)
        _write_links(links, folder)
        return absent

    def _list_refs(self, *patterns: str) -> dict[str, str]:
        failed, said = self._run("ls-remote", "--", self._url, *patterns)
        if failed:
            raise self._failure(said)
        return {ref: commit for commit, ref in re.findall(r"(?m)^([0-9a-f]+)\t(.+)$", said)}

    def _entries(self, commit: str) -> Iterator[_GitEntry]:
        """List a commit as a stream: a few small trees can hold each other a billion times."""
        total = 0
        with self._reading("ls-tree", "-r", "-t", "-l", "-z", commit) as listing:
            for count, record in enumerate(_records(listing), 1):
                about, _, path = record.partition(b"\t")
                mode, kind, object_id, size = about.split()
                entry = _GitEntry(mode, object_id, int(size) if size.isdigit() else 0, _safe(path))
                total += entry.size if entry.size <= MAX_FILE_BYTES else 0
                if count > MAX_TREE_ENTRIES or total > MAX_TREE_BYTES:
                    raise TooLargeError(
                        f"The commit has over {MAX_TREE_ENTRIES:,} files and folders, or over "
                        f"{MAX_TREE_BYTES >> 20:,} MiB.",
                        hint=_USE_A_FOLDER,
                    )
                if kind != b"tree":
                    yield entry

    def _contents(self, entries: list[_GitEntry]) -> Iterator[tuple[_GitEntry, bytes]]:
        with tempfile.TemporaryFile() as wanted:
            wanted.writelines(each.object_id + b"\n" for each in entries)
            wanted.seek(0)
            with self._reading("cat-file", "--batch", stdin=wanted) as objects:
                for each in entries:
                    if objects.readline().split() != [each.object_id, b"blob", b"%d" % each.size]:
                        raise self._failure(f"it did not send {each.path}")
                    yield each, objects.read(each.size + 1)[:-1]

    @contextmanager
    def _reading(self, *args: str, stdin: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
        with self._process(args, stdin, subprocess.PIPE, subprocess.DEVNULL) as process:
            assert process.stdout is not None
            yield process.stdout
            if process.wait():
                raise self._failure("what it sent is damaged")

    def _require(self, *args: str) -> None:
        failed, said = self._run(*args)
        if failed:
            raise self._failure(said)

    def _run(self, *args: str) -> tuple[bool, str]:
        """Run Git within the limits. Return whether it failed, and what it printed."""
        log = self._folder.with_name("log")
        with log.open("w+b") as said, self._process(args, None, said, said) as process:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                self._require_within_limits()
            said.seek(0)
            return process.returncode != 0, said.read(2**16).decode(errors="replace")

    @contextmanager
    def _process(
        self,
        args: tuple[str, ...],
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | int,
        stderr: IO[bytes] | int,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        argv = ["git", "--no-replace-objects", f"--git-dir={self._folder}", *settings, *args]
        try:
            process = subprocess.Popen(
                argv, stdin=stdin or subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=self._env
            )
        except FileNotFoundError:
            message = "Syncing from a URL needs git, which is not on PATH."
            raise RegistryError(message, code="needs_missing") from None
        with process:
            try:
                yield process
            finally:
                # On SIGTERM, Git also ends the helpers that it started.
                process.terminate()

    def _require_within_limits(self) -> None:
        size = 0
        for folder, _, names in os.walk(self._folder.parent):
            for name in names:
                with suppress(FileNotFoundError):
                    size += Path(folder, name).stat().st_size
        if size > MAX_FETCH_BYTES:
            message = f"The download is over {MAX_FETCH_BYTES >> 20:,} MiB."
            raise TooLargeError(message, hint=_USE_A_FOLDER)
        if time.monotonic() > self._deadline:
            raise self._failure(f"it timed out after {MAX_FETCH_SECONDS} seconds")

    def _failure(self, said: str) -> RegistryError:
        cause = " ".join(_without_credentials(said, self._url).replace("fatal: ", "").split())[:400]
        kind = UnreachableError if _PASSING.search(cause) else InputError
        return kind(
            f"Git cannot fetch {public_address(self._url)}: {cause.rstrip('.')}.",
            code="fetch_failed",
            hint="Check the address, the #REF and your credentials with: git ls-remote URL",
        )


def _without_credentials(said: str, url: str) -> str:
    """Remove credentials from Git's words, which can quote any address, and the server."""
    user = re.search(r"(?:://|^)([^/]*)@", url)
    query = re.findall(r"=([^&]+)", url.partition("?")[2])
    # A user's name is the secret only where there is no password.
    secrets = [*query, *([user[1].split(":", 1)[-1]] if user and user[1] != "git" else [])]
    said = re.sub(r"(://)[^/\s]*@|(?<=\S)\?[^\s']+", r"\1", said)
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        said = said.replace(secret, "***")
    return said


def _records(stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := stream.read(2**16):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from whole
        rest = rest[: 2 * _MAX_PATH_BYTES]


def _safe(path: bytes) -> str:
    """Refuse what Git itself would not check out."""
    parts = set(path.lower().split(b"/"))
    if len(path) > _MAX_PATH_BYTES or path.count(b"/") > 100 or parts & {b"", b".", b"..", b".git"}:
        message = f"The commit holds the unsafe path {os.fsdecode(path[:100])!r}."
        raise InputError(message, code="bad_path")
    return os.fsdecode(path)


def _write_links(links: list[tuple[Path, str]], folder: Path) -> None:
    """Point each link straight at what it means in the commit, or else at nothing."""
    nothing = folder / ".git"
    for path, target in links:
        path.symlink_to(target or nothing)
    targets = dict.fromkeys((path for path, _ in links), nothing)
    for path in targets:
        with suppress(OSError, RecursionError):
            real = Path(os.path.realpath(path, strict=True))
            targets[path] = real if real.is_relative_to(folder) else nothing
    for path, real in targets.items():
        path.unlink()
        path.symlink_to(real)
