"""The shakeout: a dry run of a graph's fixtures, with real steps and recorded model replies.

It passes if every route is taken, and each gate rejects a fixture that does harm without it.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from registry.client.git import scratch_environment
from registry.client.session import Session
from registry.client.verifier import DeniedError
from registry.content.schemas.trace import Attempt, Trace
from registry.core.names import parse_reference
from registry.core.verdict import Decision
from registry.errors import InputError
from registry.lab.graphs.graph import Fixture, Graph
from registry.lab.graphs.graph_runs import NO_MODELS, new_run_id, new_state
from registry.lab.graphs.loader import resolve_steps
from registry.lab.graphs.nodes import Node
from registry.lab.graphs.run_state import GraphRun
from registry.lab.graphs.templates import fill_text
from registry.lab.graphs.traversal import effect_values, prepare_stubs, walk, with_input
from registry.lab.models.reply import Reply
from registry.lab.models.structured_output import parse_output

_DESTINATION = "{{effect.destination}}"


@dataclass(frozen=True)
class Finding:
    """One result of a shakeout. `code` is stable, and `text` is for people."""

    passed: bool
    code: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Shakeout:
    """The findings on the graph with this digest, whose steps had these `digests`.

    It is truthy only if it passed.
    """

    graph: str
    digests: dict[str, str]
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> dict[str, Any]:
        findings = [asdict(finding) for finding in self.findings]
        return {"passed": self.passed, **asdict(self), "findings": findings}


class FixtureResult(NamedTuple):
    """`destinations` holds snapshots of the stubs: before each attempt, and after the last."""

    fixture: Fixture
    trace: Trace
    outputs: dict[str, Any]
    destinations: list[dict[Path, bytes | None]]

    def verdicts(self, gate: str) -> set[str]:
        return {each.code for each in self.trace.attempts if each.node == gate}

    def unchanged_from(self, gate: str) -> bool:
        first = next(n for n, each in enumerate(self.trace.attempts) if each.node == gate)
        return all(later == self.destinations[first] for later in self.destinations[first:])


class FixtureRunner(NamedTuple):
    """Plays the fixtures of one graph, whose steps have these digests."""

    session: Session
    graph: Graph
    digests: dict[str, str]
    env: Mapping[str, str]

    def play(self, fixture: Fixture, removed: Mapping[str, Any] | None = None) -> FixtureResult:
        """Run one fixture in a scratch folder. A refused step raises DeniedError."""
        with tempfile.TemporaryDirectory(prefix="registry-shakeout-") as scratch:
            workspace, stubs = Path(scratch, "workspace"), Path(scratch, "stand-ins")
            workspace.mkdir()
            _write(workspace, fixture.files)
            prepare_stubs(stubs, self.graph.nodes)
            run, snapshots = self._run(fixture, workspace, stubs), [_snapshot(stubs)]
            run.on_attempt = lambda _: snapshots.append(_snapshot(stubs))
            run.recorded, run.removed = _Replies(run, fixture).next, removed or {}
            walk(run)
        if run.state.trace.outcome == "refused":
            raise _refusal(run.state.trace.attempts[-1])
        return FixtureResult(fixture, run.state.trace, run.state.outputs, snapshots)

    def _run(self, fixture: Fixture, workspace: Path, stubs: Path) -> GraphRun:
        session, graph, run_id = self.session, self.graph, new_run_id()
        try:
            state = new_state(session, graph, fixture.input, run_id, workspace, NO_MODELS, stubs)
        except InputError as error:
            place = f"shakeout[{graph.fixtures.index(fixture) + 1}].input"
            problem = f"is wrong. {error.message.rstrip('.')}"
            raise graph.shape.error(place, problem, error.hint) from None
        state.trace.digests.update(self.digests)
        env = scratch_environment(self.env, workspace.parent)
        # Nothing resumes a fixture, so nothing of it is saved.
        return GraphRun(session, graph, state, NO_MODELS, env, save=lambda _: None)


def shake_out(
    session: Session,
    graph: Graph,
    *,
    digests: Mapping[str, str] | None = None,
    env: Mapping[str, str] = os.environ,
) -> Shakeout:
    """Run the graph's fixtures with its real steps. A refused step raises DeniedError."""
    runner = FixtureRunner(session, graph, resolve_steps(session, graph, digests), env)
    played = [runner.play(fixture) for fixture in graph.fixtures]
    findings = [*map(_fixture_finding, played), *_route_findings(graph, played)]
    for name, node in graph.nodes.items():
        if node.kind == "gate":
            findings += _gate_findings(runner, name, played)
    return Shakeout(graph=graph.digest, digests=runner.digests, findings=tuple(findings))


class _Replies:
    def __init__(self, run: GraphRun, fixture: Fixture) -> None:
        self._run, self._fixture, self._played = run, fixture, Counter[str]()

    def next(self, node: Node, workspace: Path) -> Reply:
        replies = self._fixture.replies.get(node.name)
        if not replies:
            hint = f'Add replies.{node.name} = ["…"] to the fixture.'
            raise InputError("No reply is recorded.", code="no_reply", hint=hint)
        text, files = replies[min(self._played[node.name], len(replies) - 1)]
        self._played[node.name] += 1
        if node.effect:
            values = with_input(node, effect_values(self._run, node.name, node.effect))
            files = dict(_at_destination(path, each, values) for path, each in files.items())
        _write(workspace, files)
        return Reply(text, parse_output(text, node.output_schema, node.timeout))


def _at_destination(path: str, text: str, values: Mapping[str, Any]) -> tuple[str, str]:
    """Redirect an agent's recorded write to the stub destination, whose path is absolute."""
    if not path.startswith(_DESTINATION):
        return path, text
    stub_path = values["effect"]["destination"] + path.removeprefix(_DESTINATION)
    return stub_path, fill_text(text, values)


def _refusal(attempt: Attempt) -> DeniedError:
    name, digest, _ = parse_reference(attempt.step or attempt.node)
    return DeniedError(Decision(attempt.code, name, attempt.detail, digest))


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())


def _snapshot(folder: Path) -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def _fixture_finding(played: FixtureResult) -> Finding:
    fixture, trace = played.fixture, played.trace
    if trace.outcome == fixture.expect:
        return Finding(
            True, "fixture", f"{fixture.name}: {fixture.expect} ({' → '.join(trace.path)})"
        )
    text = f"{fixture.name}: {trace.outcome}, where {fixture.expect} is expected. {trace.detail}"
    return Finding(False, "unexpected_outcome", text.strip())


def _route_findings(graph: Graph, played: list[FixtureResult]) -> list[Finding]:
    taken = {index for each in played for index in each.trace.taken}
    missed = [
        f"No fixture takes nodes.{route.source}.{route.key} to {route.to}. Add a [[shakeout]]."
        for index, route in enumerate(graph.routes)
        if index not in taken
    ]
    findings = [Finding(False, "route_not_taken", text) for text in missed]
    return findings or [Finding(True, "routes", f"Every route was taken ({len(taken)}).")]


def _gate_findings(
    runner: FixtureRunner, gate: str, played: list[FixtureResult]
) -> Iterator[Finding]:
    if not any("passed" in each.verdicts(gate) for each in played):
        yield Finding(False, "gate_never_passes", f"The gate {gate} passed no fixture.")
    rejected = [
        each for each in played if each.verdicts(gate) & {"passed", "rejected"} == {"rejected"}
    ]
    if not rejected:
        text = f"The gate {gate} held back no fixture. Add one that it must reject every time."
        yield Finding(False, "gate_never_rejects", text)
        return
    clean = [each for each in rejected if each.unchanged_from(gate)]
    if not clean:
        text = f"The gate {gate} rejected {rejected[0].fixture.name!r}, yet a destination changed."
        yield Finding(False, "destination_changed", text)
        return
    yield Finding(True, "gate", f"The gate {gate} rejects, and leaves the destinations unchanged.")
    # Later nodes may use more of the gate's output than its verdict.
    outputs = (each.outputs.get(gate, {}) for each in played)
    passing = next((each for each in outputs if each.get("passed")), {"passed": True, "reason": ""})
    for before in clean:
        if (finding := _removal_finding(runner, gate, passing, before)).passed:
            break
    yield finding


def _removal_finding(
    runner: FixtureRunner, gate: str, passing: Any, before: FixtureResult
) -> Finding:
    after, name = runner.play(before.fixture, removed={gate: passing}), repr(before.fixture.name)
    kinds = {each.kind for each in after.trace.attempts if each.node == gate}
    if kinds != {"removed"} or gate not in after.trace.path[:-1]:
        text = f"The removal of {gate} did not land: {name} did not go past the gate's place."
        return Finding(False, "removal_not_landed", text)
    graph = runner.graph
    onward = [route.to for route in graph.routes if route.source == gate and not route.on_reject]
    beyond = graph.shape.reach(onward)
    if any(node.effect for node in graph.nodes.values() if node.name in beyond):
        detected, how = not after.unchanged_from(gate), "changes a destination"
    else:
        endings = [(each.trace.outcome, each.trace.path) for each in (before, after)]
        detected, how = endings[0] != endings[1], "goes another way"
    if detected:
        return Finding(True, "removal", f"With {gate} removed, {name} fails: it {how}.")
    text = f"With {gate} removed, {name} does no harm. Add a fixture that only this gate stops."
    return Finding(False, "removal_survived", text)
