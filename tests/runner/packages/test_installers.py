"""An installer runs as a step does, so nothing of it is left behind."""

import pytest

from registry.runner.packages.installers import Installer, PackagesError
from tests.support.steps import is_over, wait_until


def test_an_installers_children_end_with_it():
    pid = Installer().run(["/bin/sh", "-c", "sleep 40 >/dev/null 2>&1 & echo $!"], doing="work")
    wait_until(lambda: is_over(pid.strip()))


def test_progress_is_shown_while_an_installer_works(tmp_path):
    script = "echo first >&2; until [ -e first ]; do sleep 0.01; done; echo last >&2"
    installer = Installer(progress=lambda line: (tmp_path / line).touch(exist_ok=False))
    installer.run(["timeout", "20", "/bin/sh", "-c", script], doing="work", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "last"]


def test_an_installer_that_cannot_start_is_a_failure_of_packages(tmp_path):
    with pytest.raises(PackagesError):
        Installer().run([tmp_path / "absent"], doing="work")
