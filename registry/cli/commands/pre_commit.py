"""The `hook pre-commit` command, which keeps edited and revoked skills out of a commit."""

import argparse
from pathlib import Path

from registry.cli import output
from registry.cli.options import add_locked, add_offline, lock_and_offline_options
from registry.cli.parser import Actions

_OTHER_FOLDERS = (".agents/skills", ".codex/skills", ".gemini/skills")


def add_pre_commit(actions: Actions) -> None:
    parser = actions.add("pre-commit", handle_pre_commit)
    parser.add_argument(
        "targets",
        metavar="[REF=]FOLDER",
        nargs="*",
        default=[],
        help="one skill, or without REF a folder of skills (default: each agent's)",
    )
    parser.add_argument("--prefix", default="", help="their names are under PREFIX/")
    add_locked(parser)
    add_offline(parser)


def handle_pre_commit(args: argparse.Namespace) -> int:
    """Exit with 1 unless every skill is what is approved."""
    from registry.cli.connecting import connect
    from registry.core.names import parse_prefix
    from registry.sdk.skills.installed_skills import guarded_by, report_decision, verify_for_commit

    options = lock_and_offline_options(args)
    prefix = parse_prefix(args.prefix)
    guarded = guarded_by(args.targets or [".claude/skills"], prefix, Path(), options.lock)
    folders = [each for each in _OTHER_FOLDERS if not args.targets and Path(each).is_dir()]
    others = guarded_by(folders, prefix, Path(), options.lock)
    with connect() as session:
        view = options.applied_to(session)
        states = [verify_for_commit(view, *each) for each in guarded]
        # In a folder that nobody named, a skill that the registry does not know is the user's own.
        found = (verify_for_commit(view, *each) for each in others)
        states += [state for state in found if state.reason != "unknown"]
        for state in states:
            report_decision(view, state, "pre-commit")
    problems = [state for state in states if not state.ok]
    listed = [
        {"folder": str(p.folder), "ref": str(p.reference), "reason": p.reason, "details": p.details}
        for p in problems
    ]
    output.report(args, {"problems": listed}, (line for each in problems for line in each.lines()))
    return int(bool(problems))
