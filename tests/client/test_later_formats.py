"""A file that a later release wrote is refused as such, and left as it is."""

import sqlite3
from contextlib import closing

import pytest

from registry.client.log_copy import LogStore
from registry.client.settings import read_saved, save, settings_path
from registry.errors import InputError, TrustError
from registry.home import Home

URL = "https://registry.example.com"


def test_later_settings_are_not_read_or_overwritten(tmp_path):
    home = Home.at(tmp_path)
    save(home, URL, token="first")
    path = settings_path(home)
    later = path.read_text().replace("format = 1\n", "format = 2\nadded = true\n")
    path.write_text(later)
    with pytest.raises(InputError) as refusal:
        save(home, URL, token="second")
    assert refusal.value.code == "bad_setting"
    assert "Upgrade" in refusal.value.hint
    assert path.read_text() == later


def test_settings_without_a_format_have_the_first(tmp_path):
    home = Home.at(tmp_path)
    home.settings.mkdir()
    settings_path(home).write_text(f'url = "{URL}"\n')
    assert read_saved(home).url == URL


def test_a_later_stored_log_is_not_taken_for_an_empty_one(tmp_path):
    store = LogStore(tmp_path, "sha256:" + "0" * 64)
    with closing(sqlite3.connect(store.path)) as db:
        db.execute("PRAGMA user_version = 1")
    later = store.path.read_bytes()
    with pytest.raises(TrustError) as refusal:
        store.head()
    assert refusal.value.code == "unknown_format"
    assert store.path.read_bytes() == later
