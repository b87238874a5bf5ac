"""Reporting how a run ended, on this machine or through a runner service."""

from typing import Any

from registry.cli import output
from registry.errors import RegistryError
from registry.runner.output_limit import is_output_lost

_LIMITS = {
    "memory_mb": "memory",
    "processes": "processes",
    "disk_mb": "the size of its folder",
    "output_mb": "output",
}


def exit_code_of(answer: dict[str, Any], stdout: bytes = b"", stderr: bytes = b"") -> int:
    """Report what went wrong, if anything. `answer` is as `StepRun.to_json` gives it.

    A refusal is raised.
    """
    if not answer["allowed"]:
        from registry.client.verifier import DeniedError
        from registry.core.verdict import Decision

        raise DeniedError(Decision.from_json(answer))
    name, limit, lines = answer["name"], answer["limit"], []
    if answer["replayed"]:
        lines.append(f"note: {name} has already run with this key. This is that result.")
    if is_lost := not limit and is_output_lost(answer["truncated"], stdout, stderr):
        lines.append("error (too_large): Its output was too large to keep.")
    if answer["timed_out"]:
        lines.append(f"error (timed_out): {name} ran past its time limit, and was ended.")
    if limit:
        what = _LIMITS.get(limit, limit)
        lines.append(f"error (over_limit): {name} passed the service's limit on {what}.")
    lines += dict.fromkeys(f"error ({e['code']}): {e['detail']}" for e in answer["uncollected"])
    if lacked := answer.get("lacked"):
        lines += f"note: {lacked}".splitlines()
    output.print_err(*lines)
    is_incomplete = limit or is_lost or answer["uncollected"]
    return int(answer["exit_code"] or (RegistryError.exit_code if is_incomplete else 0))
