"""The environment that a step runs in: its variables, its interpreter and its other needs.

A step gets the caller's variables, except secrets and those that load other code. A script's
unlocked packages are installed with uv, and `isolation` provides locked ones. `missing_needs` lists
what this machine lacks, and `fingerprint` identifies what it has.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from registry.bundles.scripts import (
    EntryPoint,
    Interpreter,
    choose_entry,
    entry_source,
    interpreter_of,
    packages_of,
    scripts_in,
)
from registry.client.git import without_repository
from registry.errors import RegistryError, TimedOutError
from registry.packages.installers import credentials_hint, is_index_credential, search_path
from registry.runner.process import Captured, Command, launch
from registry.runner.program import PrivateCopy, Program, dependency_digests
from registry.trust.bundle import Bundle, File, digest_of
from registry.trust.names import short

_SECRETS = frozenset({"REGISTRY_TOKEN", "REGISTRY_DATABASE_URL"})
_CODE_LOADING_PREFIXES = (
    *("PYTHON", "_PYTHON", "__PYVENV", "UV_", "BASH_", "__BASH_FUNC", "LD_", "DYLD_"),
    *("PERL5", "RUBY", "GEM_", "LUA_", "REGISTRY_STEP_"),
)
_CODE_LOADING = frozenset(
    {
        *("ENV", "SHELLOPTS", "BASHOPTS", "PS4", "IFS", "CDPATH", "GLOBIGNORE", "EXECIGNORE"),
        *("FPATH", "ZDOTDIR", "VIRTUAL_ENV"),
        *("NODE_OPTIONS", "NODE_PATH", "NODE_COMPILE_CACHE", "NODE_REPL_EXTERNAL_MODULE"),
        *("NODE_PRESERVE_SYMLINKS", "PERLLIB", "PERLIO", "PERL_USE_UNSAFE_INC", "BUNDLE_GEMFILE"),
        *("BUNDLER_SETUP", "PHPRC", "PHP_INI_SCAN_DIR", "AWKPATH", "AWKLIBPATH", "TCLLIBPATH"),
        *("CLASSPATH", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"),
        *("GCONV_PATH", "OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES"),
    }
)
_HARMLESS = frozenset({"PYTHONUNBUFFERED", "PYTHONUTF8", "PYTHONHASHSEED", "UV_OFFLINE"})
_FIXED = {"PYTHONNOUSERSITE": "1", "NODE_OPTIONS": "--no-global-search-paths"}

_SYSTEM_UV_SETTINGS = Path("/etc/uv/uv.toml")
_PLAIN_UV_ARGUMENTS = frozenset(
    {"run", "--script", "-s", "--quiet", "-q", "-qs", "--locked", "--frozen", "--no-project"}
)
# `python -m` would put the caller's folder first on the path. This puts the bundle there.
_MODULE_STARTER = """\
import runpy, sys
sys.path[0] = {folder!a}
runpy.run_module({module!a}, run_name="__main__", alter_sys=True)
"""


def is_withheld(name: str) -> bool:
    """Return whether the caller's value of this variable is withheld from steps."""
    loads_code = name in _CODE_LOADING or name.startswith(_CODE_LOADING_PREFIXES)
    return name in _SECRETS or (loads_code and name not in _HARMLESS)


def step_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the caller's variables as a step receives them."""
    inherited = {name: value for name, value in env.items() if not is_withheld(name)}
    return inherited | _FIXED | {"PATH": search_path(env)}


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    """Find a program as a step would: by absolute path or on PATH, never by the caller's folder."""
    if "/" in name and not name.startswith("/"):
        return None
    return shutil.which(name, path=search_path(env))


def program_for(bundle: Bundle, file: File, interpreter: Interpreter) -> str:
    """Return the program that this machine must have to start a script."""
    return "uv" if interpreter.name != "uv" and packages_of(bundle, file) else interpreter.program


def programs_of(bundle: Bundle) -> set[str]:
    """Return every program that some script of the bundle could need to start."""
    programs = set()
    for file in bundle:
        if interpreter := interpreter_of(file):
            programs.add(interpreter.program)
            if interpreter.name == "uv" or b"# /// script" in file.data:
                programs |= {"uv", "python3"}
    return programs


def find_interpreter(name: str, env: Mapping[str, str]) -> str | None:
    """Find a program on PATH. uv also counts when it is installed beside the runner."""
    found = find_program(name, env)
    if found is None and name == "uv":
        return find_program(str(Path(sys.executable).with_name("uv")), env)
    return found


def uv_variables() -> dict[str, str]:
    """Limit uv to the script's and the system's settings, and to Pythons already installed."""
    variables = {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never"}
    if _SYSTEM_UV_SETTINGS.is_file():
        variables["UV_CONFIG_FILE"] = str(_SYSTEM_UV_SETTINGS)
    return variables


def command_for(
    copy: PrivateCopy,
    entry: EntryPoint,
    env: Mapping[str, str],
    timeout: float | None,
    python: str | None = None,
) -> tuple[list[str], str]:
    """Return the command line that starts an entry, and the path of its interpreter.

    `env` is the caller's. `python` is an isolated run's, and starts any Python script. Without it,
    a script's packages are installed first, within `timeout`.
    """
    bundle = copy.program.bundle
    file, interpreter = entry_source(bundle, entry)
    name = program_for(bundle, file, interpreter)
    program = find_interpreter(name, env) or name
    arguments = list(interpreter.arguments)
    is_uv = interpreter.name == "uv"
    if python and interpreter.is_python:
        program, arguments = python, [] if is_uv else arguments
    elif packages_of(bundle, file) and (not is_uv or _PLAIN_UV_ARGUMENTS.issuperset(arguments)):
        program = _install_packages(copy, file, program, env, timeout)
        arguments = [] if is_uv else arguments
    elif is_uv and arguments[:1] == ["run"]:
        wanted = ["--no-project", "--isolated"]
        if bundle.get(f"{file.path}.lock") and "--frozen" not in arguments:
            wanted.append("--locked")
        arguments[1:1] = [option for option in wanted if option not in arguments]
    env_words = ["/usr/bin/env", *interpreter.env_words] if interpreter.env_words else []
    return [*env_words, program, *arguments, str(_main_file(copy, entry, file))], program


def missing_needs(program: Program, entry: EntryPoint | None, env: Mapping[str, str]) -> list[str]:
    """List what this machine lacks to run the entry and the program's checks, one phrase each.

    Without an entry, every declared entry counts.
    """
    checked = [choose_entry(program.bundle, program.step, c.entry) for c in program.step.checks]
    return _missing(program, [*([entry] if entry else _default_entries(program)), *checked], env)


def missing_to_start(program: Program, entry: EntryPoint, env: Mapping[str, str]) -> list[str]:
    """List what this machine lacks to run this one entry."""
    return _missing(program, [entry], env)


def fingerprint(program: Program, env: Mapping[str, str]) -> str:
    """Return a digest of the platform, programs and packages, and of which variables are set."""
    system = os.uname()
    lines = [ascii(("registry-environment-v1", system.sysname, system.machine))]
    for name, path in sorted(found_programs(program, env).items()):
        lines.append(ascii((name, path, path and _identity(path))))
    variables = {name for member in program.closure() for name in member.step.needs.env}
    lines += [ascii((name, bool(env.get(name)))) for name in sorted(variables)]
    lines += environment_names(program, env)
    if program.confinement:
        lines.append(ascii(("confined", program.step.sandbox)))
    return digest_of("\n".join(lines).encode())


def environment_names(program: Program, env: Mapping[str, str]) -> tuple[str, ...]:
    """Return the names of the environments that an isolated run uses. Other runs have none."""
    if not program.is_isolated:
        return ()
    from registry.runner.isolation import distinct_environments

    return tuple(each.name for each in distinct_environments(program, env))


def found_programs(program: Program, env: Mapping[str, str]) -> dict[str, str | None]:
    """Map every interpreter and needed command, dependencies' too, to its path on this machine."""
    names: set[str] = set()
    for member in program.closure():
        names |= programs_of(member.bundle) | set(member.step.needs.commands)
    return {name: find_interpreter(name, env) for name in names}


def _main_file(copy: PrivateCopy, entry: EntryPoint, file: File) -> Path:
    if entry.module is None:
        return copy.bundle_folder / file.path
    starter = copy.root / "start-module.py"
    starter.write_text(_MODULE_STARTER.format(folder=str(copy.bundle_folder), module=entry.module))
    return starter


def _install_packages(
    copy: PrivateCopy, file: File, uv: str, env: Mapping[str, str], timeout: float | None
) -> str:
    """Build the script's environment inside the private folder, and return its Python.

    `uv run` would leave one environment in uv's cache for every run, since each has a new path,
    and it would need the network inside the sandbox.
    """
    packages = copy.root / "packages"
    argv = [uv, "sync", "--quiet", "--active", "--script", str(copy.bundle_folder / file.path)]
    if copy.program.bundle.get(f"{file.path}.lock"):
        argv.append("--locked")
    if copy.program.step.sandbox:
        # Building a source package would run its code outside the sandbox.
        argv.append("--no-build")
    # No hash need cover these packages, so the caller gives credentials but chooses no index.
    variables = step_environment(without_repository(env)) | uv_variables()
    variables |= {name: value for name, value in env.items() if is_index_credential(name)}
    outcome = launch(
        Command(argv),
        # uv takes a Python from any .venv in or above the folder where it starts.
        cwd=Path("/"),
        env=variables | {"VIRTUAL_ENV": str(packages)},
        streams=Captured(),
        timeout=timeout,
        folder=copy.root,
    )
    if outcome.timed_out:
        raise TimedOutError(f"Installing the packages of {file.path!r} took too long.")
    if outcome.exit_code != 0:
        stderr = " ".join(outcome.stderr.decode(errors="replace").split())[-1000:]
        raise RegistryError(
            f"uv cannot install the packages of {file.path!r}: {stderr}",
            code="needs_missing",
            hint=credentials_hint(stderr)
            or "Check that this machine reaches the package index. After a change to the "
            "script's packages, its author runs `uv lock --script` again.",
        )
    return str(packages / "bin" / "python")


def _identity(path: str) -> tuple[str, int, int]:
    real = Path(path).resolve()
    status = real.stat()
    return str(real), status.st_size, status.st_mtime_ns


def _missing(program: Program, entries: list[EntryPoint], env: Mapping[str, str]) -> list[str]:
    is_isolated = program.is_isolated
    missing = [*_missing_for(program, entries, env, is_isolated), *_sandbox_needs(program, env)]
    names = _dependency_names(program)
    for dependency in program.closure()[1:]:
        name = names[dependency.bundle.digest]
        found = _missing_for(dependency, _default_entries(dependency), env, is_isolated)
        missing += [f"{problem} (for the dependency {name})" for problem in found]
        if dependency.step.sandbox and not program.step.sandbox:
            missing.append(f"the dependency {name} requires a sandbox, and this step declares none")
    for variable, digests in dependency_digests(program).items():
        if len(digests) > 1:
            conflicting = " and ".join(sorted(names[digest] for digest in digests))
            missing.append(f"${variable} cannot name both {conflicting}: one needs another alias")
    return list(dict.fromkeys(missing))


def _missing_for_entry(
    program: Program, entry: EntryPoint, env: Mapping[str, str], is_isolated: bool
) -> Iterator[str]:
    file, interpreter = entry_source(program.bundle, entry)
    name = program_for(program.bundle, file, interpreter)
    if interpreter.crlf:
        yield f"the shebang of {file.path!r} ends in CRLF: save the file with LF line ends"
    elif is_isolated and interpreter.is_python:
        yield from _unlocked_packages(program, file)
    elif program.confinement and name == "uv":
        # uv would install them outside the sandbox, where every secret is within reach.
        yield f"only locked packages can be used here, and {file.path!r} has no lock"
    elif find_interpreter(name, env) is None:
        yield f"the interpreter {name!r} of {file.path!r} is not {_where(name)}"


def _missing_for(
    program: Program, entries: list[EntryPoint], env: Mapping[str, str], is_isolated: bool
) -> Iterator[str]:
    for entry in dict.fromkeys(entries):
        yield from _missing_for_entry(program, entry, env, is_isolated)
    for command in program.step.needs.commands:
        if find_program(command, env) is None:
            yield f"the command {command!r} is not {_where(command)}"
    for variable in program.step.needs.env:
        if is_withheld(variable):
            yield f"the variable {variable} is never passed to a step"
        elif not env.get(variable):
            yield f"the variable {variable} is not set"
    for alias in program.step.needs.steps:
        if alias not in program.dependencies:
            yield f"the dependency {alias!r} is not loaded"


def _unlocked_packages(program: Program, file: File) -> Iterator[str]:
    has_lock = program.step.packages and program.step.packages.python
    if not has_lock and (named := packages_of(program.bundle, file)) and named.requirements:
        yield f"this run takes only locked packages, and those of {file.path!r} are not locked"


def _sandbox_needs(program: Program, env: Mapping[str, str]) -> Iterator[str]:
    if program.step.sandbox:
        from registry.runner.sandbox import sandbox_problem

        if problem := sandbox_problem(env):
            yield f"a sandbox is required, but {problem}"


def _default_entries(program: Program) -> list[EntryPoint]:
    scripts = [] if program.step.entries else scripts_in(program.bundle)
    only = [EntryPoint(path, script=path) for path in scripts] if len(scripts) == 1 else []
    return [*program.step.entries.values(), *only]


def _dependency_names(program: Program) -> dict[str, str]:
    names = {}
    for member in program.closure():
        for alias, dependency in member.dependencies.items():
            reference, digest = member.step.needs.steps.get(alias), dependency.bundle.digest
            names[digest] = f"{reference.name if reference else alias}@{short(digest)}"
    return names


def _where(program: str) -> str:
    return "installed" if "/" in program else "on PATH"
