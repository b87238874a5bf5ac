"""What a rule gives an approved step: its secrets, the network, and the files that were sent."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from registry.core.declared import unlocked_manifests
from registry.core.scripts import choose_entry
from registry.core.step import Sandbox, split_variable
from registry.core.verdict import Reason
from registry.errors import ForbiddenError, InputError, RegistryError
from registry.runner.program import Confinement, Program
from registry.runner.remote.transfer import is_within
from registry.service.config import BASE_VARIABLES, Allow, Config, not_allowed
from registry.service.exposure import callers_of, require_private
from registry.service.request import RunRequest
from registry.service.secrets import read_secret

#: What Git, Python, Node, make and their like load from the current folder without being asked.
_LOADED_UNASKED = re.compile(
    r"(^|/)(\.[^/]*|node_modules|HEAD|(gnu)?makefile|package\.json|(pyproject|uv)\.toml)(/|$)"
    r"|\.(py|pyc|so)$",
    re.IGNORECASE,
)


def grant(
    config: Config, rule: Allow, program: Program, request: RunRequest, scratch: Path
) -> tuple[Program, dict[str, str]]:
    """Return the program as the service confines it, and its variables, or refuse."""
    # 1. Secrets: those that the step itself names, all of which the rule must grant. Secrets
    #    that a dependency names are ignored, since the step's reviewers never saw them.
    names = [name for name in program.step.needs.env if name not in BASE_VARIABLES]
    if missing := [name for name in names if name not in rule.secrets]:
        raise not_allowed(f"It needs {', '.join(missing)}, which the rule does not grant.")
    if names:
        _require_locked(program)
        _require_declared(program, request.entry)
        _require_inert(program, request.files)

    # 2. The sandbox: always, with no more of the network than the rule allows.
    sandbox = program.step.sandbox or Sandbox(network=rule.network)
    if sandbox.network and not rule.network:
        raise not_allowed("It wants the network, which the rule does not allow.")
    for path in (*sandbox.read, *sandbox.write):
        if split_variable(path)[0]:
            raise not_allowed(f"It wants the path {path!r}, and is given only its own folder.")

    limits = config.limits
    confinement = Confinement(
        seconds=limits.seconds,
        memory_bytes=limits.memory_mb << 20,
        processes=limits.processes,
        file_bytes=limits.disk_mb << 20,
        unseen=(config.path, *config.secret_files),
        secrets=tuple(names),
    )
    confined = program._replace(
        step=program.step._replace(sandbox=sandbox),
        packages=program.packages._replace(installer_env=os.environ),
        confinement=confinement,
    )
    return confined, base_variables(scratch) | _read(config, {n: rule.secrets[n] for n in names})


def base_variables(scratch: Path) -> dict[str, str]:
    """Return what every step gets. The sandbox moves HOME and TMPDIR to the run's own."""
    values = (os.environ.get("PATH", os.defpath), "C.UTF-8", str(scratch), str(scratch))
    return dict(zip(BASE_VARIABLES, values, strict=True))


def _read(config: Config, files: Mapping[str, Path]) -> dict[str, str]:
    """Read secrets afresh, so that a rotated one is used, and a newly exposed one is not."""
    for path in files.values():
        require_private(callers_of(config), path, "a secret")
    return {name: read_secret(path) for name, path in files.items()}


def _require_locked(program: Program) -> None:
    for member in program.closure():
        for manifest in unlocked_manifests(member.bundle, member.step):
            raise RegistryError(
                f"{manifest.path} names packages without a lock, and they would see the secrets.",
                code=Reason.PACKAGES_UNLOCKED,
                hint="Its author runs `registry packages lock FOLDER`, and publishes it again.",
            )


def _require_declared(program: Program, entry: str | None) -> None:
    """Refuse a script that is not a declared entry, such as a test, if the step declares any."""
    chosen, declared = choose_entry(program.bundle, program.step, entry), program.step.entries
    if declared and chosen not in declared.values():
        raise ForbiddenError(
            f"The step is given secrets, and does not declare {chosen.name!r} as an entry.",
            code="not_allowed",
            hint=f"Choose one with --entry: {', '.join(declared)}",
        )


def _require_inert(program: Program, sent: Collection[str]) -> None:
    """Refuse sent files that the step did not ask for, and that could run as code in it."""
    for path in sent:
        if why := risk_of(program, path):
            raise InputError(
                f"The step is given secrets, and {why} the sent file {path!r}.",
                code="unexpected_file",
                hint="Leave it out. A step lists what it takes in `read`, under [sandbox].",
            )


def risk_of(program: Program, path: str) -> str | None:
    """Return why a step with secrets may not be given this path, or None if it may."""
    listed = (program.step.sandbox or Sandbox()).read
    # An entry for the whole folder does not count as naming a file.
    named = [path for path in listed if Path(path).parts]
    if "/-" in f"/{path}":
        return "could take for an option"  # As in `tar cf out *`.
    if listed and not is_within(path, listed):
        return "does not list"
    if _LOADED_UNASKED.search(path) and not is_within(path, named):
        return "could load as code"
    return None
