from pathlib import Path


def test_a_new_step_is_proven_found_and_run(sqlite_registry, cli):
    env, description = sqlite_registry.env, 'Tally the "rows" of a\\ file'
    assert cli("new", "team/tally", "--description", description).code == 0
    assert cli("publish", "tally", "--name", "team/tally", env=env).err == ""
    sqlite_registry.approve("team/tally")
    (hit,) = cli("search", "tally rows", "--json", env=env).json["items"]
    assert (hit["description"], hit["usage"]) == (description, "FILE")
    Path("a.txt").write_text("1\n2\n3\n")
    assert cli(*hit["command"].split()[1:], "--", "a.txt", env=env).out == "3 lines\n"
    assert "(proven" in cli("health", "./tally").out


def test_nothing_is_overwritten(cli):
    Path("tally").mkdir()
    Path("tally/main.py").write_text("mine")
    done = cli("new", "tally")
    assert (done.code, "(exists)" in done.err) == (64, True)
    assert {each.name: each.read_text() for each in Path("tally").iterdir()} == {"main.py": "mine"}
