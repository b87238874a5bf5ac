"""A single script's lock, which is published with a step.toml that names it."""

import json

from registry.core.bundle import File
from registry.core.scripts import interpreter_of
from registry.core.step import STEP_FILE


def can_have_lock(file: File) -> bool:
    """Say whether a file is a Python script that opens a PEP 723 block."""
    interpreter = interpreter_of(file) if b"# /// script" in file.data else None
    return bool(interpreter and interpreter.is_python)


def step_for(lock: str) -> File:
    """Return the step.toml for the lock at this path."""
    path = json.dumps(lock, ensure_ascii=False)
    return File(STEP_FILE, f"[packages]\npython = {path}\n".encode())
