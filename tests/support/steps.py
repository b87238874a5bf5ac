"""Builds programs in memory and runs them through the real engine."""

import os
import subprocess
import sys
import time
from pathlib import Path

from registry.core.bundle import Bundle, File
from registry.core.scripts import choose_entry
from registry.core.step import read_step
from registry.runner.execute import execute
from registry.runner.process import Captured
from registry.runner.program import Program


def program_of(files, **dependencies):
    bundle = Bundle(File(path, text.encode()) for path, text in files.items())
    return Program(bundle, read_step(bundle), dependencies)


def step_env(**variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **variables}


def run_step(program, cwd, *args, entry=None, env=None, stdin=b"", **options):
    chosen = choose_entry(program.bundle, program.step, entry)
    env = step_env(**env or {})
    return execute(program, chosen, args, cwd=cwd, env=env, streams=Captured(stdin), **options)


def is_over(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True).stdout
    return state.strip()[:1] in (b"", b"Z")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
