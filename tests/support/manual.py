"""Reading the examples out of a page of the docs."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.programs import ROOT, require


def page(name):
    return (ROOT / "docs/reference" / name).read_text()


def examples(name, language):
    """Return the page's code blocks in one language, listed under their headings."""
    found, heading = {}, None
    tokens = MarkdownIt().parse(page(name))
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            heading = token.content
        elif token.type == "fence" and token.info == language:
            found.setdefault(heading, []).append(token.content)
    return found


def run_example(script, folder, env):
    """Run shell commands as CI does, stopping at the first that fails."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run(
        [require("bash"), "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path} | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
