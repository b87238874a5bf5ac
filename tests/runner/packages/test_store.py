"""An environment is built once, used only while whole and unchanged, and cleaned when unused."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.home import find_home
from registry.runner.packages.installers import Installer, PackagesError
from registry.runner.packages.store import Store
from tests.support.commands import COMMAND

NAME = f"python-{'a' * 32}-{'b' * 12}"


class Shelf:
    """A store of one environment, which counts its builds."""

    def __init__(self, cache):
        self.store, self.builds = Store(cache), 0

    def build(self, files, _scratch):
        self.builds += 1
        (files / "lib").mkdir(parents=True)
        (files / "lib/leaf.py").write_text("one")

    def using(self, build=None, installer=Installer()):  # noqa: B008
        return self.store.using(NAME, build or self.build, installer)

    def read(self, *arguments):
        with self.using(*arguments) as files:
            return {path.name: path.read_text() for path in files.glob("lib/*")}


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path / "cache")


def test_many_runs_at_once_build_it_once(shelf, monkeypatch):
    waiting, everyone_waits = set(), threading.Event()

    def wait(seconds):
        waiting.add(threading.get_ident())
        if len(waiting) == 7:
            everyone_waits.set()
        threading.Event().wait(seconds)

    def build(files, scratch):
        assert everyone_waits.wait(10)
        shelf.build(files, scratch)

    monkeypatch.setattr("registry.runner.packages.store.pause", wait)
    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda _: shelf.read(build), range(8)))
    assert (seen, shelf.builds) == ([{"leaf.py": "one"}] * 8, 1)
    assert not any(path.stat().st_mode & 0o222 for path in shelf.store.files(NAME).rglob("*"))


def edit_keeping_size_and_time(folder):
    path, before = folder / "leaf.py", (folder / "leaf.py").stat()
    path.chmod(0o644)
    path.write_text("two")
    path.chmod(0o444)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def writable(folder):
    folder.chmod(0o755)
    return folder


CHANGES = {
    "edit": edit_keeping_size_and_time,
    "add": lambda folder: (writable(folder) / "more.py").touch(),
    "remove": lambda folder: (writable(folder) / "leaf.py").unlink(),
    "seal": lambda folder: (folder / "../../seal.json").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_environment_is_built_again(shelf, change):
    shelf.read()
    folder = shelf.store.files(NAME) / "lib"
    # A file system's clock ticks every few milliseconds.
    time.sleep(0.02)
    CHANGES[change](folder)
    said = []
    assert shelf.read(None, Installer(progress=said.append)) == {"leaf.py": "one"}
    assert (shelf.builds, "was changed" in said[0]) == (2, True)


def test_a_copy_of_the_cache_is_used_as_it_is(shelf, tmp_path):
    shelf.read()
    subprocess.run(["cp", "-R", tmp_path / "cache", tmp_path / "copy"], check=True)
    copy = Shelf(tmp_path / "copy")
    assert (copy.read(), copy.builds) == ({"leaf.py": "one"}, 0)


def test_a_failed_build_leaves_nothing(shelf):
    def fill_the_disk(files, scratch):
        shelf.build(files, scratch)
        raise OSError(28, "No space left on device")

    with pytest.raises(PackagesError, match="No space left"):
        shelf.read(fill_the_disk)
    assert list(shelf.store.folder.glob("*python*")) == []


def test_what_a_killed_build_leaves_is_never_used(project, package_index):
    files = {
        "step.toml": '[packages]\npython = "requirements.lock"',
        "requirements.lock": package_index.wheel("leaf", "1.0"),
        "s.py": "import leaf\nprint(leaf.VERSION)",
    }
    name, _ = project.add(language="python", files=files)
    command, env = [*COMMAND, "run", name], os.environ | project.env
    with subprocess.Popen(command, env=env, start_new_session=True) as run:
        package_index.on_download = lambda _: os.killpg(run.pid, signal.SIGKILL)
    package_index.on_download = lambda _: None
    folder = Store(find_home().cache).folder
    assert [path.name[0] for path in folder.glob("*python-*")] == ["."]
    assert project("run", name).out == "1.0\n"
    assert [path.name[0] for path in folder.glob("*python-*")] == ["p"]


def test_cleaning_keeps_what_is_recent_running_or_linked(shelf, tmp_path):
    def kept(unused_for):
        (result,) = shelf.store.clean(unused_for)
        return result.kept

    with shelf.using() as files:
        assert (kept(60), kept(0)) == ("it was used recently", "a run is using it")
    link = tmp_path / ".venv"
    link.symlink_to(files)
    shelf.store.note_link(NAME, link)
    assert kept(0) == f"{tmp_path} uses it"
    link.unlink()
    os.utime(files.parent, (0, 0))
    assert (kept(60), files.parent.exists(), shelf.store.clean(0)) == (None, False, [])
