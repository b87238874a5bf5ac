"""The how-to pages run as typed. tests/service runs keep-secrets.md, which takes two accounts."""

import json

from tests.support.manual import Terminal, examples, run_example

GREET = '#!/bin/sh\necho "hello $1"\n'


def how_to(name):
    return examples(f"docs/how-to/{name}.md")


def test_the_ci_recipe_passes_only_for_approved_content(sqlite_registry, tmp_path):
    registry = sqlite_registry
    folder = tmp_path / "repository/steps/greet"
    folder.mkdir(parents=True)
    (folder / "greet.sh").write_text(GREET)
    (folder / "step.toml").write_text('[[check]]\nname = "greets"\nstdout_contains = "hello"\n')

    def job(label, *scopes):
        home = tmp_path / f"home-{len(list(tmp_path.iterdir()))}"
        own = {"REGISTRY_TOKEN": tokens[scopes], "REGISTRY_HOME": str(home)}
        return run_example(how_to("run-in-ci")[label], tmp_path / "repository", registry.env | own)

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
    done = run_example("".join(how_to("connect-an-agent").values()), tmp_path, env)
    assert (done.returncode, "blocks a probe" in done.stdout) == (0, True), done


def test_installing_skills(sqlite_registry, tmp_path):
    terminal, page = Terminal(tmp_path), how_to("install-skills")
    terminal.env |= sqlite_registry.env
    for name in ("pdf", "xlsx"):
        sqlite_registry.publish(f"team/{name}", {"SKILL.md": f"Reads {name}.\n"})
    sqlite_registry.approve("team/pdf", "team/xlsx")
    for label, name in (("start", "pdf"), ("team", "xlsx")):
        terminal.run(page[label])
        installed = terminal.folder / ".claude/skills" / name / "SKILL.md"
        assert installed.read_text() == f"Reads {name}.\n"


def test_running_offline_and_revoking(sqlite_registry, tmp_path):
    terminal, offline, incident = Terminal(tmp_path), how_to("run-offline"), how_to("revoke")
    terminal.env |= sqlite_registry.env
    sqlite_registry.publish("team/greet", {"greet.sh": GREET})
    sqlite_registry.approve("team/greet")
    terminal.run(offline["fetch"])
    assert terminal.run(offline["run"]) == "hello world\n"
    terminal.run("".join(incident.values()))
    assert "revoked" in terminal.run("registry check team/greet", 77)


def test_declared_permissions_refuse_a_call(sqlite_registry, tmp_path):
    terminal, page = Terminal(tmp_path), how_to("declare-permissions")
    terminal.env |= sqlite_registry.env
    sqlite_registry.publish("team/zones", {"fetch.sh": GREET, "step.toml": page["step"]})
    sqlite_registry.approve("team/zones")
    assert "bad_arguments" in terminal.run(page["refused"], 64)


def test_a_backup_restores_into_a_new_database(approver_terminal, tmp_path):
    page = how_to("back-up-and-restore")
    approver_terminal.run(page["backup"])
    approver_terminal.env["REGISTRY_DATABASE_URL"] = f"sqlite:///{tmp_path}/restored.db"
    approver_terminal.run(page["restore"])
    assert (tmp_path / "restored.db").stat().st_size
