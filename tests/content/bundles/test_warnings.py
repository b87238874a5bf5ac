import json

import pytest

from registry.content.bundles.warnings import Topic, bundle_warnings
from registry.core.bundle import Bundle, File
from tests.support.package_index import npm_lock

PINNED = '# /// script\n# dependencies = ["top==1.0"]\n# ///\nimport top\n'
LOCKED = {
    "step.toml": '[packages]\npython = "requirements.lock"\n',
    "requirements.lock": f"top==1.0 --hash=sha256:{'a' * 64}\n",
}
NODE = npm_lock(ws={"version": "1.0.0", "integrity": "sha512-" + "a" * 88}) | {
    "step.toml": '[packages]\nnode = "package-lock.json"\n',
    "a.js": "require('ws')",
}
GROWN = json.dumps({"dependencies": {"ws": "*", "more": "*"}})


def warnings_of(files):
    return bundle_warnings(Bundle(File(path, text.encode()) for path, text in files.items()))


@pytest.mark.parametrize(
    ("files", "topic", "words"),
    [
        ({"a.py": PINNED}, Topic.UNLOCKED, "a.py"),
        ({"a.py": "import top", "requirements.txt": "top"}, Topic.UNLOCKED, "requirements.txt"),
        ({"a.js": "", "package.json": GROWN}, Topic.UNLOCKED, "package.json"),
        ({"a.py": "import os, b\nfrom pypdf import X", "b.py": ""}, Topic.IMPORTS, "des pypdf."),
        (LOCKED | {"a.mjs": "import x from 'ws'"}, Topic.IMPORTS, "--add npm:PACKAGE"),
    ],
)
def test_packages_outside_the_digest_are_warned_of_with_the_command(files, topic, words):
    [warning] = warnings_of(files)
    assert warning.topic == topic
    assert words in str(warning)
    assert "registry packages lock FOLDER" in str(warning)


@pytest.mark.parametrize(
    "files",
    [
        LOCKED | {"a.py": PINNED + "import PIL\n"},
        LOCKED | {"a.py": "", "requirements.txt": "top\nold; python_version < '3'"},
        NODE,
        {"a.py": "# /// script\n# dependencies = []\n# ///\nimport json\n"},
        {"a.py": "", "bin/test_a.py": "import pytest", "README.md": "# /// script"},
    ],
)
def test_what_is_locked_or_needs_nothing_gets_no_warning(files):
    assert warnings_of(files) == []


@pytest.mark.parametrize(
    "block",
    ["# /// script\n# ///  \n", "# /// script \r\n# ///\r\n", "# /// script\n# a = 1\n\n# ///\n"],
)
def test_a_block_that_uv_would_drop_is_warned_of(block):
    [warning] = warnings_of({"a.py": block})
    assert "uv does not see" in warning.detail


def test_the_important_warnings_come_first():
    files = {"SKILL.md": "---\nname: A\ndescription: b\n---\n", "a.sh": "#!/bin/sh\r\n"}
    files |= {"b.py": PINNED, "c.js": "require('ws')", "pyproject.toml": "["}
    of_one_bundle = [each for each in Topic if each not in (Topic.PATHS, Topic.PINS)]
    assert [each.topic for each in warnings_of(files)] == of_one_bundle
