"""Runs the real coding agents against the stub provider, and keeps their output for the tests.

    python -m tests.lab.models.record_agents FOLDER [PROVIDER...]

The tools must be on PATH, and the network must have nothing but loopback.
"""

import json
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

from registry.lab.models.agents.agent_runs import ADAPTERS
from registry.lab.models.agents.gemini import CHATS
from registry.lab.models.config import parse_model_map
from registry.lab.models.reply import CallError
from registry.lab.models.role_call import call, snapshot
from tests.support.stub_provider import Fail, Say, StubProvider

KEY = "stand-in-key-for-recording"
PROMPT = "/help --version is text, not a command."
INSTRUCTIONS = "Always water the geraniums."
PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: notes.txt\n+hi\n*** End Patch\nEND"
# The model, the end of base_url, the home's instructions, and the shell tool with its argument.
TOOLS = {
    "claude-code": ("claude-sonnet-4-5", "", ".claude/CLAUDE.md", "Bash", "command"),
    "codex": ("gpt-5.5", "/v1", ".codex/AGENTS.md", "exec_command", "cmd"),
    "gemini": ("gemini-2.5-pro", "", ".gemini/GEMINI.md", "run_shell_command", "command"),
    "pi": ("small:7b", "/v1", ".pi/agent/AGENTS.md", "bash", "command"),
}
TAP = f"""#!/bin/bash
out=$(dirname "$0"); program=$1; shift
printf '%s\\n' "$@" > "$out/arguments"
"$program" "$@" 2> >(tee "$out/stderr" >&2) | tee "$out/stdout"
code=${{PIPESTATUS[0]}}; echo $code > "$out/exit_code"
cat ~/{CHATS} > "$out/chat" 2> /dev/null
exit $code
"""


def scenarios(provider, workspace):
    shell, argument = TOOLS[provider][3:]
    note = {"file_path": str(workspace / "notes.txt"), "content": "hi\n"}
    write = {
        "claude-code": ("Write", note),
        "codex": (shell, {argument: PATCH}),
        "gemini": ("write_file", note),
        "pi": ("write", {"path": "notes.txt", "content": "hi\n"}),
    }[provider]
    say = Say(model="served-1", cached_tokens=40)
    uses = [(shell, {argument: "echo made > made.txt"}), (shell, {argument: "exit 3"}), write]
    own = {"refused": [say._replace(stop="refusal")]} if provider == "gemini" else {}
    return own | {
        "success": [*(say._replace(tool=use) for use in uses), say._replace(text="Done.")],
        "rejected": [Fail(400, f"The stand-in does not like {KEY}.")],
        "unauthorized": [Fail(401)],
        "rate_limited": [Fail(429)],
        "truncated": [say._replace(text="Half a", stop="length")],
    }


def record(provider, scenario, folder):
    model, suffix, instructions = TOOLS[provider][:3]
    workspace, tap = folder / "workspace", folder / "tap"
    workspace.mkdir()
    tap.write_text(TAP)
    tap.chmod(0o755)
    (folder / "home" / instructions).parent.mkdir(parents=True)
    (folder / "home" / instructions).write_text(INSTRUCTIONS)
    env = {"PATH": os.environ["PATH"], "STAND_IN_KEY": KEY}
    with StubProvider() as server:
        server.script(*scenarios(provider, workspace)[scenario])
        table = {"provider": provider, "model": model, "base_url": server.url + suffix}
        table |= {"key_variable": "STAND_IN_KEY", "home": "home"}
        table["command"] = ["./tap", ADAPTERS[provider].program]
        role = parse_model_map({"roles": {"coder": table}}, "the recorder", folder).role("coder")
        version = snapshot(role, env)["tool_version"]
        (folder / "exit_code").unlink()
        try:
            print(provider, scenario, call(role, PROMPT, env=env, timeout=25, workspace=workspace))
        except CallError as error:
            print(provider, scenario, error.code, error.message, error.reply)
    first = server.requests[0]
    assert PROMPT in json.dumps(first.body), "The prompt did not reach the provider."
    assert INSTRUCTIONS in json.dumps(first.body), "The tool did not read its home."
    assert KEY in json.dumps(first.headers), "The key did not reach the provider."
    return {"version": version} | tapped(folder, server.url)


def tapped(folder, url):
    def lines(name):
        text = (folder / name).read_text() if (folder / name).exists() else ""
        text = text.replace(str(folder / "workspace"), "/workspace").replace(url, "http://provider")
        text = re.sub(r"/[\w/.-]*/registry-agent-\w+", "/private", text)
        text = re.sub(r"/[\w/.-]*/node_modules/", "/node_modules/", text)
        text = re.sub(r"-tmp-[\w-]+-workspace", "-workspace", text)
        return text.replace('"/tmp/', '"/private/tmp/').splitlines()

    # Without an exit code, the tool was still running at the time limit.
    return {
        "arguments": lines("arguments"),
        "exit_code": next(map(int, lines("exit_code")), None),
        # Pi repeats its own system prompt in its events, and that text is not ours to keep.
        "stdout": [line for line in lines("stdout") if '"role":"system"' not in line],
        "stderr": [line for line in lines("stderr") if not line.startswith("    at ")],
        "chat": [line for line in lines("chat") if '"content":[{"functionResponse"' in line],
    }


def main(target, *providers):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this in a network namespace that has only loopback.")
    for provider in providers or TOOLS:
        recordings = {}
        for scenario in scenarios(provider, Path()):
            with tempfile.TemporaryDirectory() as folder:
                recordings[scenario] = record(provider, scenario, Path(folder))
        Path(target, f"{provider}.json").write_text(json.dumps(recordings, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
