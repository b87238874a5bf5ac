"""Refusing a dependency tree that gives one alias to two digests, since it could never run."""

from collections import deque
from collections.abc import Mapping

from sqlalchemy import Connection

from registry.core.names import Reference, parse_reference
from registry.core.parsing import Table, parse_toml
from registry.core.step import STEP_FILE, step_variable
from registry.errors import CorruptError, InputError, NotFoundError
from registry.server.catalogue import store


def refuse_alias_conflicts(db: Connection, name: str, needs: Mapping[str, Reference]) -> None:
    """Look through the stored dependencies, at any depth: they share one set of variables."""
    claims: dict[str, tuple[str, Reference]] = {}
    waiting, seen = deque([(name, needs)]), set()
    while waiting:
        owner, steps = waiting.popleft()
        for alias, needed in steps.items():
            first_owner, first = claims.setdefault(step_variable(alias), (owner, needed))
            if first.digest != needed.digest:
                raise InputError(
                    f"The alias {alias!r} names two digests: {first_owner} needs {first}, and "
                    f"{owner} needs {needed}. Both would be ${step_variable(alias)}.",
                    code="bad_step",
                    hint="Have both need the same digest, or give one of them another alias.",
                )
            if needed.digest and needed.digest not in seen:
                seen.add(needed.digest)
                waiting.append((needed.name, _stored_needs(db, needed.digest)))


def _stored_needs(db: Connection, digest: str) -> dict[str, Reference]:
    """Read only step.toml. Missing or damaged content is left to the verdict, which refuses it."""
    try:
        files = store.read_listing(db, digest).files
        found = [store.read_blob(db, f.digest) for f in files if f.path.lower() == STEP_FILE]
        top = Table(parse_toml(found[0], STEP_FILE) if found else {}, STEP_FILE)
        steps = top.table("needs").table("steps")
        return {alias: parse_reference(steps.text(alias).strip()) for alias in steps}
    except (NotFoundError, CorruptError, InputError):
        return {}
