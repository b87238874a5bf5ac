"""Saving a token or a pin leaves the rest of the client's settings as they were."""

import pytest

from registry.client.settings import Saved, read_saved, save, settings_path
from registry.home import Home

URL, OTHER = "https://registry.example", "https://other.example"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "settings").mkdir()
    return Home.at(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_and_spelling_are_kept_and_a_token_is_private(home, encoding):
    path = settings_path(home)
    text = f'# Mine.\r\nurl = "{OTHER}" # Why.\r\nregistries."{URL}/".token = "old" # Work.\r\n'
    path.write_bytes(text.encode(encoding))
    path.chmod(0o644)
    save(home, URL, token="new", usual=True)
    expected = text.replace("old", "new").replace(OTHER, URL) + "format = 1\r\n"
    assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (expected, 0o600)


def test_a_pin_goes_through_a_link_and_a_token_never_does(home, tmp_path):
    shared = tmp_path / "dotfiles.toml"
    shared.write_text("# Committed.\n")
    settings_path(home).symlink_to(shared)
    save(home, URL, pin="the pin")
    save(home, URL, token="s3cret")
    assert ("the pin" in shared.read_text(), "s3cret" in shared.read_text()) == (True, False)
    assert read_saved(home).of(URL) == Saved("s3cret", "the pin")
