"""Reading an agent's hook event, and letting it pass at once if it involves no guarded skill.

This runs before every shell command. It and its imports use little but `os`: `json`, `re`, `typing`
or `pathlib` would each take longer to import than all of it takes to run.
"""

import os

from registry.agents.hooks import folders
from registry.agents.hooks.shell import skills_involved
from registry.client import skill_index
from registry.content.text.lean_json import load_object

#: A command that the hook always blocks, which shows that it fires.
PROBE = "registry-hook-probe"
#: An agent carries on when it cancels a hook, unless told otherwise. So answer before it does.
DEADLINE_SECONDS = 25.0
AGENT_TIMEOUT_SECONDS = 30

_SHELL_TOOLS = ("Bash", "Monitor", "run_shell_command")
_PROJECT_VARIABLES = {"claude-code": "CLAUDE_PROJECT_DIR", "gemini": "GEMINI_PROJECT_DIR"}
_VALUE_OPTIONS, _SWITCHES = ("--prefix", "--max-age"), ("--allow-unknown", "--locked", "--offline")
_NOT_IN_NAMES = str.maketrans(dict.fromkeys("()[]{},;!?\"'`*", " "))
_TO_SLASHES = str.maketrans(dict.fromkeys("\n\t\"'@= ", "/"))
_PLAIN_NAME = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-")


class Event:
    """`kind` is `start`, `shell`, `skill`, `subagent`, `prompt`, or `any` if it may load any skill.

    `command` is a shell command, and `names` are those of skills or of a subagent, in lower case.
    """

    def __init__(self, agent: str, fields: dict[str, object]) -> None:
        given = fields.get("tool_input")
        self.agent, self._fields = agent, fields
        self._input = given if isinstance(given, dict) else {}
        self.session, self.source = self._text("session_id"), self._text("source")
        project = os.environ.get(_PROJECT_VARIABLES.get(agent, ""))
        self.project = os.path.abspath(project or self._text("cwd"))
        inner = self._argument("dir_path") or self._argument("workdir")
        self.cwd = os.path.abspath(os.path.join(self._text("cwd") or self.project, inner))
        self.starts = list(dict.fromkeys([self.project, self.cwd]))
        self.command = self._argument("command")
        self.kind, self.names = self._classify()

    @property
    def is_probe(self) -> bool:
        return self.kind == "shell" and self.command.strip() == PROBE

    def target_folders(self, targets: list[str]) -> list[str]:
        """Return the skills that `[REF=]FOLDER` arguments name."""
        found = []
        for target in targets:
            path = os.path.expanduser(target.partition("=")[2] or target)
            path = os.path.normpath(os.path.join(self.project, path))
            found += [path] if "=" in target else folders.skills_below(path)
        return found

    def _classify(self) -> tuple[str, list[str]]:
        name, tool = self._text("hook_event_name"), self._text("tool_name")
        if name == "SessionStart":
            return "start", []
        if tool in _SHELL_TOOLS and self.command:
            return "shell", []
        if tool in ("Agent", "Task"):
            return "subagent", [self._argument("subagent_type").lower()]
        if name == "UserPromptSubmit" and self.agent == "codex":
            words = self._text("prompt").lower().translate(_NOT_IN_NAMES).split("$")[1:]
            return "prompt", [word.split()[0].rstrip(".:") for word in words if word[:1].isalnum()]
        named = {"Skill": self._argument("skill"), "activate_skill": self._argument("name")}
        if skill := (named.get(tool) or self._text("command_name")).strip("/ \t\n").lower():
            return "skill", [skill]
        return "any", []

    def _text(self, key: str) -> str:
        value = self._fields.get(key)
        return value if isinstance(value, str) else ""

    def _argument(self, key: str) -> str:
        value = self._input.get(key)
        value = " ".join(map(str, value)) if isinstance(value, list) else value
        return value if isinstance(value, str) else ""


def strict_targets(agent: str, targets: list[str], *, allow_unknown: bool) -> list[str]:
    """Return the `[REF=]FOLDER` arguments, whose skills fail if the registry does not know them."""
    return targets or ([".claude/skills"] if agent == "claude-code" and not allow_unknown else [])


def is_unconcerned(words: list[str], data: bytes) -> bool:
    """Say whether `registry hook WORDS` may allow this event without a look at the registry.

    In any doubt the answer is no, and the whole command then decides, or explains what is wrong.
    """
    try:
        options, targets = _read_options(words[1:])
        event = Event(words[0], load_object(data))
        if event.kind != "shell" or event.is_probe:
            return event.kind == "prompt" and not event.names
        targets = strict_targets(event.agent, targets, allow_unknown="--allow-unknown" in options)
        strict = event.target_folders(targets)
        known = [*folders.skill_folders(event.agent, event.starts), *strict]
        involved = skills_involved(event.command, event.cwd, list(dict.fromkeys(known)))
        if not involved or any(each in strict for each in involved):
            return not involved
        return not _may_be_guarded(event, involved, options.get("--prefix", ""), strict + targets)
    except Exception:
        return False


def _read_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options, targets, remaining = {}, [], iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if option in _VALUE_OPTIONS:
            options[option] = value if equals else next(remaining)
        elif word in _SWITCHES:
            options[word] = ""
        elif word.startswith("-"):
            raise ValueError(word)
        else:
            targets.append(word)
    return options, targets


def _may_be_guarded(event: Event, skills: list[str], prefix: str, targets: list[str]) -> bool:
    """Be generous: `Guards` in `guards.py` has the rule, and this only rules skills out."""
    data = skill_index.data_folder()
    listed, installs = skill_index.read_names(data, prefix), skill_index.read_installs(data)
    if not listed or not installs.keys().isdisjoint(map(os.path.realpath, skills)):
        return True
    texts = ["", listed, *targets, *(f"{path} {each[1]}" for path, each in installs.items())]
    for folder in folders.lineage(event.project):
        if os.path.isfile(f"{folder}/registry.lock"):
            with open(f"{folder}/registry.lock", "rb") as file:
                texts.append(file.read().decode())
    known = "/".join([*texts, ""]).lower().translate(_TO_SLASHES)
    # `sync` adds `--HASH` to a folder's name that it has to respell.
    return any(
        not _PLAIN_NAME.issuperset(name) or "--" in name or f"/{name}{end}" in known
        for skill in skills
        for name in folders.names_of(skill)
        for end in ("/", "--")
    )
