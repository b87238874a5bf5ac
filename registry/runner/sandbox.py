"""Confines a command with bubblewrap, and finds out by trying whether this machine can."""

import errno
import os
import struct
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from registry.bundles.step import Sandbox, split_variable
from registry.errors import RegistryError
from registry.home import find_home
from registry.runner.environment import find_program
from registry.runner.process import Command, heeded_signals

# MERGED What a sandboxed step sees of the file system, as arguments for bubblewrap.

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Named one by one, because root can read every secret in /etc without any capability.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group"),
    *("nsswitch.conf", "hosts", "host.conf", "resolv.conf", "gai.conf", "services", "protocols"),
    *("localtime", "timezone", "os-release", "mime.types", "fonts", "terminfo", "perl"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_MAX_LINKS = 16


class _Mount(NamedTuple):
    """One bubblewrap option. `source` is absent for file systems that the sandbox makes."""

    option: str
    target: Path
    source: Path | None = None


def system_mounts() -> list[str]:
    """Return the arguments for a sandbox that holds the system's programs and nothing else."""
    return _arguments(_system(), hidden=[])


def step_mounts(
    sandbox: Sandbox, private: Path, programs: Iterable[str], cwd: Path, env: Mapping[str, str]
) -> list[str]:
    """Return the arguments for a step's sandbox, and create its writable paths where missing."""
    hidden = _registry_folders(env)
    readable = [_declared(text, cwd, env, hidden) for text in sandbox.read]
    writable = [_declared(text, cwd, env, hidden) for text in sandbox.write]
    for text, path in zip(sandbox.write, writable, strict=True):
        _create(path.resolve(), text)
    installed = [path for program in programs for path in _installation(Path(program))]
    mounts = _system()
    for option, paths in (("--ro-bind", [cwd, *installed, *readable]), ("--bind", writable)):
        mounts += [mount for path in paths for mount in _bind(option, path)]
    mounts = [mount for mount in mounts if not _needless(mount, writable)]
    mounts += [_Mount("--ro-bind", private, private), _Mount("--tmpfs", private / "tmp")]
    (private / "tmp").mkdir()
    return _arguments(mounts, hidden)


def _system() -> list[_Mount]:
    paths = [*map(Path, _SYSTEM), *(Path("/etc", name) for name in _SETTINGS)]
    return [
        *(mount for path in paths for mount in _bind("--ro-bind", path)),
        _Mount("--proc", Path("/proc")),
        _Mount("--dev", Path("/dev")),
        _Mount("--tmpfs", Path("/tmp")),
    ]


def _bind(option: str, path: Path) -> list[_Mount]:
    """Mount a path where it really is, with a link from the name that it was given by."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a forbidden folder)
        return []
    real = path.resolve()
    link = [] if real == path else [_Mount("--symlink", path, real)]
    return [_Mount(option, real, real), *link]


def _needless(mount: _Mount, writable: list[Path]) -> bool:
    """A read-only mount inside a writable path would take back what the step declared."""
    inside = (mount.target.is_relative_to(path.resolve()) for path in writable)
    return mount.option == "--ro-bind" and any(inside)


def _arguments(mounts: list[_Mount], hidden: list[Path]) -> list[str]:
    bound = {m.target for m in mounts if m.option in ("--bind", "--ro-bind")}
    masks = [path for path in hidden if not bound.isdisjoint((path, *path.parents))]
    mounts = [*mounts, *(_Mount("--tmpfs", path) for path in masks)]
    links = {m.target for m in mounts if m.option == "--symlink"}
    present = bound | links
    words: list[str] = []
    # Parents come first, so that no mount covers a deeper one.
    for mount in sorted(dict.fromkeys(mounts), key=lambda mount: len(mount.target.parts)):
        if mount.option != "--symlink" or present.isdisjoint(mount.target.parents):
            words += [mount.option, *map(str, filter(None, (mount.source, mount.target)))]
    for path in masks if Path("/") in bound else [*masks, Path("/")]:
        words += ["--remount-ro", str(path)]
    return words


def _declared(text: str, cwd: Path, env: Mapping[str, str], hidden: list[Path]) -> Path:
    variable, rest = split_variable(text)
    if variable and not env.get(variable):
        raise _refusal(text, f"${variable} is not set")
    base = cwd / env[variable] if variable else cwd
    path = Path(os.path.normpath(base / rest))
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(base)):
        raise _refusal(text, f"a link leads it out of {base}")
    if any(real != folder and real.is_relative_to(folder) for folder in hidden):
        raise _refusal(text, "it lies among the registry's own files")
    return path


def _create(path: Path, text: str) -> None:
    """Only what exists can be mounted. A declared name with an extension is taken for a file."""
    try:
        if path.exists():
            return
        if Path(split_variable(text)[1]).suffix and not text.endswith("/"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        else:
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _refusal(text, f"it cannot be created: {error.strerror}") from error


def _installation(program: Path) -> Iterator[Path]:
    """Yield what a program outside the system's folders needs, such as a virtual environment."""
    for _ in range(_MAX_LINKS):
        yield program
        prefix = program.parent.parent
        if program.parent.name == "shims":
            yield prefix
        elif program.parent.name == "bin":
            yield from (prefix / name for name in _BESIDE_BIN)
        if not program.is_symlink():
            return
        program = Path(os.path.normpath(program.parent.resolve() / program.readlink()))


def _registry_folders(env: Mapping[str, str]) -> list[Path]:
    folders = {path.resolve() for known in (env, os.environ, {}) for path in find_home(known)}
    return sorted(folder for folder in folders if folder.is_dir())


def _refusal(text: str, problem: str) -> RegistryError:
    message = f"The sandbox cannot offer the path {text!r}: {problem}."
    return RegistryError(message, code="needs_missing")


# MERGED The sandbox's seccomp filter: no Unix sockets to the host, and no typing into its terminal.
# MERGED
# MERGED A read-only mount does not stop a connection to a socket in it, and abstract sockets have no path
# MERGED to hide. So a step cannot open a Unix socket at all. Connected pairs, which runtimes use as pipes,
# MERGED still work.


class _Architecture(NamedTuple):
    audit: int
    socket: int
    socketpair: int
    ioctl: int


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, socket=41, socketpair=53, ioctl=16),
    "aarch64": _Architecture(0xC00000B7, socket=198, socketpair=199, ioctl=29),
}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
_AF_UNIX, _AF_VSOCK = 1, 40
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
# Offsets into struct seccomp_data. An argument's low half comes first on both architectures.
_NUMBER, _AUDIT_ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM


def syscall_filter() -> bytes | None:
    """Return the filter as classic BPF, or None on a processor whose numbers are not known."""
    known = _ARCHITECTURES.get(os.uname().machine)
    if known is None:
        return None
    program = [
        _step(_LOAD, _AUDIT_ARCH),
        _step(_IF_EQUAL, known.audit, skip_if_true=1),
        _step(_RETURN, _DENY),
        _step(_LOAD, _NUMBER),
        _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1),
        _step(_RETURN, _DENY),
        # io_uring opens sockets without the socket call.
        *_when(_IO_URING_SETUP, [_step(_RETURN, _DENY)]),
        *_when(known.socket, _by_argument(_FIRST_ARGUMENT, (_AF_UNIX, _AF_VSOCK), _DENY, _ALLOW)),
        *_when(known.ioctl, _by_argument(_SECOND_ARGUMENT, (_TIOCSTI, _TIOCLINUX), _DENY, _ALLOW)),
        # One end of a datagram pair can still send to any path.
        *_when(
            known.socketpair,
            _by_argument(
                _SECOND_ARGUMENT, (_SOCK_STREAM, _SOCK_SEQPACKET), _ALLOW, _DENY, _SOCK_TYPE_MASK
            ),
        ),
        _step(_RETURN, _ALLOW),
    ]
    return b"".join(program)


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)


def _when(value: int, steps: list[bytes]) -> list[bytes]:
    return [_step(_IF_EQUAL, value, skip_if_false=len(steps)), *steps]


def _by_argument(
    offset: int, values: tuple[int, ...], listed: int, otherwise: int, mask: int = 0xFFFFFFFF
) -> list[bytes]:
    tests = [step for value in values for step in _when(value, [_step(_RETURN, listed)])]
    return [_step(_LOAD, offset), _step(_AND, mask), *tests, _step(_RETURN, otherwise)]


_ENV = "/usr/bin/env"
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_WITHOUT_NETWORK = ("--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")
_PROBE_SECONDS = 30


def can_confine(env: Mapping[str, str] | None = None) -> bool:
    """Say whether a sandbox really starts on this machine."""
    return sandbox_problem(os.environ if env is None else env) is None


def sandbox_problem(env: Mapping[str, str]) -> str | None:
    """Say why no sandbox can start here, or return None."""
    bwrap = find_program("bwrap", env)
    if bwrap is None:
        return "bubblewrap (bwrap, Linux only) is not on PATH"
    if syscall_filter() is None:
        return f"the sandbox does not support the processor {os.uname().machine}"
    return _probe(bwrap)


@contextmanager
def sandboxed(
    words: Sequence[str], mounts: Sequence[str], network: bool, env: Mapping[str, str]
) -> Iterator[Command]:
    """Yield the command that runs `words` with only these mounts."""
    bwrap = _working_bwrap(env)
    with _filter_descriptor() as descriptor:
        options = [*_ISOLATION, *(["--share-net"] if network else []), *mounts]
        command = _wrap([bwrap, *options, "--seccomp", str(descriptor)], words)
        yield command._replace(descriptors=(descriptor,))


def without_network(words: Sequence[str], env: Mapping[str, str]) -> Command:
    """Return the command that runs `words` with a network of its own, and all else as it is."""
    return _wrap([_working_bwrap(env), *_WITHOUT_NETWORK], words)


def _working_bwrap(env: Mapping[str, str]) -> str:
    problem, bwrap = sandbox_problem(env), find_program("bwrap", env)
    if problem or bwrap is None:
        raise RegistryError(f"A sandbox is required, but {problem}.", code="needs_missing")
    return bwrap


def _wrap(bwrap: list[str], words: Sequence[str]) -> Command:
    """Have bubblewrap ignore signals, or Ctrl-C would kill the step before it can tidy up."""
    numbers = ",".join(str(number.value) for number in heeded_signals())
    if not numbers or not _env_sets_signals():
        return Command([*bwrap, "--", *words], wrapped=True)
    ignore, restore = [_ENV, f"--ignore-signal={numbers}"], [_ENV, f"--default-signal={numbers}"]
    return Command([*ignore, *bwrap, "--", *restore, *words], wrapped=True)


@contextmanager
def _filter_descriptor() -> Iterator[int]:
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(syscall_filter() or b"")
        yield reader
    finally:
        os.close(reader)


@cache
def _probe(bwrap: str) -> str | None:
    with _filter_descriptor() as descriptor:
        options = [*_ISOLATION, *system_mounts(), "--seccomp", str(descriptor)]
        problem = _failure([bwrap, *options, "--", "/bin/sh", "-c", ":"], descriptor)
    return problem and f"bubblewrap cannot start one here ({problem})"


@cache
def _env_sets_signals() -> bool:
    return _failure([_ENV, "--default-signal=INT", "--ignore-signal=TERM"]) is None


def _failure(words: list[str], *descriptors: int) -> str | None:
    try:
        done = subprocess.run(
            words,
            cwd="/",
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=descriptors,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    said = " ".join(done.stderr.decode(errors="replace").split())[:200]
    return None if done.returncode == 0 else said or f"exit code {done.returncode}"
