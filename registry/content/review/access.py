"""What a step asks to be given, secrets and the network, and how that differs from its base.

An approval is what lets a runner service hand these over, so every review states them.
"""

from typing import NamedTuple

from registry.core.bundle import Bundle
from registry.core.scripts import scripts_in
from registry.core.step import Step, read_step
from registry.errors import InputError


class Access(NamedTuple):
    """One line of a review. `change` says how it differs from the base, if it does."""

    label: str
    text: str
    change: str | None = None


def access_of(base: Bundle | None, bundle: Bundle) -> list[Access]:
    """Return the lines on secrets and the network. A bundle with nothing to run has none."""
    new, old = _step(bundle), _step(base) if base else None
    if new is None:
        return []
    lines = [
        Access("Secrets", ", ".join(_secrets(new)) or "none"),
        Access("Network", _network(new)),
    ]
    if base is not None:
        old = old or Step()
        was = None if _network(old) == _network(new) else f"before, {_network(old)}"
        lines = [lines[0]._replace(change=_secrets_change(old, new)), lines[1]._replace(change=was)]
    is_relevant = new != Step() or any(line.change for line in lines) or scripts_in(bundle)
    return lines if is_relevant else []


def _step(bundle: Bundle) -> Step | None:
    try:
        return read_step(bundle)
    except InputError:
        return None  # It cannot run, so it is given nothing.


def _secrets(step: Step) -> list[str]:
    return sorted(set(step.needs.env))


def _secrets_change(old: Step, new: Step) -> str | None:
    added = sorted(set(new.needs.env) - set(old.needs.env))
    dropped = sorted(set(old.needs.env) - set(new.needs.env))
    parts = (("now asks for", added), ("no longer asks for", dropped))
    return "; ".join(f"{words} {', '.join(names)}" for words, names in parts if names) or None


def _network(step: Step) -> str:
    if step.sandbox is None:
        return "not limited (no sandbox)"
    return "wanted" if step.sandbox.network else "none"
