"""The review's table of packages, as data and in the terminal."""

import io

import pytest

from registry.cli.diff_view import print_comparison
from registry.content.review.diff import compare
from tests.support.locks import A, B, bundle_of, python_step

URL = "https://files.example/far-1-py3-none-any.whl"
OLD = bundle_of(python_step("gone==1", "moved==1", "same==1", "swapped==1"))
NEW = bundle_of(python_step(f"far @ {URL}", "moved==2", "same==1", f"swapped==1 --hash={B}"))


def printed(old, new, **options):
    stream = io.StringIO()
    print_comparison(compare(old, new), new, stream, **options)
    return " ".join(stream.getvalue().split())


def test_rows_say_from_and_to_and_the_alarming_come_first():
    (table,) = compare(OLD, NEW).packages
    assert [(row.status, *row[:5]) for row in table.changes] == [
        ("changed", "swapped", ("1",), ("1",), ("1",), ()),
        ("added", "far", (), ("1",), (), (URL,)),
        ("removed", "gone", ("1",), (), (), ()),
        ("changed", "moved", ("1",), ("2",), (), ()),
    ]
    assert (table.unchanged, len(table.alerts)) == (1, 2)


def test_one_more_hash_stands_out_and_one_fewer_does_not():
    one, two = (bundle_of(python_step(r)) for r in ("a==1", f"a==1 --hash={A} --hash={B}"))
    assert compare(one, two).packages[0].alerts
    assert not compare(two, one).packages[0].alerts


def test_the_terminal_shows_the_table_and_the_lines_on_request():
    text = printed(OLD, NEW)
    assert all(words in text for words in ("changed moved 1 2", "removed gone 1 -", f"from {URL}"))
    assert B not in text
    assert B in printed(OLD, NEW, raw=True)


def test_pointing_at_a_file_that_did_not_change_shows_its_packages():
    idle = {"notes.txt": f"evil==1 --hash={A}\n"}
    files = python_step("a==1") | idle
    new = bundle_of(files | {"step.toml": '[packages]\npython = "notes.txt"\n'})
    text = printed(bundle_of(files), new)
    assert "added evil - 1" in text
    assert 'python = "notes.txt"' in text


def test_a_lock_that_is_also_a_script_or_is_unusable_is_never_folded():
    assert A in printed(None, bundle_of(python_step("a==1", lock="run.sh")))
    text = printed(None, bundle_of(python_step("a>=1")))
    assert "cannot be used as a lock" in text
    assert "+│a>=1" in text


UV_LOCK = f"""version = 1
[manifest]
requirements = [{{ name = "far"MARKER }}]
[[package]]
name = "far"
version = "1"
source = {{ registry = "https://files.example" }}
wheels = [{{ url = "{URL}", hash = "{A}" }}]
"""


@pytest.mark.parametrize(
    ("path", "text", "marker"),
    [
        ("r.lock", f"far==1 MARKER --hash={A}", "; sys_platform == 'win32'"),
        ("uv.lock", UV_LOCK, ", marker = \"sys_platform == 'win32'\""),
    ],
    ids=["requirements", "uv"],
)
def test_a_change_of_marker_shows(path, text, marker):
    old, new = (
        bundle_of(python_step(lock=path) | {path: text.replace("MARKER", m)}) for m in ("", marker)
    )
    ((row,),) = (table.changes for table in compare(old, new).packages)
    assert (row.status, row.markers[0]) == ("changed", "everywhere")
    assert "win32" in printed(old, new)


def test_a_lock_that_did_not_follow_its_requirements_stands_out():
    old, new = (
        bundle_of(python_step("six==1.16.0") | {"requirements.txt": f"six=={version}"})
        for version in ("1.16.0", "1.17.0")
    )
    assert compare(old, old).packages == []
    (alert,) = compare(old, new).packages[0].alerts
    assert "six 1.16.0" in alert
    assert f"!! {alert}" in printed(old, new)


def test_dropping_the_lock_stands_out():
    new = bundle_of({file.path: file.data for file in OLD} | {"step.toml": ""})
    assert "!! Python packages are no longer locked." in printed(OLD, new)
