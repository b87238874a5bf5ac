"""Routes, commands and Python names change only on purpose."""

import pytest

from tests.release.snapshots import FOLDER, SNAPSHOTS


@pytest.mark.parametrize("file", SNAPSHOTS)
def test_the_surface_is_the_committed_one(file):
    advice = "If the change is meant, run: python -m tests.release.snapshots"
    assert SNAPSHOTS[file]() == (FOLDER / file).read_text(), advice
