import pytest

from registry.core.names import Reference
from registry.errors import InputError
from registry.sdk.skills.install import install
from registry.sdk.skills.installed_skills import verify_skill
from tests.support.registries import HELLO


@pytest.fixture
def session(sqlite_registry):
    sqlite_registry.publish("hello", HELLO)
    sqlite_registry.approve("hello")
    with sqlite_registry.session() as session:
        yield session


def test_an_empty_dot_git_does_not_stop_an_install(session, tmp_path):
    (tmp_path / "hello/.git").mkdir(parents=True)
    assert install(session, Reference("hello"), tmp_path / "hello").changed
    assert verify_skill(session, Reference("hello"), tmp_path / "hello").ok


@pytest.mark.parametrize("path", [".git", ".git/objects/ab/cd"])
def test_a_linked_or_damaged_repository_is_never_replaced(session, tmp_path, path):
    file = tmp_path / "project" / path
    file.parent.mkdir(parents=True)
    file.write_text("history")
    with pytest.raises(InputError) as caught:
        install(session, Reference("hello"), tmp_path / "project", force=True)
    assert caught.value.code == "unsafe_folder"
    assert file.read_text() == "history"
