"""What the hook decides about an event, and what it does when a session starts."""

import os
from collections.abc import Iterator
from pathlib import Path

from registry.agents.hooks import folders, session_memory
from registry.agents.hooks.events import Event
from registry.agents.hooks.guards import Guards
from registry.agents.hooks.shell import skills_involved
from registry.client.session import Session
from registry.core.names import Reference
from registry.sdk.skills.installed_skills import (
    Guarded,
    SkillState,
    locked_in,
    report_decision,
    update_skills,
    verify_skill,
)

#: Claude Code's own subagents, which have no file and load no skill by themselves.
_BUILT_IN_SUBAGENTS = {
    *("", "claude", "claude-code-guide", "explore", "fork", "general-purpose", "plan"),
    "statusline-setup",
}
_RESTART = "This session has the text from before it changed. Start a new session."
_NOWHERE = "/nonexistent"


def objections(session: Session, guards: Guards, event: Event) -> list[str]:
    """Return why the event must be blocked, as lines for the agent. With none it may go on."""
    names = _subagent_skills(event) if event.kind == "subagent" else event.names
    unfound: list[str] = []
    if event.kind == "shell":
        if skills := skills_involved(event.command, event.cwd, guards.skills):
            guards.refresh(only_if_missing=True)
    elif event.kind == "any" or names is None:
        skills = guards.skills
        guards.refresh(only_if_missing=True)
    else:
        skills, unfound = _locate(guards, event, names)
    lines = [line for name in unfound for line in _unfound(session, guards, name, event.agent)]
    for folder in skills:
        if not (references := guards.references(folder)):
            continue
        state = _closest_state(session, references, folder)
        if (
            state.ok
            and event.kind != "shell"
            and session_memory.is_stale(session.settings.home, event, folder)
        ):
            state = state._replace(reason="stale_session")
            lines += [f"{folder} is {state.reference} now (stale_session)", f"  {_RESTART}"]
        elif not state.ok:
            lines += state.lines()
        report_decision(session, state, event.agent)
        if state.reason == "unreachable":
            break
    return lines


def start_session(session: Session, guards: Guards, event: Event) -> list[str]:
    """Update outdated skills, and return lines on those and on each that will be blocked."""
    home = session.settings.home
    # Codex reads a skill when it is used. Gemini CLI has read them all, and cannot be told again.
    if event.agent != "codex":
        session_memory.note_loaded(home, event, guards.skills)
    guards.refresh()
    lines: list[str] = []
    skills = []
    for folder in guards.skills:
        if not (references := guards.references(folder)):
            continue
        reference = references[0]
        if references[1:] or _is_outside_lock(session, reference, folder):
            state = _closest_state(session, references, folder)
            reference = state.reference
            if _is_outside_lock(session, reference, folder):
                lines += [] if state.ok else state.lines()
                continue
        skills.append(Guarded(reference, Path(folder)))
    for state, changed in update_skills(session, [*skills, *_missing(session, event)]):
        if changed and state.ok:
            later = " Use it in a new session." if event.agent == "gemini" else ""
            lines.append(
                f"{state.folder} was updated to the approved {state.reference.name}.{later}"
            )
        lines += [] if state.ok else state.lines()
    if event.agent == "claude-code":
        session_memory.note_loaded(home, event, folders.skill_folders(event.agent, event.starts))
    return lines


def _closest_state(session: Session, references: list[Reference], folder: str) -> SkillState:
    """Verify a folder against each name that fits it, and return the best result."""
    states = []
    for reference in references:
        states.append(state := verify_skill(session, reference, Path(folder)))
        if state.installed or state.reason == "unreachable":
            return state
    return min(states, key=lambda each: (each.is_refused, len(each.differences)))


def _locate(guards: Guards, event: Event, names: list[str]) -> tuple[list[str], list[str]]:
    """Return every folder that the names may load, and the guarded names that have none."""
    skills, unfound = [], []
    for name in names:
        package, _, bare = name.rpartition(":")
        found = [each for each in guards.skills if bare in folders.names_of(each)]
        if event.kind == "prompt" and not (found or package):
            continue  # Most words after a `$` in a prompt are not skills.
        if not guards.named([bare]):
            guards.refresh()
        guards.refresh(only_if_missing=True)
        if (package or not found) and guards.named([bare]):
            distant = folders.distant_skills(event.agent, event.project)
            distant = [each for each in distant if bare in folders.names_of(each)]
            found = [each for each in distant if f"/{package}/" in each.lower() or not package]
            unfound += [] if found else [name]
        skills += found
    return list(dict.fromkeys(skills)), unfound


def _unfound(session: Session, guards: Guards, name: str, agent: str) -> Iterator[str]:
    """Yield objections to a guarded name that has no folder.

    An approved step that is not a skill raises none, since an agent's command may share its name.
    """
    for reference in guards.named([name.rpartition(":")[2]]):
        state = verify_skill(session, reference, Path(_NOWHERE))
        if state.lacks_doc or state.reason not in ("differs", "unknown"):
            report_decision(session, state._replace(reason="not_found"), agent)
            yield f"{name} has the name of {reference}, and is in no folder that can be verified."
            yield from (f"  {each}" for each in state.details if state.is_refused)
            return


def _subagent_skills(event: Event) -> list[str] | None:
    """Return the skills that a subagent starts with, or None if its file cannot be found."""
    name = event.names[0]
    bare = name.rpartition(":")[2]
    tops = [Path(each, "agents") for each in folders.source_folders(event.agent, event.starts)]
    files = [each for top in tops for each in top.glob("**/*.md")]
    if bare != name:
        files += Path(folders.user_folder(event.agent), "plugins").glob("**/agents/**/*.md")
    own = [
        str(each)
        for each in files
        if bare in (each.stem.lower(), " ".join(folders.field_words(str(each), "name")))
    ]
    if not own and name not in _BUILT_IN_SUBAGENTS:
        return None
    return [skill for each in own for skill in folders.field_words(each, "skills")]


def _is_outside_lock(session: Session, reference: Reference, folder: str) -> bool:
    """One project's lock file must not rewrite a skill that other projects use too."""
    lock = session.lock
    if lock is None or reference.name not in lock.digests:
        return False
    return not Path(os.path.realpath(folder)).is_relative_to(lock.path.parent.resolve())


def _missing(session: Session, event: Event) -> list[Guarded]:
    """Return what the lock file lists and its project lacks, if that has a folder of skills."""
    if session.lock is None:
        return []
    own = [session.lock.path.parent / each / "skills" for each in folders.OWN_FOLDERS[event.agent]]
    present = [folder for folder in own if folder.is_dir()]
    return [
        each
        for each in (locked_in(present[0], session.lock) if present else [])
        if not any(os.path.lexists(folder / each.folder.name) for folder in present)
    ]
