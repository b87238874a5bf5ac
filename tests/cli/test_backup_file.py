"""A backup replaces no file, not even one that appears while it is being written."""

from registry.server.admin import backup


def test_a_file_that_appears_meanwhile_is_kept(cli, sqlite_registry, tmp_path, monkeypatch):
    def back_up(*args):
        path.write_text("mine")
        return real_back_up(*args)

    path, real_back_up = tmp_path / "backup", backup.back_up
    monkeypatch.setattr(backup, "back_up", back_up)
    url = sqlite_registry.context.database.url.render_as_string()
    done = cli("backup", path, "--json", env={"REGISTRY_DATABASE_URL": url})
    assert (done.json.get("code"), path.read_bytes()) == ("file_changed", b"mine")
