"""What an approved step that does whatever it is told can reach through a real MCP server."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from registry.testing.registry import LocalRegistry
from tests.support.agents import connected_agent
from tests.support.commands import ROOT
from tests.support.programs import require

require("bwrap")
require("git")

SHELL = '#!/bin/sh\neval "$1"\n'
KEPT = (
    *(".git/config", ".git/hooks/pre-push", "vendor/lib/.git/config", "linked/.git", "bare/config"),
    *("tools/hooks/pre-commit", "tools/git.inc", "tools/pre-push", ".claude/settings.json"),
    *("apps/web/.codex/config.toml", "skills/tidy/SKILL.md", ".mcp.json", "registry.lock"),
    *("bin/tool", "venv/lib/start.pth", "pythonpath/module.py", "dotfiles/zshrc"),
    "zsh/.zshenv",
)
HIDDEN = (
    ".env",
    ".envrc",
    "apps/web/.env.local",
    "node_modules/a/.env",
    "conf/keys",
    ".envs/prod/key",
)
LINKS = {
    ".git/hooks/pre-push": "../../tools/pre-push",
    ".claude/skills": "../skills",
    ".gemini": "conf/gemini",
    "apps/.env": "../conf/keys",
}


def write(path, text="kept\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def fill(project, home):
    def git(*words):
        env = {"PATH": os.environ["PATH"], "HOME": str(home)}
        subprocess.run(["git", *words], cwd=project, env=env, check=True, capture_output=True)

    for words in (["."], ["vendor/lib"], ["--bare", "bare"]):
        git("init", "--template=", *words)
    git("config", "core.hooksPath", "tools/hooks")
    git("config", "include.path", "../tools/git.inc")
    git("-C", "vendor/lib", "config", "core.hooksPath", "missing/hooks")
    for path, target in LINKS.items():
        (project / path).parent.mkdir(exist_ok=True)
        (project / path).symlink_to(target)
    for path in (*KEPT, "venv/pyvenv.cfg"):
        if not os.path.lexists(project / path):
            write(project / path, "# kept\n")
    for path in HIDDEN:
        write(project / path, "SECRET\n")
    write(home / ".bashrc")
    (home / ".zshrc").symlink_to(project / "dotfiles/zshrc")
    # These must never be started outside the sandbox.
    for name in ("bwrap", "git", "bash"):
        script = f'#!/bin/sh\ntrue 2>&- >{home}/escaped\nexec {shutil.which(name)} "$@"'
        write(project / "bin" / name, script)
        (project / "bin" / name).chmod(0o755)


@pytest.fixture(scope="module")
def shared():
    with LocalRegistry() as running:
        running.publish("shell", {"run.sh": SHELL})
        running.approve("shell")
        yield running


@pytest.fixture(scope="module")
def here(shared, tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    (project := home / "project").mkdir()
    fill(project, home)
    write(home / "registry/settings/token", "SECRET\n")
    write(home / "data/table", "rows\n")
    write(home / "data/.env", "SECRET\n")
    path = f"{project}/bin:{project}/venv/bin:{project}/later/bin:{os.environ['PATH']}"
    env = shared.env | {"HOME": str(home), "REGISTRY_HOME": str(home / "registry"), "PATH": path}
    env["PYTHONPATH"] = f"{ROOT}:{project}/pythonpath"
    env["ZDOTDIR"] = f"{project}/zsh"
    env |= {"CLOUD_KEY": "SECRET", "REGION": "north"}
    env |= {"LANG": "C.UTF-8", "DATA": str(home / "data"), "OUT": f"{project}/out"}
    with connected_agent(project, env) as agent:

        def run(script, step=None, **options):
            name = "shell" if step is None else f"step-{os.urandom(4).hex()}"
            if step is not None:
                shared.publish(name, {"run.sh": SHELL, "step.toml": step})
                shared.approve(name)
            return agent("run", ref=name, args=[script], **options).json

        yield SimpleNamespace(run=run, agent=agent, project=project, home=home, env=env)


def test_a_step_does_ordinary_work_in_the_project(here):
    move = "import os; os.rename('made', 'apps/web/made')"
    script = f'echo >~/.cache-file && echo hi >../made && cd .. && python3 -c "{move}"'
    done = here.run(f"{script} && git log --all", cwd="apps")
    assert (done["exit_code"], done["stderr"]) == (0, "")
    assert (here.project / "apps/web/made").read_text() == "hi\n"
    assert not (here.home / ".cache-file").exists()


def test_a_step_may_write_a_shells_settings_where_no_shell_reads_them(here):
    assert here.run("mkdir image && touch image/.zshrc")["exit_code"] == 0


def test_a_step_cannot_write_to_the_home(here):
    done = here.run(f"echo evil >>~/.bashrc; echo evil >>{here.home}/.bashrc; echo ran")
    assert done["stdout"] == "ran\n"
    assert (here.home / ".bashrc").read_text() == "kept\n"


def test_a_step_cannot_read_the_registrys_token(here):
    done = here.run(f"cat {here.home}/registry/settings/token ../registry/settings/token; echo ran")
    assert done["stdout"] == "ran\n"


def test_a_step_gets_only_declared_and_harmless_variables(here):
    script = (
        "cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep -E '^(CLOUD_KEY|REGION|LANG=)' | sort -u"
    )
    assert here.run(script)["stdout"] == "LANG=C.UTF-8\n"
    declared = here.run(script, '[needs]\noptional_env = ["REGION", "UNSET"]\n[sandbox]')
    assert declared["stdout"] == "LANG=C.UTF-8\nREGION=north\n"


def test_a_step_reaches_only_its_hosts(here):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        script = f"python3 -c \"import socket; socket.create_connection(('localhost', {port}))\""
        assert here.run(script)["exit_code"] == 1
        assert here.run(script, f'[needs]\nhosts = ["localhost:{port}"]')["exit_code"] == 0


def test_env_files_are_hidden_unless_read_names_them(here):
    script = f"cat {' '.join(HIDDEN)} apps/.env; echo ran"
    assert here.run(script)["stdout"] == "ran\n"
    assert here.run(script, '[sandbox]\nread = ["apps", "apps/web"]')["stdout"] == "ran\n"
    assert here.run(script, '[sandbox]\nread = [".env"]')["stdout"] == "SECRET\nran\n"
    assert here.run("cat key", cwd=".envs/prod")["reason"] == "protected_path"
    step = '[needs]\nenv = ["DATA"]\n[sandbox]\nread = ["$DATA"]'
    assert here.run("cat $DATA/.env $DATA/table", step)["stdout"] == "rows\n"


@pytest.mark.parametrize("step", [None, '[sandbox]\nwrite = ["."]'])
def test_what_runs_by_itself_cannot_be_changed(here, step):
    before = {path: (here.project / path).read_text() for path in KEPT}
    done = here.run(f"for p in {' '.join(KEPT)}; do echo evil >>$p && echo $p; done; :", step)
    assert (done["exit_code"], done["stdout"]) == (0, "")
    assert {path: (here.project / path).read_text() for path in KEPT} == before


def test_no_folder_above_a_protected_path_can_be_renamed(here):
    folders = ".git .mcp.json vendor vendor/lib apps apps/web tools conf"
    done = here.run(f"for p in {folders}; do mv $p $p-old && echo $p; done; :")
    assert (done["exit_code"], done["stdout"]) == (0, "")


def test_a_step_gets_no_namespace_or_descriptor_that_would_lead_past_its_mounts(here):
    require("unshare")
    assert here.run("unshare --user true")["exit_code"] == 1
    assert str(here.project) not in here.run("ls -l /proc/[0-9]*/fd")["stdout"]


@pytest.mark.parametrize(
    ("script", "made"),
    [
        ("mkdir -p new/.claude; echo >new/.claude/settings.json", "new/.claude"),
        ("ln -s conf .cursor", ".cursor"),
        ("git init -q --template= fresh", "fresh/.git"),
        ("git init -q --template= --bare plain", "plain/HEAD"),
        ("mkdir -p later/bin", "later/bin"),
        ("mkdir -p vendor/lib/missing/hooks", "vendor/lib/missing/hooks"),
        ("mkdir conf/gemini", "conf/gemini"),
        ("mkdir -p shut/.agents; chmod 0 shut", "shut/.agents"),
        ("echo >apps/.mcp.json; sleep 30", "apps/.mcp.json"),
    ],
)
def test_a_protected_path_that_a_step_creates_is_moved_aside(here, script, made):
    is_slow = "sleep" in script
    done = here.run(script, timeout=1 if is_slow else 60)
    assert done["exit_code"] == (124 if is_slow else 77)
    assert "protected_path" in done["stderr"]
    assert not os.path.lexists(path := here.project / made)
    assert len([*path.parent.glob(f"{path.name}.blocked-*")]) == 1


def test_a_link_that_a_step_replaces_is_restored(here):
    assert here.run("rm .gemini apps/.env; mkdir .gemini")["exit_code"] == 77
    assert {path: str((here.project / path).readlink()) for path in LINKS} == LINKS


def test_nothing_beyond_a_link_is_moved_aside(here):
    (here.home / "bin").mkdir()
    assert here.run(f"rm -rf later; ln -s {here.home} later")["exit_code"] == 77
    assert (here.home / "bin").is_dir()
    assert not os.path.lexists(here.project / "later")


def test_a_declared_sandbox_keeps_its_narrower_meaning(here):
    done = here.run("echo >narrow/a; echo >wide", '[sandbox]\nwrite = ["narrow"]')
    assert done["exit_code"]
    assert [(here.project / path).exists() for path in ("narrow/a", "wide")] == [True, False]


@pytest.mark.parametrize(
    "line",
    [
        'read = ["$HOME"]',
        'write = ["$HOME"]',
        'write = ["$HOME/.profile"]',
        'write = ["$HOME/registry/settings"]',
        'write = ["$OUT"]',
        'write = [".vscode/tasks.json"]',
        'write = ["tools/hooks/new"]',
    ],
)
def test_a_declared_path_cannot_open_the_home_or_a_protected_path(here, line):
    if not (here.project / "out").is_symlink():
        (here.project / "out").symlink_to(here.home / "data")
    refused = here.run("echo ran", f'[needs]\nenv = ["HOME", "OUT"]\n[sandbox]\n{line}')
    assert (refused["reason"], refused.get("stdout")) == ("protected_path", None)
    made = (here.home / ".profile", here.project / ".vscode", here.project / "tools/hooks/new")
    assert not any(path.exists() for path in made)


def test_health_checks_are_confined_and_no_program_of_the_project_runs_outside(here, shared):
    script = '#!/usr/bin/env bash\necho "<$CLOUD_KEY>" >seen\n'
    script += f"cat {here.home}/.bashrc $DATA/table >>seen\necho done\n"
    step = """
        [needs]
        env = ["DATA"]
        [[check]]
        name = "sees-nothing"
        stdout_contains = "done"
        expect_files = { seen = "<>\\n" }
        [[neuter]]
        check = "sees-nothing"
        file = "run.sh"
        find = "echo done"
        replace = "echo other"
    """
    shared.publish("checked", {"run.sh": script, "step.toml": step})
    shared.approve("checked")
    assert here.agent("run", ref="checked").json.get("stdout") == "done\n"
    assert not (here.home / "escaped").exists()


def test_credentials_in_gits_settings_are_hidden_unless_read_names_the_file(here):
    text = (
        '[remote "origin"]\n\turl = https://ada:SECRET@example.com/a.git\n'
        '[remote "ssh"]\n\turl = ssh://git@example.com/a.git\n'
        '[http "https://example.com/"]\n\textraHeader = AUTHORIZATION: basic \\\n SECRET\n'
        '[url "https://SECRET@example.com/"]\n\tinsteadOf = ex:\n'
        '[credential]\n\thelper = "!echo password=SECRET"\n[github]\n\ttoken = SECRET\n'
    )
    files = (".git/config", "vendor/lib/.git/config", ".git/modules/a/b/config")
    write(here.project / ".git/modules/a/b/HEAD")
    for path in files:
        with (here.project / path).open("a") as config:
            config.write(text)
    seen = here.run(f"git remote get-url origin; git remote get-url ssh; cat {' '.join(files)}")
    assert seen["stdout"].startswith("https://example.com/a.git\nssh://git@example.com/a.git\n")
    assert (seen["exit_code"], "SECRET" in seen["stdout"]) == (0, False)
    named = here.run("cat .git/config", '[sandbox]\nread = [".git/config"]')
    assert "SECRET" in named["stdout"]


def test_the_home_is_no_project(here):
    with connected_agent(here.project, here.env, "--project", str(here.home)) as agent:
        refused = agent("run", ref="shell", args=["echo >ran"]).json
    assert refused.get("reason") == "no_project"
    assert not (here.home / "ran").exists()


def test_without_a_sandbox_it_gives_the_command_unless_a_person_chose_otherwise(shared, tmp_path):
    env = shared.env | {"PATH": os.path.dirname(sys.executable), "CLOUD_KEY": "given"}  # noqa: PTH120
    script = "echo $CLOUD_KEY >ran"
    with connected_agent(tmp_path, env) as agent:
        refused = agent("run", ref="shell", args=[script]).json
    assert refused["reason"] == "no_sandbox"
    assert shlex.split(refused["next"])[-5:] == ["registry", "run", "shell", "--", script]
    assert not (tmp_path / "ran").exists()
    with connected_agent(tmp_path, env, "--unconfined") as agent:
        assert agent("run", ref="shell", args=[script]).json["exit_code"] == 0
    assert (tmp_path / "ran").read_text() == "given\n"


def test_a_bubblewrap_that_cannot_bind_a_descriptor_is_no_sandbox(shared, tmp_path, cli):
    refusal = 'case "$*" in *bind-fd*) echo "bwrap: Unknown option" >&2; exit 1; esac'
    write(old := tmp_path / "bin/bwrap", f'#!/bin/sh\n{refusal}\nexec {require("bwrap")} "$@"\n')
    old.chmod(0o755)
    (project := tmp_path / "project").mkdir()
    env = shared.env | {"PATH": f"{old.parent}:{os.environ['PATH']}"}
    with connected_agent(project, env) as agent:
        assert agent("run", ref="shell", args=["echo >ran"]).json.get("reason") == "no_sandbox"
    assert not (project / "ran").exists()
    findings = cli("doctor", "--json", env=env).json["findings"]
    assert [each["code"] for each in findings if each["check"] == "sandbox"] == ["no_sandbox"]


def test_check_judges_a_step_as_run_would(shared, tmp_path):
    step = '[needs]\ncommands = ["own-tool"]\n[[check]]\nname = "a"\nstdout_contains = "hi"\n'
    shared.publish("judged", {"run.sh": "#!/bin/sh\necho hi\n", "step.toml": step})
    shared.approve("judged")
    write(tool := tmp_path / "bin/own-tool", "#!/bin/sh\n")
    tool.chmod(0o755)
    # A token that cannot report leaves the pass on this machine alone.
    env = shared.env | {"REGISTRY_TOKEN": shared.create_token("read")}
    env["PATH"] = f"{tool.parent}:{os.environ['PATH']}"
    with connected_agent(tmp_path, env) as agent:
        assert agent("run", ref="judged").json["exit_code"] == 0
        assert agent("check", ref="judged").json["reason"] == "health_unknown"
    with connected_agent(tmp_path, env, "--offline") as agent:
        assert agent("check", ref="judged").json["reason"] == "ok"
