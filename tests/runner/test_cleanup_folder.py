from registry.runner.cleanup import remove_folder


def test_removing_a_link_to_a_folder_leaves_the_folder_as_it_is(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    kept.chmod(0o755)
    (link := tmp_path / "link").symlink_to(kept)
    remove_folder(link)
    assert (link.is_symlink(), kept.stat().st_mode & 0o777) == (False, 0o755)
