"""Graphs: workflows of approved steps, gates, models and agents."""

from typing import TYPE_CHECKING

__all__ = ["Attempt", "CheckedGraph", "Finding", "GraphResult", "Graphs", "Shakeout", "Trace"]

# Exports load lazily, so that importing one submodule does not import the others.
if TYPE_CHECKING:
    from registry.lab.graphs.client import (
        Attempt,
        CheckedGraph,
        Finding,
        GraphResult,
        Graphs,
        Shakeout,
        Trace,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from registry.lab.graphs import client

        return getattr(client, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
