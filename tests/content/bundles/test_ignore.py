import pytest

from registry.content.bundles.ignore import IgnoreRules


@pytest.mark.parametrize(
    ("glob", "matches", "does_not"),
    [
        ("docs", "a/docs", "docs/a.md"),
        ("docs/**", "docs/a/b", "docs"),
        ("*a*b*.md", "x/bab.md", "a/b.md"),
        (r"a\*b*c*", "a*bc", "axbc"),
        ("*[*]*", "a*b", "ab"),
        (r"\!a", "!a", "a"),
        (r"a\ ", "a ", "a"),
        ("*a" * 30 + "*b", "a" * 200 + "b", "a" * 200),
    ],
    ids=range(8),
)
def test_a_pattern_matches_a_path_itself(glob, matches, does_not):
    rules = IgnoreRules(glob.encode())
    assert rules.reason(matches, is_folder=False) == ".registryignore line 1"
    assert rules.reason(does_not, is_folder=True) is None
