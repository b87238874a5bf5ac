"""The CI recipe and the set-up of an agent run as the manual gives them."""

import json

from tests.support.manual import examples, run_example

GUIDE = examples("docs/reference/agents.md")
GREET = '#!/bin/sh\necho "hello $1"\n'


def test_the_ci_recipe_passes_only_for_approved_content(sqlite_registry, tmp_path):
    registry = sqlite_registry
    folder = tmp_path / "repository/steps/greet"
    folder.mkdir(parents=True)
    (folder / "greet.sh").write_text(GREET)
    (folder / "step.toml").write_text('[[check]]\nname = "greets"\nstdout_contains = "hello"\n')

    def job(label, *scopes):
        home = tmp_path / f"home-{len(list(tmp_path.iterdir()))}"
        own = {"REGISTRY_TOKEN": tokens[scopes], "REGISTRY_HOME": str(home)}
        return run_example(GUIDE[label], tmp_path / "repository", registry.env | own)

    tokens = {each: registry.create_token(*each) for each in [("read",), ("report", "publish")]}
    assert job("merge", "report", "publish").returncode == 0
    registry.approve("team/greet")
    assert job("lock", "read").returncode == 0
    built = job("build", "read")
    assert (built.returncode, built.stdout.splitlines()[-1]) == (0, "hello world"), built
    assert json.loads((tmp_path / "repository/receipt.json").read_text())["outcome"] == "succeeded"

    (folder / "greet.sh").write_text(GREET + "# An edit.\n")
    edited = job("build", "read")
    assert (edited.returncode, "hello" in edited.stdout) == (1, False)

    assert job("merge", "report", "publish").returncode == 0
    registry.approve("team/greet")
    stale = job("build", "read")
    assert (stale.returncode, "hello" in stale.stdout) == (1, False)
    assert "lock_stale" in stale.stderr
    mend = stale.stderr.splitlines()[-1].rpartition(": ")[2]
    assert run_example(mend, tmp_path / "repository", registry.env).returncode == 0
    assert job("build", "read").returncode == 0


def test_the_token_and_the_set_up_work(sqlite_registry, tmp_path):
    env = sqlite_registry.env | {"HOME": str(tmp_path)}
    done = run_example(GUIDE["token"] + GUIDE["setup"], tmp_path, env)
    assert (done.returncode, "blocks a probe" in done.stdout) == (0, True), done
