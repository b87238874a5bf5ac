"""Text in a bundle that would be costly to parse."""

import pytest

from registry.content.bundles.warnings import bundle_warnings
from registry.core.bundle import Bundle, File
from registry.core.scripts import packages_of
from registry.server.catalogue import markdown
from registry.server.catalogue.markdown import render_docs
from tests.support.registries import http_client


def script(lines):
    keys = "".join(f"# k{n}{'.a' * 190}=1\n" for n in range(lines))
    return f"# /// script\n{keys}# ///\n"


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"a.py": script(15_000)}, "64 KiB"),
        ({f"{n}.py": script(150) for n in range(10)}, "512 KiB"),
    ],
)
def test_large_script_blocks_are_not_published_or_parsed(sqlite_registry, files, limit):
    listed = [{"path": path, "text": text} for path, text in files.items()]
    with http_client(sqlite_registry, sqlite_registry.token) as client:
        refused = client.post("/v1/versions", json={"name": "costly", "files": listed}).json()
        assert refused["code"] == "bad_step"
        assert limit in refused["detail"]
        assert client.get("/v1/check?ref=costly").status_code == 404
    stored = Bundle(File(path, text.encode()) for path, text in files.items())
    [warning] = bundle_warnings(stored)
    assert limit in warning.detail


def test_long_comments_after_a_block_are_not_part_of_it():
    file = File("a.py", b'# /// script\n# dependencies = ["a"]\n# ///\n' + b"# licence\n" * 10_000)
    assert packages_of(Bundle([file]), file).requirements == ("a",)


@pytest.mark.parametrize(
    "text",
    ["|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250, f"[a]: /{'a' * 9000}\n\n" + "[a] " * 900],
    ids=["missing cells", "references"],
)
def test_markdown_that_expands_is_not_rendered(text):
    file = File("README.md", text.encode())
    assert render_docs(Bundle([file]), file) is None


def test_markdown_that_is_slow_to_parse_is_not_rendered(monkeypatch):
    monkeypatch.setattr(markdown, "MAX_SECONDS", 0.05)
    assert markdown.parse_markdown("[" * 99_000) is None
    assert markdown.parse_markdown("[a](b)")
