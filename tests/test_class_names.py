"""A search for a class's name finds one class."""

import re
from collections import defaultdict
from pathlib import Path

import registry

PACKAGE = Path(registry.__file__).parent
#: The benchmark's tasks are other people's programs.
TASKS = PACKAGE / "lab" / "bench" / "suite"


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        if not path.is_relative_to(TASKS):
            for name in re.findall(r"(?m)^ *class _*(\w+)[(:]", path.read_text(encoding="utf-8")):
                files[name].append(str(path.relative_to(PACKAGE)))
    assert "Client" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
