"""Finding the examples in the manual, and running them as a reader would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.programs import ROOT, require


def page(name):
    """Return the text of a reference page."""
    return (ROOT / "docs/reference" / name).read_text()


def code_blocks(path):
    """Return the words after each opening fence of a page, with the block's text."""
    tokens = MarkdownIt().parse((ROOT / path).read_text())
    return [(token.info.split(), token.content) for token in tokens if token.type == "fence"]


def examples(path):
    """Return a page's labelled blocks by label. A fence such as ```sh test=NAME gives one."""
    labelled = [(info[1], text) for info, text in code_blocks(path) if len(info) > 1]
    found = {label.removeprefix("test="): text for label, text in labelled}
    assert len(found) == len(labelled), f"{path} uses a label twice"
    return found


def run_example(script, folder, env, answers=""):
    """Run shell commands with no terminal, stopping at the first that fails."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run(
        [require("bash"), "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path} | env,
        input=answers,
        capture_output=True,
        text=True,
        start_new_session=True,
    )


class Terminal:
    """A reader's shell, in a folder with a copy of `examples`, and with a security key to hand."""

    def __init__(self, root):
        self.folder, self.key = root / "checkout", root / "user/.ssh/id_ecdsa_sk"
        self.env = {"HOME": str(root / "user"), "SSH_SK_PROVIDER": require("sk-dummy.so")}
        self.key.parent.mkdir(parents=True)
        locks = [each.with_suffix(".lock").name for each in ROOT.glob("examples/*/*.toml")]
        leftovers = shutil.ignore_patterns(*locks, "registry.lock", "__pycache__")
        shutil.copytree(ROOT / "examples", self.folder / "examples", ignore=leftovers)

    def run(self, script, code=0, answers="y\n"):
        """Run the commands, require this exit code, and return all that they printed."""
        done = run_example(script, self.folder, self.env, answers)
        assert done.returncode == code, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout + done.stderr


@pytest.fixture
def approver_terminal(tmp_path, new_ssh_key):
    """A terminal on a new registry, whose only approver has the key `~/.ssh/id_ecdsa_sk`."""
    from registry.testing.registry import LocalRegistry

    terminal, key = Terminal(tmp_path), new_ssh_key()
    shutil.copytree(key.parent, terminal.key.parent, dirs_exist_ok=True)
    with LocalRegistry(person=None) as registry:
        terminal.env |= registry.env
        terminal.run("registry init --name Ada --ssh-key ~/.ssh/id_ecdsa_sk")
        yield terminal
