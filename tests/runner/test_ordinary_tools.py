"""The tools and habits that scripts really have work in a sandbox, and bring no secret into it."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from registry.core.scripts import choose_entry
from registry.runner.checks import run_checks
from registry.runner.execute import execute
from registry.runner.process import Captured
from registry.runner.program import Confinement
from tests.support.programs import require
from tests.support.repositories import git, new_repository
from tests.support.steps import program_of, run_step, step_env

require("bwrap")


def output_of(script, cwd, step="[sandbox]", **env):
    program = program_of({"a.sh": f"#!/bin/bash\nset -e\n{script}", "step.toml": step})
    outcome = run_step(program, cwd, env={name: str(value) for name, value in env.items()})
    assert outcome.exit_code == 0, outcome.stderr.decode()
    return outcome.stdout.decode()


def test_java_finds_its_security_settings(tmp_path):
    require("keytool")
    script = "keytool -genseckey -keyalg AES -keysize 128 -keystore /tmp/k -storepass secret"
    output_of(script, tmp_path)


def test_a_limited_step_can_start_as_many_threads_as_processes(tmp_path):
    script = """
import threading
done = threading.Event()
for _ in range(240):
    threading.Thread(target=done.wait, daemon=True).start()
print(threading.active_count())
"""
    program = program_of({"a.py": script, "step.toml": "[sandbox]"})
    limits = Confinement(60, 1024 << 20, 256, 1 << 20, (), ())
    outcome = run_step(program._replace(confinement=limits), tmp_path)
    outcome.folder.close()
    assert outcome.stdout == b"241\n"


@pytest.fixture
def home():
    """A home outside /tmp, where the sandbox's own /tmp would make it writable."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


def program_at(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_the_home_is_writable_and_thrown_away(tmp_path, home):
    (home / "secret").touch()
    script = """
ls -A ~; mkdir -p "$XDG_CONFIG_HOME/tool" ~/.npm
[ "$(getent passwd "$(whoami)" | cut -d: -f6)" = "$HOME" ]
"""
    assert output_of(script, tmp_path, HOME=home, XDG_CONFIG_HOME=home / "settings") == ""
    assert [*home.iterdir()] == [home / "secret"]


def test_a_step_that_needs_the_home_gets_the_real_one(tmp_path, home):
    (home / "note").write_text("mine")
    step = '[needs]\nenv = ["HOME"]\n[sandbox]\nread = ["$HOME/note"]'
    assert output_of("cat ~/note", tmp_path, step, HOME=home) == "mine"


def test_shell_habits_work(tmp_path):
    script = """
echo a | cat /dev/stdin <(echo b) - <<< c > /dev/null; echo a > /dev/stderr
touch "$(mktemp)" "$(mktemp -d)/a" /dev/shm/a
TZ=UTC0 date -d @0 +%H; whoami; uname -n
"""
    user = pwd.getpwuid(os.getuid()).pw_name
    assert output_of(script, tmp_path).split() == ["00", user, os.uname().nodename]


def test_programs_on_path_are_those_of_the_caller(tmp_path, home):
    program_at(home / ".pyenv/shims/jq", f"exec {home}/.pyenv/versions/1/$PYENV_VERSION")
    program_at(home / ".pyenv/versions/1/chosen", "echo shimmed")
    program_at(home / ".cargo/bin/rustup", 'exec "$RUSTUP_HOME/toolchains/stable"')
    program_at(home / ".rustup/toolchains/stable", "echo rust")
    program_at(home / "shims/near", "echo near")
    for secret in (".cargo/credentials.toml", "secret"):
        (home / secret).write_text("secret")
    path = f"{home}/.pyenv/shims:{home}/.cargo/bin:{home}/shims:{os.environ['PATH']}"
    script = f"jq; rustup; near; cat {home}/.cargo/credentials.toml {home}/secret || true"
    env = {"HOME": home, "PATH": path, "PYENV_VERSION": "chosen", "RUSTUP_HOME": ""}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        assert output_of(script, tmp_path, **env) == "shimmed\nrust\nnear\n"


def test_a_projects_virtual_environment_finds_its_python(tmp_path, home):
    program_at(home / "python/bin/python3", "echo base")
    program_at(home / "python/lib/python3.13/os.py", "")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(home / "python/bin/python3")
    assert output_of(".venv/bin/python", tmp_path) == "base\n"


@pytest.mark.parametrize("link", ["bin/python", "bin/node", "libexec"])
def test_a_link_in_a_virtual_environment_shows_nothing_else(tmp_path, home, link):
    (home / "secret").write_text("secret")
    program_at(tmp_path / ".venv/bin/tool", "")
    (tmp_path / ".venv" / link).symlink_to(home / "secret")
    step, path = '[needs]\ncommands = ["tool"]\n[sandbox]', f"{tmp_path}/.venv/bin:{os.defpath}"
    assert output_of(f"cat {home}/secret || true", tmp_path, step, PATH=path) == ""


def test_named_certificates_are_shown_without_a_key_beside_them(tmp_path, home):
    certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    for name in ("ca.pem", "1a2b3c4d.0"):
        (home / name).write_text(certificate + certificate.replace("CERTIFICATE", "SOME KEY"))
    script = 'cat "$SSL_CERT_FILE" "$CURL_CA_BUNDLE" "$SSL_CERT_DIR"/*'
    env = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE"), home / "ca.pem")
    shown = output_of(script, tmp_path, "[sandbox]\nnetwork = true", SSL_CERT_DIR=home, **env)
    assert shown == 3 * certificate


@pytest.mark.parametrize(("network", "expected"), [("true", b"http://proxy:3128"), ("false", b"")])
def test_a_service_passes_on_its_proxy_with_the_network(tmp_path, monkeypatch, network, expected):
    monkeypatch.setenv("https_proxy", "http://proxy:3128")
    files = {"a.sh": 'printf %s "$https_proxy"', "step.toml": f"[sandbox]\nnetwork = {network}"}
    program = program_of(files)._replace(confinement=Confinement(60, 1 << 30, 64, 1 << 20, (), ()))
    entry, env = choose_entry(program.bundle, program.step, None), {"PATH": os.defpath}
    outcome = execute(program, entry, [], cwd=tmp_path, env=env, streams=Captured())
    outcome.folder.close()
    assert outcome.stdout == expected


class TestGit:
    STATUS = "git log -1 --format=%s; git status --porcelain"

    @pytest.fixture
    def repository(self, home):
        return new_repository(home / "repository")

    def test_in_a_linked_worktree(self, repository, home):
        git(repository, "worktree", "add", "-q", home / "linked")
        (home / "linked/mine.txt").write_text("edited")
        assert output_of(self.STATUS, home / "linked") == "First\n M mine.txt\n"

    def test_in_a_submodule(self, repository, home):
        source = new_repository(home / "source")
        git(repository, "-c", "protocol.file.allow=always", "submodule", "add", source, "part")
        assert output_of(self.STATUS, repository / "part") == "First\n"

    def test_in_a_subfolder_the_rest_is_unseen_and_not_deleted(self, repository):
        (folder := repository / "part").mkdir()
        (repository / ".gitignore").write_text("*.log\n")
        (folder / "a.txt").write_text("old")
        git(repository, "add", ".")
        git(repository, "commit", "-qm", "Second")
        for path in (folder / "a.txt", folder / "a.log", repository / "untracked"):
            path.write_text("new")
        index = (repository / ".git/index").read_bytes()
        shown = output_of(f"{self.STATUS}; cat ../untracked || true", folder)
        assert shown == "Second\n M part/a.txt\n"
        assert (repository / ".git/index").read_bytes() == index

    def test_a_repository_outside_the_folder_brings_no_credential(self, repository):
        git(repository, "config", "remote.origin.url", "https://SECRET@example.com/a")
        (below := repository / "below").mkdir()
        assert output_of("git remote get-url origin", below) == "https://example.com/a\n"
        assert "SECRET" in output_of("git remote get-url origin", repository)

    @pytest.mark.parametrize("target", [".git", ".git/worktrees/linked"])
    def test_a_git_file_cannot_claim_another_repository(self, repository, home, tmp_path, target):
        git(repository, "worktree", "add", "-q", home / "linked")
        (tmp_path / ".git").write_text(f"gitdir: {repository}/{target}\n")
        assert output_of(f"cat {repository}/.git/HEAD || true", tmp_path) == ""

    def test_a_repository_of_the_whole_home_is_not_shown(self, repository):
        (repository / "part").mkdir()
        assert output_of("ls -A ..", repository / "part", HOME=repository) == "part\n"

    def test_the_users_name_and_safe_folders_apply_but_no_credential(self, repository, home):
        env = {"HOME": str(home), "GIT_CONFIG_GLOBAL": str(home / ".gitconfig")}
        settings = {"user.name": 'Ada "A" \\', "safe.directory": "/a", "http.extraheader": "secret"}
        for key, value in (settings | {"core.excludesfile": "~/ignored"}).items():
            git(home, "config", "--global", key, value, env=env)
        (home / "ignored").write_text("*.swp\n")
        (repository / "a.swp").touch()
        script = "".join(f"git config {key} || true\n" for key in settings) + "git status -s"
        assert output_of(script, repository, **env) == 'Ada "A" \\\n/a\n'

    def test_a_check_is_not_shown_a_repository_that_holds_its_folder(self, repository):
        step = '[sandbox]\n[[check]]\nname = "blind"'
        program = program_of({"a.sh": f"! cat {repository}/.git/HEAD", "step.toml": step})
        assert run_checks(program, env=step_env(TMPDIR=str(repository))).health == "healthy"
