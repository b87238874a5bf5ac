"""Validating a value against a JSON Schema, within a time limit.

Nothing can interrupt a regular expression in a thread. So whatever may take long is validated in
a child process, which ends itself at the limit, and is otherwise kept for the next value.
"""

import atexit
import pickle
import re
import select
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from registry.errors import InputError, RegistryError
from registry.runner.process import pause

#: For a schema that belongs to no node, such as that of a graph's input.
DEFAULT_SECONDS = 30.0
_MIN_SECONDS = 0.1
# Without these keywords, the work is at most the schema's size times the value's.
_COSTLY = re.compile(rb"pattern|uniqueItems|\$ref|Ref|unevaluated")
_SMALL_BYTES = 16 * 2**10
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[!-~]*")
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as child; child.serve()"

_idle: list["subprocess.Popen[bytes]"] = []


class ContractTimedOutError(InputError):
    code = "contract_timed_out"


def find_violation(value: Any, schema: Mapping[str, Any], seconds: float) -> str | None:
    """Describe how a value violates a schema, or return None."""
    seconds = max(seconds, _MIN_SECONDS)
    request = pickle.dumps((value, schema, seconds))
    if len(request) < _SMALL_BYTES and not _COSTLY.search(pickle.dumps(schema)):
        return _validate(value, schema)
    child = _take_child()
    try:
        problem, bad_schema = _ask(child, request)
    except BaseException as error:
        _end(child)
        if not isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
            raise
        if child.returncode != -signal.SIGALRM:
            message = f"The process that validates schemas ended with {child.returncode}."
            raise RegistryError(message, code="validator_failed") from None
        raise ContractTimedOutError(
            f"Checking a value against its schema took over {seconds:.1f} seconds.",
            hint="Look for a pattern with nested repeats, or uniqueItems on many objects.",
        ) from None
    _idle.append(child)
    if bad_schema:
        raise InputError(bad_schema[0], code="bad_schema", hint=bad_schema[1])
    return None if problem is None else str(problem)


def serve() -> None:
    """Be the child: answer requests until the parent closes the pipe."""
    _validate(None, {})  # Time spent importing does not count against the limit.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    while True:
        try:
            value, schema, seconds = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            answer = pickle.dumps((_validate(value, schema), None))
        except InputError as error:
            answer = pickle.dumps((None, (error.message, error.hint)))
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()


def _validate(value: Any, schema: Mapping[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # The library checks further formats only where other packages happen to be installed.
    formats = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
    formats.checks("date-time", ValueError)(_is_date_time)
    formats.checks("uri")(lambda text: not isinstance(text, str) or bool(_URI.fullmatch(text)))
    kind = validator_for(schema, default=Draft202012Validator)
    # With an empty registry, no $ref is ever fetched.
    validator = kind(schema, registry=Registry(), format_checker=formats)
    try:
        error = best_match(validator.iter_errors(value))
    except Unresolvable as unresolved:
        message = f"The schema refers to {unresolved.ref!r}, which is not part of it."
        raise InputError(message, code="bad_schema", hint="Move it into $defs.") from None
    except RecursionError:
        hint = "Let a $ref lead back only from within properties or items."
        raise InputError(
            "A schema refers to itself for ever.", code="bad_schema", hint=hint
        ) from None
    return None if error is None else f"{error.json_path}: {error.message}"


def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


def _take_child() -> "subprocess.Popen[bytes]":
    with suppress(IndexError):
        while (child := _idle.pop()).poll() is not None:
            _end(child)
        return child
    # -I keeps the current folder, which may be an agent's workspace, off the path at the start.
    return subprocess.Popen(
        [sys.executable, "-I", "-c", _CHILD, *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _ask(child: "subprocess.Popen[bytes]", request: bytes) -> Any:
    assert child.stdin is not None
    assert child.stdout is not None
    child.stdin.write(request)
    child.stdin.flush()
    answered = select.poll()
    answered.register(child.stdout, select.POLLIN)
    while not answered.poll(50):
        pause()
    return pickle.load(child.stdout)


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:
        child.kill()
    child.wait()


@atexit.register
def _end_idle_children() -> None:
    while _idle:
        _end(_idle.pop())
