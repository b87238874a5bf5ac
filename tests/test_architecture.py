"""What docs/architecture.md and docs/threat-model.md say of the tree is true."""

import re
import runpy
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
STALE = "The threat model's table is out of date. Run: scripts/trusted-files"


def test_the_threat_model_lists_the_files_behind_each_promise_with_about_their_lines():
    script = runpy.run_path(str(ROOT / "scripts/trusted-files"))
    listed = {}
    for row in script["TABLE"].search(script["PAGE"].read_text())[0].splitlines()[2:]:
        promise, _, folders = row.strip("| ").split(" | ")
        for folder, files in re.findall(r"\*\*(\S+)\*\* ([^;]+)", folders):
            top = ROOT if folder.startswith(("migrations/", "registry/")) else ROOT / "registry"
            for name, lines in re.findall(r"`(\S+)` (\d+)", files):
                listed[promise, top.resolve() / folder / name] = int(lines)
    actual = {
        (promise, path): lines
        for promise, files in script["trusted_files"]().items()
        for path, lines in files.items()
    }
    assert listed == pytest.approx(actual, rel=0.25, abs=50), STALE


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [n for n in named if not ((ROOT / "registry" / n).exists() or (ROOT / n).exists())] == []


def test_no_modules_of_the_server_import_each_other_in_a_circle():
    """Import-linter holds this elsewhere. It sees folders, and the features use each other."""
    graph = grimp.build_graph("registry", cache_dir=None)
    modules = graph.find_descendants("registry.server")
    imports = {each: graph.find_modules_directly_imported_by(each) for each in modules}
    TopologicalSorter(imports).prepare()
