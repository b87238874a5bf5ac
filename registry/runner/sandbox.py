"""The bubblewrap sandbox: its mounts for steps and trials, and a probe of whether it works."""

import glob
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from registry.core.step import Sandbox, split_variable
from registry.errors import InputError, RegistryError
from registry.home import find_home
from registry.runner.process import Command, forwarded_signals
from registry.runner.program import Confinement
from registry.runner.seccomp import syscall_filter
from registry.runner.variables import find_program, step_environment

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# These are listed one by one, since root could read every secret in a mounted /etc.
_ETC_FILES = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group"),
    *("nsswitch.conf", "hosts", "host.conf", "resolv.conf", "gai.conf", "services", "protocols"),
    *("localtime", "timezone", "os-release", "mime.types", "fonts", "terminfo", "perl"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_MAX_LINKS = 16
# These are often links into an installation that is not itself on PATH.
_INTERPRETERS = ("python3", "node")

_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/usr/local/lib")
# Where Python's library is: under a `lib` folder, a pyenv root, or an asdf or mise root.
_PYTHON_LIBRARIES = ("python3*", "versions/*/lib/python3*", "installs/python/*/lib/python3*")
_FORKSERVER = "multiprocessing/popen_forkserver.py"
_SPAWN_INSTEAD = "from .popen_spawn_posix import Popen\n"

_ENV, _PRLIMIT = "/usr/bin/env", "/usr/bin/prlimit"
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_WITHOUT_NETWORK = ("--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")
_PROBE_SECONDS = 30
#: How long a runner service takes the system's folders and links to be where it found them.
_REUSE_SECONDS = 5

_APPARMOR = (
    "AppArmor probably denies it a user namespace, as on Ubuntu 24.04. As root, install "
    "apparmor-profiles, copy /usr/share/apparmor/extra-profiles/bwrap-userns-restrict to "
    "/etc/apparmor.d, and run `systemctl reload apparmor`"
)
_NO_NAMESPACES = (
    "Allow user namespaces: in a container through its seccomp profile, and otherwise with the "
    "sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone"
)
# What to do, keyed by text in bubblewrap's error message.
_REMEDIES = {
    "RTM_NEWADDR": _APPARMOR,
    "RTM_NEWLINK": _APPARMOR,
    "setting up uid map": _APPARMOR,
    "new namespace": _NO_NAMESPACES,
}


class View(NamedTuple):
    """What a benchmark's sandbox shows, beside the system and the programs on PATH.

    A folder in `unseen` stays empty even if it lies within one that is shown.
    """

    writable: tuple[Path, ...]
    readable: tuple[Path, ...]
    unseen: tuple[Path, ...]


class _Mount(NamedTuple):
    """One bubblewrap option. `source` is absent for file systems that the sandbox makes."""

    option: str
    target: Path
    source: Path | None = None


class _SystemView(NamedTuple):
    """What a sandbox shows of the system and of a step's programs."""

    mounts: list[_Mount]
    forkservers: list[Path]


def can_confine(env: Mapping[str, str] | None = None) -> bool:
    """Return whether a sandbox starts on this machine."""
    return sandbox_problem(os.environ if env is None else env) is None


def sandbox_problem(env: Mapping[str, str]) -> str | None:
    """Return why no sandbox can start here, or None if one can."""
    bwrap = find_program("bwrap", env)
    if bwrap is None:
        return "bubblewrap (bwrap, Linux only) is not on PATH"
    if syscall_filter() is None:
        return f"the sandbox does not support the processor {os.uname().machine}"
    return _probe(bwrap)


@contextmanager
def sandboxed(
    argv: Sequence[str], mounts: Sequence[str], network: bool, env: Mapping[str, str]
) -> Iterator[Command]:
    """Yield the command that runs `argv` with only these mounts."""
    bwrap = _working_bwrap(env)
    with _filter_descriptor() as descriptor:
        options = [*_ISOLATION, *(["--share-net"] if network else []), *mounts]
        command = _wrap([bwrap, *options, "--seccomp", str(descriptor)], argv)
        yield command._replace(descriptors=(descriptor,))


def without_network(argv: Sequence[str], env: Mapping[str, str]) -> Command:
    """Return the command that runs `argv` in an empty network namespace, with no other limits."""
    return _wrap([_working_bwrap(env), *_WITHOUT_NETWORK], argv)


def read_only(
    argv: Sequence[str], writable: Iterable[Path], kept: Iterable[Path], env: Mapping[str, str]
) -> Command:
    """Return the command that can change only `writable` folders, and nothing `kept` within them.

    It guards against accidents, and hides nothing.
    """
    mounts = [_Mount("--ro-bind", Path("/"), Path("/"))]
    mounts += [_Mount("--dev-bind", path, path) for path in (Path("/dev"), Path("/proc"))]
    for option, paths in (("--bind", writable), ("--ro-bind", kept)):
        mounts += [mount for path in paths for mount in _bind(option, path)[:1]]
    return _wrap([_working_bwrap(env), "--die-with-parent", *_arguments(mounts, [])], argv)


def in_view(argv: Sequence[str], view: View, cwd: Path, env: Mapping[str, str]) -> Command:
    """Return the command that runs `argv` with only these files, and with the network.

    It has no seccomp filter, since agents and test suites use Unix sockets of their own.
    """
    folders = map(Path, step_environment(env)["PATH"].split(os.pathsep))
    program = Path(find_program(argv[0], env) or argv[0])
    programs = [program, *(each / name for each in folders for name in _INTERPRETERS)]
    shown = [*view.readable, *(path for each in programs for path in _installation(each))]
    # An npm package loads others from anywhere in its outermost node_modules.
    parents = reversed(program.resolve().parents)
    shown += [each for each in parents if each.name == "node_modules"][:1]
    mounts = [*_system(), _Mount("--tmpfs", Path("/dev/shm"))]
    for option, paths in (("--ro-bind", dict.fromkeys(shown)), ("--bind", view.writable)):
        mounts += [mount for path in paths for mount in _bind(option, path)]
    unseen = map(Path.resolve, filter(os.path.isdir, view.unseen))
    hidden = [*_registry_folders(os.environ), *unseen]
    options = [*_ISOLATION, "--share-net", *_arguments(mounts, list(dict.fromkeys(hidden)))]
    return _wrap([_working_bwrap(env), *options, "--chdir", str(cwd)], argv)


def step_mounts(
    sandbox: Sandbox, private: Path, programs: Iterable[str], cwd: Path, env: Mapping[str, str]
) -> list[str]:
    """Return the arguments for a step's sandbox, and create its writable paths where missing."""
    hidden = _registry_folders(env)
    readable = [_declared_path(text, cwd, env, hidden) for text in sandbox.read]
    writable = [_declared_path(text, cwd, env, hidden) for text in sandbox.write]
    for text, path in zip(sandbox.write, writable, strict=True):
        _create(path.resolve(), text)
    machine = _machine(tuple(programs))
    return _arguments(_layout(machine, private, [cwd, *readable], writable), hidden)


def confined_mounts(
    confinement: Confinement, sandbox: Sandbox, private: Path, programs: Iterable[str], cwd: Path
) -> list[str]:
    """Return the arguments for a runner service's sandbox, which shows no declared path.

    At `cwd` it has an empty file system, for a `SizedFolder` to fill.
    """
    for text in sandbox.write:
        _create(cwd / text, text)
    machine = _recent_machine(tuple(programs), int(time.monotonic() // _REUSE_SECONDS))
    own = (_Mount("--tmpfs", path) for path in (cwd, Path("/dev/shm")))
    mounts = [*_layout(machine, private, [], []), *own]
    _require_unseen(mounts, confinement.unseen)
    arguments = _arguments(mounts, _registry_folders(os.environ), confinement.file_bytes)
    return [*arguments, "--remount-ro", "/dev"]


def limited(argv: Sequence[str], confinement: Confinement) -> list[str]:
    """Set the kernel's limits from inside the sandbox, where processes count for this run alone."""
    limits = {
        "data": confinement.memory_bytes,
        "nproc": confinement.processes,
        "fsize": confinement.file_bytes,
        "core": 0,
    }
    return [_PRLIMIT, *(f"--{name}={value}" for name, value in limits.items()), "--", *argv]


def confinement_problem(env: Mapping[str, str], unseen: Iterable[Path]) -> str | None:
    """Return why a runner service's sandbox cannot start here. Raise if it would show too much."""
    _require_unseen(_system(), unseen)
    if problem := sandbox_problem(env):
        return problem
    trial = ["--ro-bind", "/", "/", "--size", "4096", "--tmpfs", "/tmp", _PRLIMIT]
    problem = _try_command([_working_bwrap(env), *trial])
    return problem and f"it takes bubblewrap 0.7 or later, and {_PRLIMIT} ({problem})"


def _machine(programs: tuple[str, ...]) -> _SystemView:
    installed = dict.fromkeys(path for each in programs for path in _installation(Path(each)))
    mounts = [*_system(), *(mount for path in installed for mount in _bind("--ro-bind", path))]
    return _SystemView(mounts, _forkserver_modules([*map(Path, _SYSTEM_LIBRARIES), *installed]))


@lru_cache(maxsize=64)
def _recent_machine(programs: tuple[str, ...], _period: int) -> _SystemView:
    return _machine(programs)


def _layout(
    machine: _SystemView, private: Path, readable: list[Path], writable: list[Path]
) -> list[_Mount]:
    mounts = [*machine.mounts]
    for option, paths in (("--ro-bind", readable), ("--bind", writable)):
        mounts += [mount for path in paths for mount in _bind(option, path)]
    # A read-only mount must not cover part of a writable path.
    inside = tuple(f"{path.resolve()}/".replace("//", "/") for path in writable)
    mounts = [m for m in mounts if m.option != "--ro-bind" or not f"{m.target}/".startswith(inside)]
    mounts += [_Mount("--ro-bind", private, private), _Mount("--tmpfs", private / "tmp")]
    (private / "tmp").mkdir()
    substitute = private / "popen_forkserver.py"
    substitute.write_text(_SPAWN_INSTEAD)
    return mounts + [_Mount("--ro-bind", module, substitute) for module in machine.forkservers]


def _require_unseen(mounts: list[_Mount], unseen: Iterable[Path]) -> None:
    """Refuse mounts that would expose an `unseen` path.

    Mounting over the path would not be enough, since replacing the file removes such a mount.
    """
    shown = {mount.source for mount in mounts if mount.option in ("--bind", "--ro-bind")}
    for path in unseen:
        if not shown.isdisjoint(((real := path.resolve()), *real.parents)):
            message = f"{path} lies in a folder that steps are shown."
            hint = "Move it to /etc/script-registry."
            raise InputError(message, code="exposed", hint=hint)


def _system() -> list[_Mount]:
    paths = [*map(Path, _SYSTEM), *(Path("/etc", name) for name in _ETC_FILES)]
    return [
        *(mount for path in paths for mount in _bind("--ro-bind", path)),
        _Mount("--proc", Path("/proc")),
        _Mount("--dev", Path("/dev")),
        _Mount("--tmpfs", Path("/tmp")),
    ]


def _forkserver_modules(folders: Iterable[Path]) -> list[Path]:
    """Find Python's `forkserver` start method, the default from 3.14, to make it spawn instead.

    A fork server listens on a Unix socket, and seccomp cannot tell that one from the host's. A
    spawned worker gets the same pickled state through a pipe. Covering the module, where a variable
    would not, also reaches `python -I` and a Python that a shell script starts.
    """
    return [
        Path(module).resolve()
        for folder in dict.fromkeys(map(os.path.realpath, dict.fromkeys(folders)))
        # Listing the thousands of programs in a `bin` would take longer than the run.
        if not folder.endswith("/bin")
        for library in _PYTHON_LIBRARIES
        for module in glob.glob(f"{glob.escape(folder)}/{library}/{_FORKSERVER}")  # noqa: PTH207
    ]


def _bind(option: str, path: Path) -> list[_Mount]:
    """Mount a path at its real location, with a symlink from the name that was used for it."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a forbidden folder)
        return []
    real = Path(os.path.realpath(path))
    link = [] if real == path else [_Mount("--symlink", path, real)]
    return [_Mount(option, real, real), *link]


def _arguments(mounts: list[_Mount], hidden: list[Path], tmpfs_bytes: int = 0) -> list[str]:
    bound = {m.target for m in mounts if m.option in ("--bind", "--ro-bind")}
    masks = [path for path in hidden if not bound.isdisjoint((path, *path.parents))]
    mounts = [*mounts, *(_Mount("--tmpfs", path) for path in masks)]
    links = {m.target for m in mounts if m.option == "--symlink"}
    present = bound | links
    argv: list[str] = []
    made: dict[tuple[str, ...], _Mount] = {}
    # Parents come first, so that no mount covers a deeper one.
    for mount in sorted(dict.fromkeys(mounts), key=lambda mount: len(mount.target.parts)):
        if mount.option != "--symlink":
            if _is_shown_already(mount, made):
                continue
            made[mount.target.parts] = mount
        if mount.option == "--tmpfs" and tmpfs_bytes:
            argv += ["--size", str(tmpfs_bytes)]
        if mount.option != "--symlink" or present.isdisjoint(mount.target.parents):
            argv += [mount.option, *map(str, filter(None, (mount.source, mount.target)))]
    for path in masks if Path("/") in bound else [*masks, Path("/")]:
        argv += ["--remount-ro", str(path)]
    return argv


def _is_shown_already(mount: _Mount, made: Mapping[tuple[str, ...], _Mount]) -> bool:
    """Return whether the nearest mount above already shows these files, which saves a mount."""
    parts = mount.target.parts
    above = next((made[parts[:n]] for n in range(len(parts), 0, -1) if parts[:n] in made), None)
    return all(m and m.option == "--ro-bind" and m.source == m.target for m in (mount, above))


def _declared_path(text: str, cwd: Path, env: Mapping[str, str], hidden: list[Path]) -> Path:
    """Resolve a path from step.toml. Refuse one that escapes its base or is the registry's own."""
    variable, rest = split_variable(text)
    if variable and not env.get(variable):
        raise _path_error(text, f"${variable} is not set")
    base = cwd / env[variable] if variable else cwd
    path = Path(os.path.normpath(base / rest))
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(base)):
        raise _path_error(text, f"a link leads it out of {base}")
    if any(real != folder and real.is_relative_to(folder) for folder in hidden):
        raise _path_error(text, "it lies among the registry's own files")
    return path


def _create(path: Path, text: str) -> None:
    """Create a missing path so that it can be mounted. A name with an extension becomes a file."""
    try:
        if path.exists():
            return
        if Path(split_variable(text)[1]).suffix and not text.endswith("/"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        else:
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _path_error(text, f"it cannot be created: {error.strerror}") from error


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


def _path_error(text: str, problem: str) -> RegistryError:
    message = f"The sandbox cannot offer the path {text!r}: {problem}."
    return RegistryError(message, code="needs_missing")


def _working_bwrap(env: Mapping[str, str]) -> str:
    problem, bwrap = sandbox_problem(env), find_program("bwrap", env)
    if problem or bwrap is None:
        raise RegistryError(f"A sandbox is required, but {problem}.", code="needs_missing")
    return bwrap


def _wrap(bwrap: list[str], argv: Sequence[str]) -> Command:
    """Make bubblewrap ignore signals, or Ctrl-C would kill the step before it can clean up."""
    numbers = ",".join(str(number.value) for number in forwarded_signals())
    if not numbers or not _env_sets_signals():
        return Command([*bwrap, "--", *argv], wrapped=True)
    ignore, restore = [_ENV, f"--ignore-signal={numbers}"], [_ENV, f"--default-signal={numbers}"]
    return Command([*ignore, *bwrap, "--", *restore, *argv], wrapped=True)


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
        options = [*_ISOLATION, *_arguments(_system(), hidden=[]), "--seccomp", str(descriptor)]
        problem = _try_command([bwrap, *options, "--", "/bin/sh", "-c", ":"], descriptor)
    if problem is None:
        return None
    remedy = next((f". {text}" for words, text in _REMEDIES.items() if words in problem), "")
    return f"bubblewrap cannot start one here ({problem}){remedy}"


@cache
def _env_sets_signals() -> bool:
    return _try_command([_ENV, "--default-signal=INT", "--ignore-signal=TERM"]) is None


def _try_command(argv: list[str], *descriptors: int) -> str | None:
    try:
        result = subprocess.run(
            argv,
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
    stderr = " ".join(result.stderr.decode(errors="replace").split())[:200]
    return None if result.returncode == 0 else stderr or f"exit code {result.returncode}"
