"""`run --json` keeps as much output as `Client.run`, and fails when it loses some."""

import pytest

from registry.runner.output_limit import OUTPUT_LIMIT


@pytest.mark.parametrize(("size", "code"), [(2**20 + 1, 0), (OUTPUT_LIMIT + 1, 77)])
def test_output_is_whole_or_the_run_fails(project, size, code):
    name, _ = project.add(files={"big.sh": f"#!/bin/sh\nyes abcdefg | head -c {size}\n"})
    done = project("run", "--json", "--entry", "big.sh", name)
    result = done.json
    assert (done.code, result["exit_code"], result["truncated"]) == (code, 0, bool(code))
    assert len(result["stdout"]) == min(size, OUTPUT_LIMIT)
