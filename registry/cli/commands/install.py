"""Commands that give an agent approved content: `install`, `verify` and `mcp`."""

import argparse
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from registry.cli import output
from registry.cli.connecting import connect
from registry.cli.options import (
    REFERENCE_HELP,
    add_json,
    add_locked,
    add_offline,
    add_reference,
    lock_and_offline_options,
    offline_options,
    read_reference,
    references_of,
)
from registry.client.verifier import DeniedError
from registry.core.names import Reference
from registry.errors import InputError, RegistryError, UnreachableError
from registry.runner.run import CheckOptions
from registry.sdk.skills.install import Installed, install
from registry.sdk.skills.installed_skills import locked_in, remove_unlocked, verify_skill


def configure_mcp(parser: argparse.ArgumentParser) -> None:
    """Serve search, show, check, run and publish to an agent, over MCP on standard streams.

    The agent's own program starts this, in the project's folder. It has no way to approve.
    """
    parser.add_argument(
        "--project", metavar="FOLDER", type=Path, help="where steps run (default: the current one)"
    )
    parser.add_argument(
        "--unconfined",
        action="store_true",
        help="give a step with no [sandbox] all of your rights and variables",
    )
    add_locked(parser)
    add_offline(parser)
    parser.set_defaults(run=handle_mcp)


def handle_mcp(args: argparse.Namespace) -> int:
    if find_spec("mcp") is None:
        raise InputError(
            "The MCP server needs the `mcp` extra, which is not installed.",
            code="missing_extra",
            hint="In the project's folder, run: pip install '.[mcp]'",
        )
    from registry.agents.mcp.project import Project
    from registry.agents.mcp.server import serve

    # An agent passes `${NAME}` on as it stands when that variable is not set.
    for name, value in list(os.environ.items()):
        if name.startswith("REGISTRY_") and value in (f"${{{name}}}", f"${name}"):
            del os.environ[name]
    project = Project(args.project, args.locked, offline_options(args))
    if not args.unconfined:
        project.confine()
    serve(project)
    return 0


def configure_install(parser: argparse.ArgumentParser) -> None:
    """Copy an approved bundle into a folder, with its file modes.

    It replaces an earlier approved version, and refuses to overwrite local edits or other files.
    With --locked and no REF, each name in registry.lock gets its own folder inside FOLDER, and
    the unedited folder of a name that has left it is set aside.
    """
    parser.add_argument("ref", metavar="REF", nargs="?", help=REFERENCE_HELP)
    parser.add_argument(
        "--to", metavar="FOLDER", type=Path, required=True, help="this folder becomes the bundle"
    )
    parser.add_argument(
        "--force", action="store_true", help="replace edits and other files, and keep them aside"
    )
    add_locked(parser)
    add_offline(parser)
    add_json(parser)
    parser.set_defaults(run=handle_install, refs=[])


def handle_install(args: argparse.Namespace) -> int:
    options = lock_and_offline_options(args)
    if args.ref is None:
        return _install_locked(args, options)
    reference = _reference_of(args, options)
    with connect() as session:
        done = install(
            options.applied_to(session), reference, args.to.expanduser(), force=args.force
        )
    _warn([done])
    output.report(args, done._asdict(), _installed_lines(done))
    return 0


def _install_locked(args: argparse.Namespace, options: CheckOptions) -> int:
    """Install every name that can be. The exit code is the highest of those that cannot."""
    references_of(args, options.lock)
    assert options.lock is not None
    folder = args.to.expanduser()
    if folder.is_file():
        raise InputError(f"{str(folder)!r} is not a folder.", code="not_a_folder")
    if (folder / "SKILL.md").exists():
        hint = "Give the folder that holds the skills' folders, or name the one REF."
        raise InputError(f"{folder} is itself a skill.", code="unsafe_folder", hint=hint)
    done: list[Installed] = []
    failed: list[dict[str, Any]] = []
    removed, code = [], 0
    with connect() as session:
        view = options.applied_to(session)
        for reference, path in locked_in(folder, options.lock):
            try:
                done.append(install(view, reference, path, force=args.force))
            except RegistryError as error:
                code = max(code, output.fail(error, as_json=False))
                cause = {"code": error.code, "detail": error.message, "next": error.hint}
                failed.append({"name": reference.name, "path": str(path), **cause})
                if error.code == UnreachableError.code:
                    break
        else:
            removed = remove_unlocked(view, folder, options.lock)
    _warn(done)
    value = {
        "items": [each._asdict() for each in done],
        "failed": failed,
        "removed": [each._asdict() for each in removed],
    }
    lines = [line for each in done for line in _installed_lines(each)]
    lines += [f"removed: {each.name} from {each.path}, and kept in {each.kept}" for each in removed]
    output.report(args, value, lines)
    return code


def configure_verify(parser: argparse.ArgumentParser) -> None:
    """Check that a folder matches an approved bundle, and list each difference.

    It exits with 1 if the folder differs or is outdated, and with 77 if the reference is refused.
    If all else matches, it deletes Python's cached bytecode, which cannot be verified.
    """
    add_reference(parser)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="the installed copy")
    add_locked(parser)
    add_offline(parser)
    add_json(parser)
    parser.set_defaults(run=handle_verify)


def handle_verify(args: argparse.Namespace) -> int:
    options = lock_and_offline_options(args)
    reference = _reference_of(args, options)
    with connect() as session:
        state = verify_skill(options.applied_to(session), reference, args.folder.expanduser())
    if state.is_refused:
        raise DeniedError(state.verdict)
    verb = {"ok": "is", "outdated": "is outdated: it should be"}.get(state.reason, "differs from")
    lines = [
        f"{args.folder} {verb} {reference.name}@{state.verdict.digest}",
        *(f"  {each}" for each in state.details),
    ]
    if state.reason == "outdated":
        lines.append(f"  {state.remedy}")
    elif state.differences and all(each.kind == "line_ends" for each in state.differences):
        lines.append("Only line ends differ. To keep Git from converting them, set `-text`.")
    value = {
        "name": reference.name,
        "digest": state.verdict.digest,
        "matches": state.ok,
        "reason": state.reason,
        "installed": state.installed,
        "differences": [each._asdict() for each in state.differences],
    }
    output.report(args, value, lines)
    return int(not state.ok)


def _reference_of(args: argparse.Namespace, options: CheckOptions) -> Reference:
    reference = read_reference(args.ref)
    return options.lock.resolve(reference) if options.lock else reference


def _installed_lines(done: Installed) -> list[str]:
    verb = "installed" if done.changed else "unchanged"
    kept = [f"  What it replaced is kept in {done.kept}"] if done.kept else []
    return [f"{verb}: {done.name}@{done.digest} in {done.path}", *kept]


def _warn(done: list[Installed]) -> None:
    output.print_err(*{f"warning: {each.warning}" for each in done if each.warning})
