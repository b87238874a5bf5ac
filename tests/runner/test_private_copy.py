"""No other user can change a step between its verification and its start."""

import stat

from registry.runner.program import private_copy
from tests.support.registries import HELLO
from tests.support.steps import program_of


def test_each_run_has_a_folder_that_only_its_user_can_enter(tmp_path):
    program, env = program_of(HELLO), {"TMPDIR": str(tmp_path)}
    with private_copy(program, env) as one, private_copy(program, env) as other:
        assert one.root != other.root
        assert stat.S_IMODE(one.root.stat().st_mode) == 0o700
    assert list(tmp_path.iterdir()) == []
