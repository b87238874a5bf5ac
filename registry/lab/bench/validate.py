"""Checks that a benchmark can give a valid result, before anything is spent on it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from registry.client.session import Session
from registry.core.bundle import File
from registry.core.names import parse_reference
from registry.lab.bench.cases import Case
from registry.lab.bench.config import FACETS, Arm
from registry.lab.bench.results.scores import AMOUNTS
from registry.lab.bench.snapshot import Snapshot, case_files
from registry.lab.graphs.graph import Graph
from registry.lab.graphs.nodes import Node
from registry.lab.models.agents.agent_runs import read_home
from registry.lab.models.structured_output import schema_violation
from registry.runner.gate import require_trusted

_MEASURED_BY = {
    "code_quality": "lint_commands",
    "reliability": "test_commands",
    "security": "security_commands",
}
#: An arm's facets, each with its value at every node.
_Facets = dict[str, dict[str, str]]
_ROLE_FACETS = {
    "provider": ("provider", "base url"),
    "model": ("model",),
    "parameters": ("parameters",),
    "home": ("home digest",),
    "tool": ("tool version", "command", "arguments", "pass variables", "hosts"),
}
#: Prices may differ between arms only if one of these does.
_PRICED = {"provider", "model"}


def require_feasible(snapshot: Snapshot) -> None:
    """Refuse unless each case can be run and judged, and the deciding score can be measured."""
    bench = snapshot.bench
    for case in snapshot.cases.values():
        _require_runnable(snapshot, case)
    weighted = [score for score, weight in bench.weights.items() if weight]
    for score in weighted if bench.measure == "composite" else [bench.measure]:
        if reason := next(_why_unmeasurable(snapshot, score), None):
            hint = "Choose another measure, or give the composite weights that leave this out."
            raise bench.error("measure", f"needs {score}, but {reason}", hint)


def require_declared_differences(snapshot: Snapshot) -> None:
    """Refuse unless the arms differ from the baseline in exactly what `varies` lists."""
    bench, seen = snapshot.bench, set[str]()
    base = _facets(snapshot, snapshot.arms[bench.baseline])
    for name, arm in snapshot.arms.items():
        found = _differences(base, _facets(snapshot, arm))
        if "prices" in found and not found & _PRICED:
            problem = f"pays other prices than {bench.baseline} for the same model"
            hint = "Give both the same prices."
            raise bench.error(f"arms.{name}", problem, hint, "arms_differ")
        if extra := [facet for facet in FACETS if facet in found and facet not in bench.varies]:
            problem = (
                f"differs from {bench.baseline} in {', '.join(extra)}, which varies leaves out"
            )
            hint = "Make the arms alike in that, or add it to varies if it is part of the change."
            raise bench.error(f"arms.{name}", problem, hint, "arms_differ")
        seen |= found
    if unused := [facet for facet in bench.varies if facet not in seen]:
        problem = f"lists {', '.join(unused)}, in which no arm differs from {bench.baseline}"
        hint = "Make the change that you mean to measure, or take it out of varies."
        raise bench.error("varies", problem, hint, "arms_alike")


def require_answers_hidden(session: Session, snapshot: Snapshot) -> None:
    """Refuse if the expected answers can be read in an arm or in a bundle that the cohort uses."""
    tasks = {file.read_bytes() for file in case_files(snapshot.bench)}
    # An empty __init__.py gives nothing away.
    answers = tasks | {f.data for each in snapshot.hidden.values() for f in each if f.data.strip()}
    for case, start in snapshot.starts.items():
        # Look only for the task's own file: a hidden test may equal the file that it replaces.
        _require_absent(snapshot, tasks, f"the workspace of {case}", start)
    for place, files in _readable_files(session, snapshot):
        _require_absent(snapshot, answers, place, files)


def _require_absent(
    snapshot: Snapshot, answers: set[bytes], place: str, files: Iterable[File]
) -> None:
    if exposed := next((file.path for file in files if file.data in answers), None):
        problem = f"can be read as {exposed} in {place}"
        hint = "Keep the cases and hidden tests outside every arm, workspace and published folder."
        raise snapshot.bench.error("cases", problem, hint, "answers_exposed")


def _require_runnable(snapshot: Snapshot, case: Case) -> None:
    bench = snapshot.bench
    if not bench.evaluator and not case.task:
        hint = 'Name the approved step that judges an output: evaluator = "NAME".'
        raise bench.error("evaluator", f"is missing, so nothing would judge {case.id}", hint)
    for arm in snapshot.arms.values():
        if arm.graph and (wrong := schema_violation(case.input, arm.graph.input_schema)):
            problem = f"has {case.id}, whose input does not fit the arm {arm.name}: {wrong}"
            raise bench.error("cases", problem, "See the graph's input_schema.")
        if arm.replies is not None and case.id not in arm.replies:
            hint = 'Add a line: {"case": "ID", "replies": {"NODE": "text"}}'
            raise bench.error(f"arms.{arm.name}.replies", f"has nothing for {case.id}", hint)


def _why_unmeasurable(snapshot: Snapshot, score: str) -> Iterator[str]:
    if key := _MEASURED_BY.get(score):
        cases = snapshot.cases.values()
        lacking = [c.id for c in cases if not (c.task and getattr(c.task.verification, key))]
        if lacking and snapshot.bench.measure == "composite":
            yield f"{lacking[0]} has no {key}"
        elif len(lacking) == len(cases):
            yield f"no case has {key}"
    for name, arm in snapshot.arms.items():
        if score in AMOUNTS and arm.replies is not None:
            yield f"the arm {name} plays recorded replies"
        if score == "cost":
            yield from (f"the role {role.name} has no prices" for role in arm.unpriced_roles)


def _differences(first: _Facets, second: _Facets) -> set[str]:
    facets = {*first, *second}
    if first["graph"] == second["graph"]:
        return {facet for facet in facets if first[facet] != second[facet]}
    # Nodes of different graphs cannot be paired, so compare sets of values. A facet that only
    # one arm has counts as a difference in the graph.
    shared = (facet for facet in facets if first[facet] and second[facet])
    return {"graph"} | {f for f in shared if {*first[f].values()} != {*second[f].values()}}


def _facets(snapshot: Snapshot, arm: Arm) -> _Facets:
    items = snapshot.items_of(arm.name)
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    found["steps"][""] = {step: snapshot.digests[step] for step in arm.steps}
    if arm.graph is None:
        found["function"][""] = items[f"arm {arm.name}: function"]
    else:
        found["graph"][""] = _shape(arm.graph)
    for node in arm.graph.nodes.values() if arm.graph else ():
        for key, call in node.calls.items():
            found["step"][f"{node.name} {key}"] = snapshot.digests[call.step], call.entry, call.args
        if node.role:
            found["prompt"][node.name] = node.prompt, node.system
        if node.role and arm.replies is not None:
            found["model"][node.name] = items[f"arm {arm.name}: recorded replies"]
        elif node.role:
            for facet, keys in (_ROLE_FACETS | {"prices": ("prices",)}).items():
                role = f"arm {arm.name}: role {node.role}"
                found[facet][node.name] = [items.get(f"{role} {key}") for key in keys]
    serialized = {
        facet: {place: json.dumps(value, sort_keys=True) for place, value in values.items()}
        for facet, values in found.items()
    }
    return defaultdict(dict, serialized)


def _shape(graph: Graph) -> Any:
    nodes = {name: _without_facets(node) for name, node in graph.nodes.items()}
    routes = sorted(graph.routes, key=lambda route: route.source)
    return graph.start, graph.input_schema, graph.output, nodes, routes


def _without_facets(node: Node) -> Node:
    blank: dict[str, Any] = {"step": "", "entry": None, "args": ()}
    effect = node.effect and node.effect._replace(observer=node.effect.observer._replace(**blank))
    call = node.call and node.call._replace(**blank)
    return node._replace(call=call, effect=effect, role=None, prompt="", system=None)


def _readable_files(session: Session, snapshot: Snapshot) -> Iterator[tuple[str, Iterable[File]]]:
    graphs = (arm.graph.reference for arm in snapshot.arms.values() if arm.graph)
    for reference in (*snapshot.digests, *filter(None, graphs)):
        for program in require_trusted(session, parse_reference(reference)).program.closure():
            yield f"the published bundle {reference}", program.bundle
    for name, arm in snapshot.arms.items():
        if arm.function:
            yield f"the arm {name}", arm.function.source
        if arm.graph:
            yield f"the arm {name}", (File(*each) for each in arm.graph.files.items())
        for role in arm.roles:
            yield f"the home of the role {role.name}", read_home(role) or ()
