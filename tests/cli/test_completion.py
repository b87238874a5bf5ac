"""Completion, by pressing Tab in a real bash on a terminal."""

import os
import pty
import subprocess
from contextlib import suppress

from registry.cli.parser import command_names
from tests.support.programs import require

#: What is typed before Tab, and the words that the command then gets.
COMPLETED = {
    "chec": "check",
    "token cre": "token create",
    "run x --ent": "run x --entry",
    "completion z": "completion zsh",
    "publish my-fi": "publish my-file.sh",
}


def test_bash_completes_commands_actions_options_and_paths(cli, tmp_path):
    (tmp_path / "my-file.sh").touch()
    stub = 'registry() { echo "$*" >>typed; }\nunset HISTFILE\n'
    (tmp_path / "rc").write_text(cli("completion", "bash").out + stub)
    keys = "".join(f"registry {typed}\t\n" for typed in COMPLETED) + "exit\n"
    keyboard, terminal = pty.openpty()
    command = [require("bash"), "--rcfile", "rc", "-i"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **streams):
        os.close(terminal)
        os.write(keyboard, keys.encode())
        with suppress(OSError):
            while os.read(keyboard, 4096):
                pass
    os.close(keyboard)
    assert (tmp_path / "typed").read_text().splitlines() == list(COMPLETED.values())


def test_the_zsh_script_knows_every_command(cli):
    script = cli("completion", "zsh").out
    assert script.startswith("#compdef registry")
    assert all(f" {name}:'" in script for name in command_names())
