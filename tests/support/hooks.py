"""A project with an approved, installed skill, and the events that agents send to their hooks."""

import json

from tests.support.skill_trees import skill_doc

SKILL = {
    "SKILL.md": skill_doc("pdf") + "Approved text.\n",
    "scripts/go.py": "import words\nprint(words.TEXT)\n",
    "scripts/words.py": "TEXT = 'approved' + ' ran'\n",
}
EDIT = {"scripts/words.py": "TEXT = 'edited' + ' ran'\n"}
FOLDERS = {"claude-code": ".claude/skills", "codex": ".agents/skills", "gemini": ".gemini/skills"}


def shell_event(agent, command):
    tool = "run_shell_command" if agent == "gemini" else "Bash"
    return {"tool_name": tool, "tool_input": {"command": command}}


def activation(agent, name):
    return {
        "claude-code": {"tool_name": "Skill", "tool_input": {"skill": name}},
        "codex": {"hook_event_name": "UserPromptSubmit", "prompt": f"Use ${name}, in $HOME."},
        "gemini": {"tool_name": "activate_skill", "tool_input": {"name": name}},
    }[agent]


def event_text(event, cwd):
    return json.dumps({"cwd": str(cwd), "session_id": "one"} | event)
