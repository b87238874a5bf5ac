"""Finding the examples in the manual, and running them as a reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from registry.errors import InputError
from tests.support.programs import ROOT, require

PATTERNS = (
    "README.md",
    "CONTRIBUTING.md",
    "docs/**/*.md",
    "examples/*/README.md",
    "benchmarks/**/README.md",
    "tests/lab/**/README.md",
)
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]
# At the start of a line, a pipe or a substitution, after any variables, up to the next operator.
COMMAND = re.compile(
    r"""(?m)(?:^|[|;&(])[ ]*(?:\$[ ])?(?:\w+=\S*[ ]+)*registry[ ]+"""
    r"""((?:'[^']*'|"[^"]*"|[^|;&()<>#'"\n])*)"""
)


def page(name):
    """Return the text of a reference page."""
    return (ROOT / "docs/reference" / name).read_text()


def code_blocks(path):
    """Return the words after each opening fence of a page, with the block's text."""
    tokens = MarkdownIt().parse((ROOT / path).read_text())
    return [(token.info.split(), token.content) for token in tokens if token.type == "fence"]


def code_spans(path):
    """Return all that a page sets as code, in blocks and within lines."""
    blocks = MarkdownIt().parse((ROOT / path).read_text())
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    return [token.content for token in tokens if token.type in ("fence", "code_inline")]


def command_lines(path):
    """Yield the arguments of each `registry` command in a page's shell blocks."""
    for info, text in code_blocks(path):
        if info and info[0] in ("sh", "bash", "console"):
            yield from COMMAND.findall(text.replace("\\\n", " "))


def rejected(lines, parser):
    """Yield each of these command lines that the parser refuses, with the reason."""
    for line in lines:
        words = shlex.split(line)
        try:
            parser.parse_args(words[: words.index("--")] if "--" in words else words)
        except InputError as error:
            yield f"registry {line.strip()}: {error.message}"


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
    database_url = f"sqlite:///{tmp_path}/registry.db"
    with LocalRegistry(person=None, database_url=database_url) as registry:
        terminal.env |= registry.env | {"REGISTRY_DATABASE_URL": database_url}
        terminal.run("registry init --name Ada --ssh-key ~/.ssh/id_ecdsa_sk")
        yield terminal
