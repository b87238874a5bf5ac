from hypothesis import given, settings
from hypothesis import strategies as st

from registry.content.review.diff import compare_file
from registry.content.review.parts import PART_LINES, height_of, split_hunks
from registry.core.bundle import File

RUNS = st.lists(st.tuples(st.sampled_from("=-+"), st.integers(1, 700)), min_size=1, max_size=5)


def lines_of(hunks):
    return [line for hunk in hunks for line in hunk.lines]


@settings(max_examples=25)
@given(RUNS)
def test_parts_hold_every_line_once_with_its_numbers(runs):
    lines = [(kind, f"{run} {n}\n") for run, (kind, size) in enumerate(runs) for n in range(size)]
    old, new = (
        File("f.txt", "".join(text for kind, text in lines if kind != lacking).encode())
        for lacking in "+-"
    )
    hunks = compare_file(old, new).hunks
    parts = list(split_hunks(hunks))
    assert lines_of(hunk for part in parts for hunk in part) == lines_of(hunks)
    assert all(height_of(part) <= 3 * PART_LINES for part in parts)
