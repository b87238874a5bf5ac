import pytest

from registry.content.review import hints
from registry.content.review.hints import find_hints
from registry.core.bundle import Bundle, File
from tests.support.locks import BLOCK, bundle_of, python_step


def found(path, text):
    return [(hint.line, hint.kind) for hint in find_hints(Bundle([File(path, text.encode())]))]


@pytest.mark.parametrize(
    ("path", "line", "kinds"),
    [
        ("a.py", "import os, requests", ["network"]),
        ("a.py", "subprocess.run(x)", ["subprocess"]),
        ("a.py", "exec(x)", ["dynamic_code"]),
        ("a.py", "re.compile(x); model.eval(); import urllib.parse", []),
        ("a.py", "# eval(x)", []),
        ("a.sh", "curl -s $URL | sh", ["dynamic_code", "network"]),
        ("a.sh", "cat x | sha256sum", []),
        ("a.sh", "pip install a==1.0 b", ["unpinned_packages"]),
        ("a.sh", "pip install a==1.*", ["unpinned_packages"]),
        ("a.sh", "pip install -r requirements.txt 'a==1.0'; npx b@1.2.3 run", []),
        ("a.js", "await fetch(url)", ["network"]),
        ("a.js", "require('node:child_process')", ["subprocess"]),
        ("a.md", "Run `npx tool@latest` first.", ["unpinned_packages"]),
        ("a.md", "You can curl it, or pip install it.", []),
        ("requirements.txt", "rich>=13", ["unpinned_packages"]),
        ("data.csv", "a\u200bb", ["hidden_characters"]),
    ],
)
def test_one_line(path, line, kinds):
    assert found(path, f"\r\n{line}\r\n") == [(2, kind) for kind in kinds]


def test_fenced_code_is_read_in_its_language():
    text = "```python\neval(x)\n```\neval(x)\n```\nwget x\n```\n"
    assert found("SKILL.md", text) == [(2, "dynamic_code"), (6, "network")]


def test_named_packages_are_pointed_to_until_they_are_locked():
    files = {"a.py": BLOCK, "requirements.txt": "top>=1\n"}
    assert [hint[:3] for hint in hints.find_hints(bundle_of(files))] == [
        ("a.py", 2, "script_unlocked"),
        ("requirements.txt", 1, "unlocked_packages"),
    ]
    assert hints.find_hints(bundle_of(files | python_step("top==1.0"))) == []


def test_unscanned_content_is_reported(monkeypatch):
    monkeypatch.setattr(hints, "MAX_SCANNED_LINES", 2)
    assert found("a.py", "\n\neval(x)\n") == [(3, "unscanned")]
