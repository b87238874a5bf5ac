"""What a rule gives an approved step: secrets and hosts, and with secrets, what it may be sent."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from registry.core.declared import unlocked_manifests
from registry.core.scripts import EntryPoint, choose_entry, scripts_in
from registry.core.step import Sandbox, split_variable
from registry.core.verdict import Reason
from registry.errors import ForbiddenError, InputError, RegistryError
from registry.runner.program import Confinement, Program
from registry.runner.remote.transfer import is_within
from registry.service.config import BASE_VARIABLES, Allow, Config, not_allowed
from registry.service.exposure import callers_of, require_private
from registry.service.request import RunRequest
from registry.service.secrets import read_secret

_AUTHOR_ADDS = "its author adds to step.toml,"


def grant(
    config: Config,
    rule: Allow,
    program: Program,
    current: str | None,
    request: RunRequest,
    scratch: Path,
) -> tuple[Program, dict[str, str]]:
    """Return the program as the service confines it, and its variables, or refuse.

    `current` is the digest of the name's current version.
    """
    # 1. Secrets: those that the step itself names. The rule must grant all but the optional ones.
    #    Secrets that a dependency names are ignored, since the step's reviewers never saw them.
    needs = program.step.needs
    names = [name for name in program.step.needs.env if name not in BASE_VARIABLES]
    if missing := [name for name in names if name not in rule.secrets]:
        lines = " and ".join(f'{name} = "FILE"' for name in missing)
        message = f"It needs {', '.join(missing)}, which the rule does not grant."
        raise not_allowed(message, f"to the rule's secrets: {lines}")
    names += [name for name in needs.optional_env if name in rule.secrets]

    # 2. With secrets, the caller chooses no code, and sends only what the step declares.
    if names:
        _require_current(rule, program.bundle.digest, current)
        _require_locked(program)
        _require_declared_arguments(_declared_entry(program, request.entry), request)
        _require_declared_files(program.step.sandbox or Sandbox(), request)

    # 3. The sandbox: always, with no more of the network than the rule allows.
    sandbox = program.step.sandbox or Sandbox()
    if sandbox.network and not rule.network:
        message = "It wants the whole network, which the rule does not allow."
        raise not_allowed(message, "to the rule, in place of any hosts: network = true")
    if not rule.network and (far := [str(x) for x in needs.hosts if x not in rule.hosts]):
        message = f"It wants to reach {', '.join(far)}, which the rule does not allow."
        raise not_allowed(message, f"to the rule: hosts = {json.dumps(far)}")
    for path in (*sandbox.read, *sandbox.write):
        if split_variable(path)[0]:
            message = f"It wants the path {path!r}, and is given only its own folder."
            hint = "Its author removes that path from [sandbox] in step.toml."
            raise ForbiddenError(message, code="not_allowed", hint=hint)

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


def _require_current(rule: Allow, digest: str, current: str | None) -> None:
    """Refuse secrets to an earlier version, which stays approved even after a later fix."""
    if digest not in (current, *rule.digests):
        raise not_allowed(
            f"Secrets go only to the name's current version, which is {current}.",
            f'to the rule: digests = ["{digest}"]',
        )


def _declared_entry(program: Program, name: str | None) -> EntryPoint:
    """Return the chosen entry, unless it is some other script of the bundle, such as a test."""
    chosen, declared = choose_entry(program.bundle, program.step, name), program.step.entries
    is_only_script = not declared and [chosen.script] == scripts_in(program.bundle)
    if chosen in declared.values() or is_only_script:
        return chosen
    message = f"The step is given secrets, and does not declare {chosen.name!r} as an entry."
    hint = f"To run it, {_AUTHOR_ADDS} {_entry_lines(chosen, 'default')}"
    hint = f"Choose one with --entry: {', '.join(declared)}" if declared else hint
    raise ForbiddenError(message, code="not_allowed", hint=hint)


def _require_declared_arguments(entry: EntryPoint, request: RunRequest) -> None:
    """Refuse arguments to an entry that declares none. The gate checks those that it declares."""
    if request.args and entry.arguments is None:
        lines = _entry_lines(entry, "default" if entry.name == entry.script else entry.name)
        raise InputError(
            "The step is given secrets and declares no arguments, so it takes none.",
            code="bad_arguments",
            hint=f"Give none. Or {_AUTHOR_ADDS} {lines} and "
            'arguments = [{ name = "NAME", pattern = "[a-z0-9-]+" }]',
        )


def _entry_lines(entry: EntryPoint, name: str) -> str:
    key, value = ("script", entry.script) if entry.script else ("module", entry.module)
    return f"under [entry.{name}]: {key} = {json.dumps(value, ensure_ascii=False)}"


def _require_declared_files(sandbox: Sandbox, request: RunRequest) -> None:
    """Refuse all but what lies in `read`, what `write` names exactly, and the folders above those.

    Any other file could be code that the step loads. So `.` declares nothing.
    """
    read = [path for path in sandbox.read if os.path.normpath(path) != "."]
    written, files = set(map(os.path.normpath, sandbox.write)), {*request.files, *request.existing}
    for path in sorted({*files, *request.modes} - {"."}):
        is_above = path not in files and any(is_within(x, [path]) for x in (*read, *written))
        if "/-" in f"/{path}":  # As in `tar cf out *`.
            message = f"The step is given secrets, and could take the file {path!r} for an option."
            raise InputError(message, code="unexpected_file", hint="Rename it.")
        if not (is_within(path, read) or path in written or is_above):
            raise InputError(
                f"The step is given secrets, and does not declare the file {path!r}.",
                code="unexpected_file",
                hint=f"Do not send it, or move it from the path to collect. Or {_AUTHOR_ADDS} "
                f"under [sandbox]: read = {json.dumps([path], ensure_ascii=False)}",
            )
