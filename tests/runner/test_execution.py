import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from registry.errors import RegistryError
from registry.runner.environment import fingerprint
from tests.support.programs import ROOT, require
from tests.support.steps import is_over, program_of, run_step, step_env, wait_until

RUNNER = """
import os, sys
from tests.support.steps import *
from registry.runner.process import PassThrough
if os.isatty(0):
    os.login_tty(0)
p = program_of({"a.py": sys.argv[1], "step.toml": sys.argv[2]})
entry = choose_entry(p.bundle, p.step, None)
sys.exit(execute(p, entry, [], cwd=Path.cwd(), env=step_env(), streams=PassThrough()).exit_code)
"""
TIDY = """
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: os._exit(9))
print(os.getpid(), __file__, flush=True)
for _ in range(600):  # Python handles a signal that comes just before a sleep only after it.
    time.sleep(0.1)
"""


def start_runner(cwd, step="", **options):
    command, env = [sys.executable, "-c", RUNNER, TIDY, step], step_env(PYTHONPATH=str(ROOT))
    return subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, **options)


def test_streams_arguments_and_code_pass_but_the_token_does_not(tmp_path):
    program = program_of({"a": '#!/bin/sh\ncat; echo "$1$REGISTRY_TOKEN" >&2; echo $0 >at; exit 3'})
    outcome = run_step(program, tmp_path, "a b", stdin=b"x" * 2**21, env={"REGISTRY_TOKEN": "t"})
    assert (outcome.exit_code, outcome.stderr, outcome.truncated) == (3, b"a b\n", True)
    assert outcome.stdout == b"x" * 2**20
    assert not Path((tmp_path / "at").read_text()).parent.exists()


@pytest.mark.parametrize("entry", ["module", "a.sh", "a.js"])
def test_nothing_outside_the_bundle_is_loaded(tmp_path, entry):
    require("node")
    in_modules = ("node_modules/x.js", ".node_modules/x.js")
    for name in ("lib.py", "sitecustomize.py", "x.sh", "x.js", *in_modules):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("exit 1 (")
    files = {
        "step.toml": '[entry.module]\nmodule = "pkg.main"',
        # The flag is asked for, since a virtual environment hides the user's packages anyway.
        "pkg/main.py": "import lib, sys; sys.flags.no_user_site or print('user site')",
        "lib.py": "print('own')",
        "a.sh": "echo own",
        "a.js": "try { require.resolve('x') } catch { console.log('own') }",
    }
    env = dict.fromkeys(("PYTHONPATH", "NODE_PATH", "TMPDIR", "HOME"), str(tmp_path))
    env |= {"BASH_ENV": "./x.sh", "NODE_OPTIONS": "-r ./x.js", "BASH_FUNC_echo%%": "() { :; }"}
    outcome = run_step(program_of(files), tmp_path, entry=entry, env=env)
    assert (outcome.stdout, outcome.stderr) == (b"own\n", b"")


def test_dependencies_are_there_at_any_depth(tmp_path):
    middle = program_of({"m.sh": 'cat "$REGISTRY_STEP_LOW/t"'}, low=program_of({"t": "deep"}))
    top = program_of({"a.sh": 'sh "$REGISTRY_STEP_MID/m.sh"'}, mid=middle)
    assert run_step(top, tmp_path).stdout == b"deep"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"step.toml": '[needs]\ncommands = ["no-such"]'}, "command 'no-such'"),
        ({"step.toml": '[needs]\nenv = ["NO_SUCH"]'}, "NO_SUCH is not set"),
        ({"a.sh": "#!/bin/sh\r\n: >ran"}, "CRLF"),
        ({"step.toml": "[sandbox]"}, "sandbox is required"),
    ],
)
def test_a_missing_need_runs_nothing(tmp_path, files, cause):
    with pytest.raises(RegistryError, match=cause) as refused:
        run_step(program_of({"a.sh": "#!/bin/sh\n: >ran", **files}), tmp_path, env={"PATH": "/no"})
    assert refused.value.code == "needs_missing"
    assert not list(tmp_path.iterdir())


def test_the_fingerprint_follows_programs_and_not_values(tmp_path):
    program = program_of({"a.js": "", "step.toml": '[needs]\nenv = ["A"]'})
    (tmp_path / "node").touch(0o755)
    before = fingerprint(program, {"PATH": str(tmp_path), "A": "1"})
    assert fingerprint(program, {"PATH": str(tmp_path), "A": "2"}) == before
    (tmp_path / "node").write_text("upgraded")
    assert fingerprint(program, {"PATH": str(tmp_path), "A": "1"}) != before


def test_a_timeout_ends_a_child_that_left_its_parent_session_and_environment(tmp_path):
    require("setsid")
    script = "#!/bin/sh\ncat; (env -i setsid sleep 60 & echo $!); sleep 60"
    outcome = run_step(program_of({"a": script}), tmp_path, timeout=3)
    assert (outcome.exit_code, outcome.timed_out) == (124, True)
    wait_until(lambda: is_over(outcome.stdout))


@pytest.mark.parametrize("step", ["", "[sandbox]"])
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 9), (signal.SIGTERM, 143)])
def test_signals_reach_the_step(tmp_path, step, number, code):
    if step:
        require("bwrap")
    with start_runner(tmp_path, step, stdin=subprocess.DEVNULL, preexec_fn=heed_sigint) as runner:
        runner.stdout.readline()
        runner.send_signal(number)
        assert runner.wait(30) == code


def heed_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_on_a_terminal_reaches_the_step(tmp_path):
    keyboard, terminal = os.openpty()
    with start_runner(tmp_path, stdin=terminal, preexec_fn=heed_sigint) as runner:
        wait_until(lambda: b"a.py" in os.read(keyboard, 4096))
        os.write(keyboard, b"\x03")
        assert runner.wait(30) == 9
    os.close(keyboard)
    os.close(terminal)


def test_the_step_and_its_copy_do_not_outlive_a_killed_runner(tmp_path):
    with start_runner(tmp_path, stdin=subprocess.DEVNULL) as runner:
        pid, script = runner.stdout.readline().decode().split()
        runner.kill()
    wait_until(lambda: is_over(pid) and not Path(script).parents[1].exists())


def test_a_module_runs_by_its_dotted_name_without_a_step_file(tmp_path):
    files = {"scripts/go.py": "from .lib import x\nprint(x)", "scripts/lib.py": "x = 1"}
    assert run_step(program_of(files), tmp_path, entry="scripts.go").stdout == b"1\n"
