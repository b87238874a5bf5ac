"""The tools and habits that scripts really have work in a sandbox, and bring no secret into it."""

from registry.runner.program import Confinement
from tests.support.programs import require
from tests.support.steps import program_of, run_step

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
