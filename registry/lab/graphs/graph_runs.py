"""Starting and resuming graph runs, and storing and reading their traces."""

import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from registry.client.lockfile import read_lock
from registry.client.session import Session
from registry.client.verifier import DeniedError
from registry.content.schemas.trace import (
    FINAL,
    MAX_ATTEMPTS,
    Attempt,
    Trace,
    read_trace,
    stored_form,
)
from registry.core.times import format_time
from registry.errors import ConflictError, InputError, RegistryError
from registry.lab.graphs.graph import Graph, needed_inputs
from registry.lab.graphs.loader import changed_files, check_roles, resolve_steps
from registry.lab.graphs.run_state import GraphRun, Journal, RunState, require_run_id
from registry.lab.graphs.templates import MISSING, look_up
from registry.lab.graphs.traversal import ANSWERS, stop_run, walk
from registry.lab.models.agents.agent_runs import own_files_digest
from registry.lab.models.config import ModelMap, parse_model_map, read_model_map
from registry.lab.models.reply import truncate_middle
from registry.lab.models.role_call import require_ready
from registry.lab.models.structured_output import schema_violation
from registry.runner.process import Cancelled

NO_MODELS = parse_model_map({}, "no model map", Path())

OnAttempt = Callable[[Attempt], None] | None


@dataclass(frozen=True, kw_only=True)
class GraphResult:
    """How a run ended. It is truthy, and has an `output`, only if it succeeded.

    `not_stored` says why the registry has no trace.
    """

    trace: Trace
    output: Any
    not_stored: str | None

    @property
    def ok(self) -> bool:
        return self.trace.outcome == "succeeded"

    @property
    def stored(self) -> bool:
        return self.not_stored is None

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        own = {"output": self.output, "stored": self.stored, "not_stored": self.not_stored}
        return self.trace.to_json() | own


def run_graph(
    session: Session,
    graph: Graph,
    inputs: Any,
    *,
    workspace: Path,
    models: ModelMap | None = None,
    run_id: str | None = None,
    env: Mapping[str, str] = os.environ,
    on_start: Callable[[], None] = lambda: None,
    on_attempt: OnAttempt = None,
) -> GraphResult:
    """Run a graph and store its trace. Once it starts, failures are returned, not raised."""
    models, run_id = models or NO_MODELS, run_id or new_run_id()
    journal = Journal(session.settings.home, run_id)
    check_roles(graph, models)
    roles = [models.role(name) for name in graph.roles]
    for role in roles:
        require_ready(role, env)
    state = new_state(session, graph, inputs, run_id, workspace, models, None)
    _require_inputs(graph, state.input)
    state.agent_files = {role.name: own_files_digest(role) for role in roles if role.is_agent}
    with journal.locked():
        if journal.exists:
            hint = f"Use another id, or: registry graph resume {run_id}"
            raise ConflictError(f"There is a run {run_id} already.", code="run_exists", hint=hint)
        on_start()
        return _proceed(GraphRun(session, graph, state, models, env, journal.save, on_attempt))


def resume_graph(
    session: Session,
    run_id: str,
    *,
    effect: str | None = None,
    env: Mapping[str, str] = os.environ,
    on_attempt: OnAttempt = None,
) -> GraphResult:
    """Resume a run with the graph, prompts, models and digests that it began with.

    `effect` is the answer for a run that stopped at an ambiguous effect.
    """
    journal = Journal(session.settings.home, run_id)
    # Locking a journal creates its folder, so an unknown id is refused first.
    journal.read()
    with journal.locked():
        state = journal.read()
        if state.lock_file:
            session = session.under(read_lock(Path(state.lock_file)))
        _require_resumable(session, state, effect)
        if state.trace.outcome in FINAL:
            return _store(session, state)
        _require_workspace(Path(state.workspace))
        graph = Graph.from_json(state.graph)
        models = parse_model_map(state.models, "the run's model map", Path(state.models_folder))
        run = GraphRun(session, graph, state, models, env, journal.save, on_attempt)
        _require_same_roles(run)
        state.close_attempt()
        run.update(revision=state.trace.revision + 1, notes=_notes(run))
        return _proceed(run, effect)


def read_run(session: Session, run_id: str) -> Trace:
    """Return a run's trace from the local journal, which is the latest, or from the registry."""
    journal = Journal(session.settings.home, run_id)
    if not journal.exists:
        return read_trace(session.api.run(run_id))
    state = journal.read()
    state.close_attempt()
    return state.trace


def new_run_id() -> str:
    return os.urandom(8).hex()


def new_state(
    session: Session,
    graph: Graph,
    inputs: Any,
    run_id: str,
    workspace: Path,
    models: ModelMap,
    stubs: Path | None,
) -> RunState:
    """Return the initial state of a run, after checking its input against the graph's schema."""
    try:
        inputs = json.loads(json.dumps(inputs, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"The input is not JSON: {error}.") from None
    if problem := schema_violation(inputs, graph.input_schema):
        hint = "See the graph's input_schema."
        message = f"The input does not fit: {truncate_middle(problem, 500)}."
        raise InputError(message, code="input_off_schema", hint=hint)
    _require_workspace(workspace)
    began = time.time()
    nodes = sorted(graph.nodes.values(), key=lambda node: node.name != graph.start)
    trace = Trace(
        id=require_run_id(run_id),
        name=graph.name,
        graph=graph.digest,
        reference=graph.reference,
        started_at=format_time(began),
        nodes=[{"name": n.name, "kind": n.kind, "effect": bool(n.effect)} for n in nodes],
        routes=[{"source": r.source, "to": r.to, "label": r.label} for r in graph.routes],
        notes=("Its effects went to stand-ins.",) if stubs else (),
    )
    folder = next((role.folder for role in models.roles.values()), Path())
    return RunState(
        trace=trace,
        graph=graph.to_json(),
        models=models.to_json(),
        models_folder=str(folder.absolute()),
        models_file=str(models.file) if models.file else None,
        workspace=str(workspace.resolve()),
        stand_ins=str(stubs.resolve()) if stubs else None,
        pin=session.settings.pin(),
        lock_file=str(session.lock.path.absolute()) if session.lock else None,
        input=inputs,
        began=began,
        at=graph.start,
    )


def _proceed(run: GraphRun, answer: str | None = None) -> GraphResult:
    """Run from the current node, and store the trace however the run ends."""
    if _resolve(run):
        try:
            walk(run, answer)
        except (KeyboardInterrupt, Cancelled):
            _store(run.session, run.state)
            raise
    return _store(run.session, run.state)


def _resolve(run: GraphRun) -> bool:
    """Resolve every step to a digest before any work, and return False if one is refused.

    A resume verifies them again, because the pass of a gate that is now revoked no longer counts.
    """
    trace, began, started = run.state.trace, time.monotonic(), run.elapsed
    if not run.graph.references:
        return True
    attempt = Attempt(node="", kind="resolve", started=started, outcome="succeeded")
    try:
        run.update(digests=resolve_steps(run.session, run.graph, trace.digests))
    except DeniedError as refusal:
        stop_run(run, refusal)
        node = refusal.details["node"]
        attempt = replace(attempt, node=node, outcome="refused", code=refusal.code)
    if len(trace.attempts) < MAX_ATTEMPTS:
        trace.attempts.append(attempt)
        run.add_time("lookup", time.monotonic() - began)
    if attempt.outcome == "refused":
        run.save(run.state)
    return attempt.outcome == "succeeded"


def _store(session: Session, state: RunState) -> GraphResult:
    """Send the trace to the registry. A failure to send it is recorded in the result."""
    trace, problem = state.trace, None
    try:
        session.api.store_run(stored_form(trace))
    except RegistryError as error:
        problem = error.message
    output = state.output if trace.outcome == "succeeded" else None
    return GraphResult(trace=trace, output=output, not_stored=problem)


def _require_inputs(graph: Graph, inputs: Any) -> None:
    """Refuse missing input now: a resume reuses the same input, so it could never recover."""
    for path, place in needed_inputs(graph.shape, graph.output):
        if look_up({"input": inputs}, path) is MISSING:
            message = f"The input has no {path.removeprefix('input.')}, which {place} uses."
            hint = f"Add it, or write {{{{{path}?}}}} in the graph to do without."
            raise InputError(message, code="input_off_schema", hint=hint)


def _require_workspace(workspace: Path) -> None:
    if not workspace.is_dir():
        message = f"The workspace {str(workspace)!r} is not a folder."
        raise InputError(message, code="no_such_path", hint="Create it first.")


def _require_resumable(session: Session, state: RunState, effect: str | None) -> None:
    if state.pin != session.settings.pin():
        hint = "Log in to the registry that approved its steps."
        raise ConflictError("The run began under another pin.", code="wrong_registry", hint=hint)
    if effect is not None and effect not in ANSWERS:
        raise InputError(f"An effect is present or absent, not {effect!r}.")
    if effect is not None and state.trace.outcome != "needs_answer":
        hint = "Resume it without an answer: its observer decides."
        raise InputError("The run is not waiting for an answer.", code="nothing_asked", hint=hint)


def _require_same_roles(run: GraphRun) -> None:
    """Refuse if an agent's home or scripts have changed, since each call reads them from disk."""
    ahead = run.graph.shape.reach([run.state.at])
    names = (node.role for node in run.graph.nodes.values() if node.role and node.name in ahead)
    for role in map(run.models.role, dict.fromkeys(names)):
        require_ready(role, run.env)
        if role.is_agent and own_files_digest(role) != run.state.agent_files[role.name]:
            raise ConflictError(
                f"The home or a script of role {role.name!r} has changed since the run began.",
                code="content_changed",
                hint="Put it back, or start a new run to use the change.",
            )


def _notes(run: GraphRun) -> tuple[str, ...]:
    notes = [
        f"{name} has changed since the run began. The run keeps the old one; "
        "start a new run to use the change."
        for name in [*changed_files(run.graph), *_changed_model_map(run.state)]
    ]
    return tuple(dict.fromkeys([*run.state.trace.notes, *notes]))


def _changed_model_map(state: RunState) -> list[str]:
    if state.models_file is None:
        return []
    file = Path(state.models_file)
    try:
        return [] if read_model_map(file).to_json() == state.models else [file.name]
    except InputError:
        return [file.name]
