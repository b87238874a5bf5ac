"""The graph engine: visiting nodes and following routes until a run ends or stops.

A node with an effect writes outside the workspace, and is complete only when its observer sees the
effect. In a shakeout or a benchmark, effects go to stand-ins (stub destinations).
"""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from registry.content.schemas.trace import END, Outcome
from registry.lab.graphs.loader import at_digest
from registry.lab.graphs.nodes import Call, Effect, Node
from registry.lab.graphs.run_state import AttemptFields, GraphRun, as_stop
from registry.lab.graphs.templates import StopError, as_text, fill, fill_arguments, fill_text
from registry.lab.models.reply import (
    CallError,
    CallTimedOutError,
    ProviderError,
    Reply,
    retry_delay,
)
from registry.lab.models.role_call import call as call_role
from registry.lab.models.structured_output import Schema, read_output, schema_violation
from registry.lab.models.validation import ContractTimedOutError
from registry.runner.output_limit import OUTPUT_LIMIT
from registry.runner.process import Captured, pause
from registry.runner.run import run_step
from registry.runner.sandbox import can_confine, sandbox_problem

_T = TypeVar("_T")
_MASKED_BYTES = 2**17
_MAX_LISTED = 500
_MAX_RETRY_DELAY = 300.0
_VERDICT_SCHEMA = {
    "type": "object",
    "required": ["passed"],
    "properties": {"passed": {"type": "boolean"}, "reason": {"type": "string"}},
}

ANSWERS = ("present", "absent")


def walk(run: GraphRun, answer: str | None = None) -> None:
    """Run from the current node to the end. The outcome is in the trace, which is always saved."""
    state = run.state
    run.update(outcome="interrupted", code="", detail="", unmetered=_unmetered(run))
    try:
        while state.at != END:
            node = run.graph.nodes[state.at]
            _take_route(run, node, _visit(run, node, answer))
            answer = None
        if run.graph.output is not None:
            state.output = fill(run.graph.output, run.values)
        run.update(outcome="succeeded")
    except Exception as error:
        stop_run(run, error, f"{state.at}: ")
    finally:
        run.save(state)


def stop_run(run: GraphRun, error: Exception, where: str = "") -> None:
    """Record in the trace that this error stopped the run."""
    stop = as_stop(error)
    run.update(
        outcome=stop.outcome, code=stop.code, detail=run.sanitize(where + run.mask(stop.detail))
    )


def with_input(node: Node, values: Mapping[str, Any]) -> dict[str, Any]:
    """Add the node's input to the placeholder values as `given`, after checking its schema."""
    given = fill(node.input, values)
    if problem := schema_violation(given, node.input_schema, node.timeout):
        raise StopError("bad_output", "input_off_schema", f"Its input does not fit: {problem}.")
    return {**values, "given": given}


def effect_values(run: GraphRun, node: str, effect: Effect) -> dict[str, Any]:
    """Return the placeholder values for this visit to a node that has an effect."""
    state, destination = run.state, fill_text(effect.destination, run.values)
    if state.stand_ins:
        ending = "/" if effect.destination.endswith("/") and not effect.stand_in else ""
        destination = f"{_stub_path(Path(state.stand_ins), node, effect)}{ending}"
    key = f"{state.trace.id}-{node}-{state.trace.path.count(node)}"
    return run.values | {"effect": {"destination": destination, "key": key}}


def prepare_stubs(folder: Path, nodes: Mapping[str, Node]) -> None:
    """Create a stub destination for each effect in this folder."""
    for name, node in nodes.items():
        if effect := node.effect:
            path = _stub_path(folder, name, effect)
            path.parent.mkdir(parents=True, exist_ok=True)
            if effect.stand_in:
                path.write_bytes(effect.stand_in[1].encode())
            elif effect.destination.endswith("/"):
                path.mkdir(exist_ok=True)


def _visit(run: GraphRun, node: Node, answer: str | None) -> Any:
    if node.effect:
        _EffectRunner(run, node, node.effect).complete(answer)
        return None
    if node.name in run.removed:
        with run.attempt(node.name, "removed"):
            return run.removed[node.name]
    values = with_input(node, run.values)
    return _with_retries(run, node, lambda: _call_node(run, node, values))


def _take_route(run: GraphRun, node: Node, output: Any) -> None:
    """Record a node's output, and take the first route that applies."""
    state, trace, began = run.state, run.state.trace, time.monotonic()
    rejected = node.kind == "gate" and not output["passed"]
    for index, route in enumerate(run.graph.routes):
        if (
            (route.source, route.on_reject) == (node.name, rejected)
            and (route.bound is None or trace.taken.count(index) < route.bound)
            and all(condition.holds(output) for condition in route.conditions)
        ):
            break
    else:
        raise StopError("rejected", "gate_rejected", output.get("reason") or "It was rejected.")
    state.outputs[node.name] = output
    if node.kind != "gate" and not node.effect:
        state.output = output
    trace.taken.append(index)
    state.at, state.intent = route.to, False
    run.add_time("routing", time.monotonic() - began)


def _with_retries(run: GraphRun, node: Node, once: Callable[[], _T]) -> _T:
    """Call `once`, and retry a retryable failure up to the node's `retries`."""
    for _ in range(node.retries):
        try:
            return once()
        except StopError as stop:
            if stop.retry_in is None or stop.retry_in > _MAX_RETRY_DELAY:
                raise
            pause(stop.retry_in)
            if stop.retry_in:
                run.add_time("model_wait", stop.retry_in)
    return once()


def _call_node(run: GraphRun, node: Node, values: Mapping[str, Any]) -> Any:
    """Make one attempt at a node, and return its validated output."""
    if node.call is None:
        return _call_model(run, node, values)
    with run.attempt(node.name, node.kind, step=_step_reference(run, node.call)) as fields:
        text = _run_step(run, node, node.call, values, fields)
        left = node.timeout - fields["seconds"]["execution"]
        if node.kind != "gate":
            return _parse_output(text, node.output_schema, left)
        verdict = _parse_output(text, _VERDICT_SCHEMA, left)
        _parse_output(text, node.output_schema, left)
        fields["code"] = "passed" if verdict["passed"] else "rejected"
        fields["detail"] = verdict.get("reason", "")
        return verdict


def _run_step(
    run: GraphRun, node: Node, call: Call, values: Mapping[str, Any], fields: AttemptFields
) -> str:
    """Run a step through the runner's gate, without provider keys, and return its stdout."""
    args = fill_arguments(call.args, values)
    stdin = "" if call.input is None else as_text(fill(call.input, values))
    keys = run.models.key_variables
    step_run = run_step(
        run.session,
        at_digest(call.step, run.state.trace.digests),
        args,
        entry=call.entry,
        cwd=run.workspace,
        env={name: value for name, value in run.env.items() if name not in keys},
        streams=Captured(stdin.encode(errors="replace"), OUTPUT_LIMIT),
        timeout=node.timeout,
        confine=_confinement(run, node, call),
    )
    fields["receipt"] = step_run.receipt.id
    for phase, spent in step_run.receipt.seconds.to_json().items():
        fields["seconds"][phase] = fields["seconds"].get(phase, 0) + spent
    outcome = step_run.require_started()
    if outcome.timed_out:
        raise StopError("timeout", "timed_out", "It ran past its time limit.", 0)
    if outcome.exit_code:
        stderr = run.mask(outcome.stderr[-_MASKED_BYTES:].decode(errors="replace"))
        detail = f"It exited with {outcome.exit_code}. {stderr.strip()[-500:]}".strip()
        raise StopError("failed", "step_failed", detail, 0)
    if outcome.truncated:
        raise StopError("bad_output", "output_truncated", "It printed more than 16 MiB.")
    return outcome.stdout.decode(errors="replace")


def _call_model(run: GraphRun, node: Node, values: Mapping[str, Any]) -> Any:
    prompt, system = fill_text(node.prompt, values), node.system and fill_text(node.system, values)
    with run.attempt(node.name, node.kind, role=node.role) as fields:
        try:
            if run.recorded:
                reply = run.recorded(node, run.workspace)
            else:
                reply = call_role(
                    run.models.role(node.role or ""),
                    prompt,
                    env=run.env,
                    timeout=node.timeout,
                    system=system,
                    schema=node.output_schema,
                    workspace=run.workspace,
                    harness=run.harness,
                )
        except CallError as error:
            _record_reply(run, error.reply, fields)
            tries = 1 + sum(each.node == node.name for each in run.state.trace.attempts)
            delay = retry_delay(error, tries) if error.retryable else None
            detail = f"{error.message} {error.hint}"
            raise StopError(_outcome_of(error), error.code, detail, delay) from None
        _record_reply(run, reply, fields)
        return reply.output


class _EffectRunner:
    """One visit to a node that has an effect, which must happen exactly once."""

    def __init__(self, run: GraphRun, node: Node, effect: Effect) -> None:
        self._run, self._node, self._observer = run, node, effect.observer
        self._values = with_input(node, effect_values(run, node.name, effect))
        self._destination: str = self._values["effect"]["destination"]

    def complete(self, answer: str | None) -> None:
        """Return once the effect is present. A person's `answer` settles an ambiguous one."""
        if answer:
            with self._run.attempt(self._node.name, "answer") as fields:
                fields["code"] = answer
            present = answer == "present"
        elif self._run.state.intent:
            present = self._is_present()
        else:
            present = False
            self._require_absent()
        if not present:
            _with_retries(self._run, self._node, self._apply)

    def _apply(self) -> None:
        state, failure = self._run.state, None
        # The attempt saves the state before it starts anything.
        earlier_intent, state.intent = state.intent, True
        try:
            _call_node(self._run, self._node, self._values)
        except StopError as stop:
            if stop.outcome == "refused":
                state.intent = earlier_intent
                raise
            failure = stop
        if not self._is_present():
            detail = f"It succeeded, but its effect is not in {self._destination}."
            raise failure or StopError("failed", "effect_missing", detail)
        if failure and (
            failure.outcome == "bad_output" or failure.code == ContractTimedOutError.code
        ):
            raise StopError(failure.outcome, failure.code, f"Its effect is there. {failure.detail}")

    def _require_absent(self) -> None:
        """Refuse an effect that is already present, since it could pass for this node's work."""
        status, reason = self._observe()
        if status != "absent":
            code = "effect_already_there" if status == "present" else "destination_unclear"
            detail = f"It was not started: in {self._destination} its effect is {status} already."
            raise StopError("failed", code, f"{detail} {reason}".strip())

    def _is_present(self) -> bool:
        try:
            status, reason = self._observe()
        except StopError as stop:
            if stop.outcome == "refused":
                raise
            status, reason = "ambiguous", f"The observer failed: {stop.detail}"
        if status == "ambiguous":
            detail = f"It is not clear whether its effect is in {self._destination}. {reason}"
            raise StopError("needs_answer", "effect_ambiguous", detail.strip())
        return status == "present"

    def _observe(self) -> tuple[str, str]:
        return _with_retries(self._run, self._node, self._observe_once)

    def _observe_once(self) -> tuple[str, str]:
        run, node = self._run, self._node
        step = _step_reference(run, self._observer)
        with run.attempt(node.name, "observer", step=step) as fields:
            stdout = _run_step(run, node, self._observer, self._values, fields)
            status, _, reason = (part.strip() for part in stdout.strip().partition("\n"))
            if status not in (*ANSWERS, "ambiguous"):
                detail = "An observer's first line must be present, absent or ambiguous."
                raise StopError("bad_output", "bad_observation", detail, 0)
            fields |= {"code": status, "detail": reason}
            return status, reason


def _step_reference(run: GraphRun, call: Call) -> str:
    return str(at_digest(call.step, run.state.trace.digests))


def _confinement(run: GraphRun, node: Node, call: Call) -> str | None:
    if call.network:
        # A stubbed effect must not reach its real destination, even if that keeps it from running.
        return "no-network" if node.effect and run.state.stand_ins else None
    return "no-network" if can_confine(run.env) else None


def _parse_output(text: str, schema: Schema | None, seconds: float) -> Any:
    output, failure = read_output(text, schema, seconds)
    if failure and failure.code == ContractTimedOutError.code:
        raise StopError("timeout", failure.code, f"{failure.detail}.", 0)
    if failure:
        detail = f"Its output breaks the contract: {failure.detail}."
        raise StopError("bad_output", failure.code, detail, 0)
    return output


def _record_reply(run: GraphRun, reply: Reply, fields: AttemptFields) -> None:
    commands = [
        each._replace(command=run.sanitize(run.mask(each.command))) for each in reply.commands
    ]
    edits = [each._replace(path=run.sanitize(each.path)) for each in reply.edits]
    fields["seconds"]["model_wait"] = reply.seconds
    fields["model"] = reply.model and run.sanitize(reply.model)
    fields["usage"] = reply.usage._asdict()
    fields["commands"] = [each._asdict() for each in commands[:_MAX_LISTED]]
    fields["edits"] = [each._asdict() for each in edits[:_MAX_LISTED]]
    if max(len(commands), len(edits)) > _MAX_LISTED:
        fields["detail"] = f"Of {len(commands)} commands and {len(edits)} edits, some are left out."
    if reply.obstacle:
        fields["code"], fields["detail"] = reply.obstacle


def _outcome_of(error: CallError) -> Outcome:
    if isinstance(error, CallTimedOutError):
        return "timeout"
    return "provider_error" if isinstance(error, ProviderError) else "bad_output"


def _stub_path(folder: Path, node: str, effect: Effect) -> Path:
    return folder / node / (effect.stand_in[0] if effect.stand_in else "destination")


def _unmetered(run: GraphRun) -> tuple[str, ...]:
    """List the reasons why this run's steps could spend money that the trace does not count."""
    reasons = [
        f"The node {name} declares the network."
        for name, node in run.graph.nodes.items()
        if any(call.network for call in node.calls.values())
    ]
    if run.graph.references and (problem := sandbox_problem(run.env)):
        reasons.append(f"Steps cannot be kept off the network: {problem}.")
    return tuple(dict.fromkeys([*run.state.trace.unmetered, *reasons]))
