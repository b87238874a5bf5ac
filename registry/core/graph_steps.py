"""The steps that a graph names, which are its dependencies. `lab.graphs` validates the rest."""

from contextlib import suppress

from registry.core.bundle import Bundle
from registry.core.names import Reference, parse_reference
from registry.core.parsing import Table, parse_toml
from registry.core.step import Step
from registry.errors import InputError

GRAPH_FILE = "graph.toml"
_MAX_BYTES, _MAX_STEPS = 2**20, 500


def graph_steps(bundle: Bundle) -> list[Reference]:
    """Return each step of a node or an observer once. A graph that cannot be read has none."""
    file = bundle.get(GRAPH_FILE)
    with suppress(InputError):
        if file and len(file.data) <= _MAX_BYTES:
            nodes = Table(parse_toml(file.data, GRAPH_FILE), GRAPH_FILE).table("nodes")
            tables = (
                table
                for node in map(nodes.table, nodes)
                for table in (node, node.table("effect").table("observer"))
            )
            steps = (parse_reference(table.text("step")) for table in tables if "step" in table)
            return list(dict.fromkeys(steps))[:_MAX_STEPS]
    return []


def needed_by(bundle: Bundle, step: Step) -> list[Reference]:
    """Return all that a bundle needs: the digests that step.toml pins, and a graph's steps."""
    return list(dict.fromkeys([*step.needs.steps.values(), *graph_steps(bundle)]))
