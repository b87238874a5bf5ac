"""The `hook` command."""

import argparse
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from registry.cli import output
from registry.cli.commands.pre_commit import add_pre_commit
from registry.cli.context import connect
from registry.cli.parser import Actions
from registry.errors import RegistryError
from registry.operations.installed_skills import (
    Guarded,
    SkillState,
    guarded_by,
    skills_named_by,
    verify_skill,
)
from registry.text.config import parse_json
from registry.trust.names import parse_prefix

#: Claude Code cancels a hook after 30 seconds or more, and then carries on, so answer before that.
DEADLINE_SECONDS = 25.0


class _BlockedError(RegistryError):
    """Claude Code blocks on exit code 2, and carries on after any other."""

    code = "blocked"
    exit_code = 2


def configure_hook(parser: argparse.ArgumentParser) -> None:
    """Detect an edited or revoked installed skill, from Claude Code or pre-commit."""
    actions = Actions(parser)
    blocking = actions.add("claude-code", handle_claude_code)
    blocking.error = _block  # type: ignore[method-assign]
    blocking.add_argument(
        "targets",
        metavar="[REF=]FOLDER",
        nargs="*",
        default=[".claude/skills"],
        help="one skill, or without REF a folder of skills (default: .claude/skills)",
    )
    blocking.add_argument("--prefix", default="", help="their names are under PREFIX/")
    add_pre_commit(actions)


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


def _block(message: str) -> NoReturn:
    raise _BlockedError(message, hint="Do not use this skill or its files. Tell the user.")


def _read_targets(args: argparse.Namespace, base: Path) -> list[Guarded]:
    return guarded_by(args.targets, parse_prefix(args.prefix), base)


def _find_problems(guarded: list[Guarded]) -> list[SkillState]:
    with connect() as session:
        return [state for each in guarded if not (state := verify_skill(session, *each)).ok]


def _problem_lines(problems: list[SkillState]) -> Iterator[str]:
    return (line for each in problems for line in each.lines())
