import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.content.bundles.metadata import MAX_DOCS_CHARACTERS, read_metadata
from registry.content.bundles.warnings import bundle_warnings
from registry.core.bundle import Bundle, File


def bundle_of(files):
    return Bundle(File(path, text.encode()) for path, text in files.items())


def metadata_of(files):
    return read_metadata(bundle_of(files))


def skill(matter):
    return bundle_of({"SKILL.md": f"---\n{matter}\n---\nBody.\n"})


def test_the_description_comes_from_the_first_source_that_has_one():
    sources = {
        "step.toml": 'description = "Step"',
        "Skill.MD": "\ufeff---\r\nname: a\r\ndescription: >\r\n  Two\r\n  lines\r\n---\r\n",
        "README.md": "Title\n=====\n\n[![badge](x)](y)\n\nSee [this](z)\nnow.\n\nMore.",
        "a.py": '#!/usr/bin/env python3\n# /// script\n# ///\n"""Doc.\n\nMore."""',
    }
    for path, expected in zip(
        [*sources], ["Step", "Two lines", "See this now.", "Doc."], strict=True
    ):
        bundle = bundle_of(sources)
        assert (read_metadata(bundle).description, bundle_warnings(bundle)) == (expected, [])
        del sources[path]
    assert (
        metadata_of({"a.sh": "#!/bin/sh\n\n# Tidy up.\n#\n# More.\nls"}).description == "Tidy up."
    )
    assert metadata_of({"a.csv": "x"}) == ("", None, "")


def test_a_doc_beside_other_code_at_the_top_does_not_describe_a_script():
    files = {
        "step.toml": 'entry.default.script = "bin/a.sh"',
        "bin/a.sh": "#!/bin/sh\n# Tidy up.\nls",
        "setup.sh": "#!/bin/sh",
        "STATUS.md": "All builds pass.",
    }
    assert metadata_of(files) == ("Tidy up.", None, "")
    assert metadata_of(files | {"README.md": "Tidies."}).description == "Tidies."


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("matter", "words"),
    [
        ("name: a\nlicense: Use when: always", "not valid YAML at line 4"),
        ("name: My Skill", "'name' should be"),
        ("name: a\nupdated: 2026-13-45", "updated"),
        ("name: a\nx: " + "[" * 5000, "nested"),
        ("name: a\n" + BOMB, "refuse the keys"),
        ("name: a\nx: " + "y" * 20_000, "over 16,384"),
        ("name: a\nx: \x1b", "not valid YAML"),
    ],
    ids=range(7),
)
def test_odd_front_matter_warns_and_keeps_the_description(matter, words):
    bundle = skill(f"description: Kept\n{matter}")
    assert read_metadata(bundle).description == "Kept"
    assert [words in warning.detail for warning in bundle_warnings(bundle)] == [True]


@given(st.text(st.sampled_from(list("a: \n-[]{}&*!|>'\"\\?#%\0\ufeff")), max_size=30))
def test_no_front_matter_blocks(matter):
    assert read_metadata(skill(matter)).docs_path == "SKILL.md"
    assert all(each.detail.startswith("SKILL.md") for each in bundle_warnings(skill(matter)))


def test_docs_are_capped_with_the_main_one_first_and_no_nul():
    result = metadata_of({"a/b.md": "x" * 200_000, "README.md": "Main\0doc", "LICENSE": "Terms"})
    assert result.docs.startswith("Main doc")
    assert (result.docs_path, len(result.docs)) == ("README.md", MAX_DOCS_CHARACTERS)


@pytest.mark.parametrize(
    ("encoding", "warnings"), [("utf-8-sig", 0), ("cp1252", 1), ("utf-16", 1), ("utf-16-le", 1)]
)
def test_a_doc_that_is_not_utf8_is_read_with_a_warning(encoding, warnings):
    bundle = Bundle([File("README.md", "Un café, 5 €.\r\n".encode(encoding))])
    result = read_metadata(bundle)
    assert result.description == result.docs == "Un café, 5 €."
    assert [each.detail.partition(":")[0] for each in bundle_warnings(bundle)] == [
        "README.md"
    ] * warnings
