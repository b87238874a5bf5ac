"""Commands that connect coding agents: `mcp`, `install`, `verify` and `hook`."""

import argparse
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from registry.cli import output
from registry.cli.context import connect
from registry.cli.options import add_json, add_reference, read_reference
from registry.cli.parser import Actions
from registry.errors import InputError, RegistryError
from registry.operations.install import (
    Guarded,
    SkillProblem,
    guarded_by,
    install,
    problems_of,
    skills_named_by,
    verify_install,
)
from registry.text.config import parse_json
from registry.trust.names import parse_prefix

#: Claude Code cancels a hook after 30 seconds or more, and then carries on, so answer before that.
DEADLINE_SECONDS = 25.0
_MAX_DETAILS = 10


def configure_mcp(parser: argparse.ArgumentParser) -> None:
    """Serve search, show, check, run and publish to an agent, over MCP on standard streams.

    The agent's own program starts this, in the project's folder. It has no way to approve.
    """
    parser.set_defaults(run=handle_mcp)


def handle_mcp(args: argparse.Namespace) -> int:
    if find_spec("mcp") is None:
        raise InputError(
            "The MCP server needs the `mcp` extra, which is not installed.",
            code="missing_extra",
            hint="In the project's folder, run: pip install '.[mcp]'",
        )
    from registry.mcp.server import serve

    serve(Path.cwd())
    return 0


def configure_install(parser: argparse.ArgumentParser) -> None:
    """Copy an approved bundle into a folder, with its file modes.

    It replaces an earlier approved version, and refuses to overwrite local edits or other files.
    """
    add_reference(parser)
    parser.add_argument(
        "--to", metavar="FOLDER", type=Path, required=True, help="this folder becomes the bundle"
    )
    parser.add_argument("--force", action="store_true", help="delete edits and other files in it")
    add_json(parser)
    parser.set_defaults(run=handle_install)


def handle_install(args: argparse.Namespace) -> int:
    reference = read_reference(args.ref)
    with connect() as session:
        done = install(session, reference, args.to.expanduser(), force=args.force)
    line = (
        f"{'installed' if done.changed else 'unchanged'}: {done.name}@{done.digest} in {done.path}"
    )
    output.report(args, done._asdict(), [line])
    return 0


def configure_verify(parser: argparse.ArgumentParser) -> None:
    """Check that a folder matches an approved bundle, and list each difference.

    It exits with 1 on a difference, and with 77 if the reference is refused.
    """
    add_reference(parser)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="the installed copy")
    add_json(parser)
    parser.set_defaults(run=handle_verify)


def handle_verify(args: argparse.Namespace) -> int:
    reference = read_reference(args.ref)
    with connect() as session:
        digest, found = verify_install(session, reference, args.folder.expanduser())
    lines = [
        f"{args.folder} {'differs from' if found else 'is'} {reference.name}@{digest}",
        *(f"  {each}" for each in found),
    ]
    if found and all(each.kind == "line_ends" for each in found):
        lines.append("Only line ends differ. To keep Git from converting them, set `-text`.")
    value = {
        "name": reference.name,
        "digest": digest,
        "matches": not found,
        "differences": [each._asdict() for each in found],
    }
    output.report(args, value, lines)
    return int(bool(found))


class _BlockedError(RegistryError):
    """Claude Code blocks on exit code 2, and carries on after any other."""

    code = "blocked"
    exit_code = 2


def configure_hook(parser: argparse.ArgumentParser) -> None:
    """Detect an edited or revoked installed skill, from Claude Code or pre-commit."""
    actions = Actions(parser)
    blocking = actions.add("claude-code", handle_claude_code)
    blocking.error = _block  # type: ignore[method-assign]
    for action in (blocking, actions.add("pre-commit", handle_pre_commit)):
        action.add_argument(
            "targets",
            metavar="[REF=]FOLDER",
            nargs="*",
            default=[".claude/skills"],
            help="one skill, or without REF a folder of skills (default: .claude/skills)",
        )
        action.add_argument("--prefix", default="", help="their names are under PREFIX/")


def handle_claude_code(args: argparse.Namespace) -> int:
    """Read a hook event on standard input. Exit with 2 unless the skill is what is approved."""
    reasons = [f"The registry gave no answer within {DEADLINE_SECONDS:g} seconds."]

    def verify() -> None:
        try:
            event = parse_json(sys.stdin.read().encode(), "The hook's input")
            guarded = _read_targets(args, Path(os.environ.get("CLAUDE_PROJECT_DIR", "")))
            reasons[:] = _problem_lines(_find_problems(skills_named_by(event, guarded)))
        except Exception as error:
            reasons[:] = [f"The skill could not be verified: {error}"]

    worker = threading.Thread(target=verify, daemon=True)
    worker.start()
    worker.join(DEADLINE_SECONDS)
    if reasons:
        _block("\n".join(reasons))
    output.report(args, {}, [])
    return 0


def handle_pre_commit(args: argparse.Namespace) -> int:
    """Exit with 1 unless every skill is what is approved."""
    problems = _find_problems(_read_targets(args, Path()))
    output.report(
        args, {"problems": [each._asdict() for each in problems]}, _problem_lines(problems)
    )
    return int(bool(problems))


def _block(message: str) -> NoReturn:
    raise _BlockedError(message, hint="Do not use this skill or its files. Tell the user.")


def _read_targets(args: argparse.Namespace, base: Path) -> list[Guarded]:
    return guarded_by(args.targets, parse_prefix(args.prefix), base)


def _find_problems(guarded: list[Guarded]) -> list[SkillProblem]:
    with connect() as session:
        return list(problems_of(session, guarded))


def _problem_lines(problems: list[SkillProblem]) -> Iterator[str]:
    for folder, ref, reason, details in problems:
        yield f"{folder} is not {ref} ({reason})"
        yield from (f"  {detail}" for detail in details[:_MAX_DETAILS])
        if reason == "differs":
            command = shlex.join(["registry", "install", ref, "--to", folder, "--force"])
            yield f"  To discard the changes: {command}"
