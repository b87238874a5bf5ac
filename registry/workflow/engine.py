"""Walking a graph, from where a run stands until it ends or stops."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from registry.models.call import call as call_role
from registry.models.output import Schema, mismatch, read_output
from registry.models.reply import CallError, CallTimedOutError, ProviderError, Reply, retry_delay
from registry.models.roles import scrub
from registry.runner.process import Captured, pause
from registry.runner.run import run_step
from registry.runner.sandbox import can_confine, sandbox_problem
from registry.schemas.trace import END, Outcome
from registry.workflow.loader import at_digest
from registry.workflow.nodes import Call, Effect, Node
from registry.workflow.state import Facts, GraphRun, as_stop
from registry.workflow.templates import StopError, as_text, fill, fill_text

# MERGED Calling a step, a model or an agent once.

_T = TypeVar("_T")
_OUTPUT_LIMIT = 16 * 2**20
_MOST_LISTED = 500
_LONGEST_PAUSE = 300.0
_VERDICT = {
    "type": "object",
    "required": ["passed"],
    "properties": {"passed": {"type": "boolean"}, "reason": {"type": "string"}},
}


def with_given(node: Node, values: Mapping[str, Any]) -> dict[str, Any]:
    """Add the node's own input to what placeholders can name, once it meets its contract."""
    given = fill(node.input, values)
    if problem := mismatch(given, node.input_schema):
        raise StopError("bad_output", "input_off_schema", f"Its input does not fit: {problem}.")
    return {**values, "given": given}


def retrying(run: GraphRun, node: Node, once: Callable[[], _T]) -> _T:
    """Try again after failures that allow it, as often as the node says."""
    for _ in range(node.retries):
        try:
            return once()
        except StopError as stop:
            if stop.retry_in is None or stop.retry_in > _LONGEST_PAUSE:
                raise
            pause(stop.retry_in)
            if stop.retry_in:
                run.add_time("model_wait", stop.retry_in)
    return once()


def call_node(run: GraphRun, node: Node, values: Mapping[str, Any]) -> Any:
    """Make one attempt, and return the output, which meets the node's contract."""
    if node.call is None:
        return _ask(run, node, values)
    with run.attempt(node.name, node.kind, step=step_of(run, node.call)) as facts:
        text = execute(run, node, node.call, values, facts)
        if node.kind != "gate":
            return _parsed(text, node.output_schema)
        verdict = _parsed(text, _VERDICT)
        _parsed(text, node.output_schema)
        facts["code"] = "passed" if verdict["passed"] else "rejected"
        facts["detail"] = verdict.get("reason", "")
        return verdict


def step_of(run: GraphRun, call: Call) -> str:
    return str(at_digest(call.step, run.state.trace.digests))


def execute(run: GraphRun, node: Node, call: Call, values: Mapping[str, Any], facts: Facts) -> str:
    """Run a step through the registry's gate, without keys, and return what it printed."""
    args = [fill_text(arg, values) for arg in call.args]
    if any("\0" in arg for arg in args):
        raise StopError("bad_output", "bad_argument", "An argument would hold a NUL character.")
    stdin = "" if call.input is None else as_text(fill(call.input, values))
    keys = run.models.key_variables
    done = run_step(
        run.session,
        at_digest(call.step, run.state.trace.digests),
        args,
        entry=call.entry,
        cwd=run.workspace,
        env={name: value for name, value in run.env.items() if name not in keys},
        streams=Captured(stdin.encode(errors="replace"), _OUTPUT_LIMIT),
        timeout=node.timeout,
        confine=_confinement(run, node, call),
    )
    facts["receipt"] = done.receipt.id
    for phase, spent in done.receipt.seconds.items():
        facts["seconds"][phase] = facts["seconds"].get(phase, 0) + spent
    outcome = done.require_started()
    if outcome.timed_out:
        raise StopError("timeout", "timed_out", "It ran past its time limit.", 0)
    if outcome.exit_code:
        said = scrub(outcome.stderr.decode(errors="replace"), keys, run.env)
        detail = f"It exited with {outcome.exit_code}. {said.strip()[-500:]}".strip()
        raise StopError("failed", "step_failed", detail, 0)
    if outcome.truncated:
        raise StopError("bad_output", "output_truncated", "It printed more than 16 MiB.")
    return outcome.stdout.decode(errors="replace")


def _confinement(run: GraphRun, node: Node, call: Call) -> str | None:
    if call.network:
        # What has a stand-in must not reach the real thing, even if then it cannot run at all.
        return "no-network" if node.effect and run.state.stand_ins else None
    return "no-network" if can_confine(run.env) else None


def _parsed(text: str, schema: Schema | None) -> Any:
    output, failure = read_output(text, schema)
    if failure:
        detail = f"Its output breaks the contract: {failure.detail}."
        raise StopError("bad_output", failure.code, detail, 0)
    return output


def _ask(run: GraphRun, node: Node, values: Mapping[str, Any]) -> Any:
    prompt, system = fill_text(node.prompt, values), node.system and fill_text(node.system, values)
    with run.attempt(node.name, node.kind, role=node.role) as facts:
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
                )
        except CallError as error:
            _measure(run, error.reply, facts)
            tries = 1 + sum(each.node == node.name for each in run.state.trace.attempts)
            delay = retry_delay(error, tries) if error.retryable else None
            detail = f"{error.message} {error.hint}"
            raise StopError(_outcome_of(error), error.code, detail, delay) from None
        _measure(run, reply, facts)
        return reply.output


def _measure(run: GraphRun, reply: Reply, facts: Facts) -> None:
    commands = [each._replace(command=run.clean(each.command)) for each in reply.commands]
    edits = [each._replace(path=run.clean(each.path)) for each in reply.edits]
    facts["seconds"]["model_wait"] = reply.seconds
    facts["model"], facts["usage"] = reply.model and run.clean(reply.model), reply.usage._asdict()
    facts["commands"] = [each._asdict() for each in commands[:_MOST_LISTED]]
    facts["edits"] = [each._asdict() for each in edits[:_MOST_LISTED]]
    if max(len(commands), len(edits)) > _MOST_LISTED:
        facts["detail"] = f"Of {len(commands)} commands and {len(edits)} edits, some are left out."


def _outcome_of(error: CallError) -> Outcome:
    if isinstance(error, CallTimedOutError):
        return "timeout"
    return "provider_error" if isinstance(error, ProviderError) else "bad_output"


# MERGED A node that writes outside the workspace. It is complete when its effect is observed.

ANSWERS = ("present", "absent")


def _stand_in_path(folder: Path, node: str, effect: Effect) -> Path:
    return folder / node / (effect.stand_in[0] if effect.stand_in else "destination")


def prepare_stubs(folder: Path, nodes: Mapping[str, Node]) -> None:
    """Give each effect a destination of its own in this folder."""
    for name, node in nodes.items():
        if effect := node.effect:
            path = _stand_in_path(folder, name, effect)
            path.parent.mkdir(parents=True, exist_ok=True)
            if effect.stand_in:
                path.write_bytes(effect.stand_in[1].encode())
            elif effect.destination.endswith("/"):
                path.mkdir(exist_ok=True)


def effect_values(run: GraphRun, node: str, effect: Effect) -> dict[str, Any]:
    """Return what placeholders can name on this visit to a node that has an effect."""
    state, destination = run.state, fill_text(effect.destination, run.values)
    if state.stand_ins:
        ending = "/" if effect.destination.endswith("/") and not effect.stand_in else ""
        destination = f"{_stand_in_path(Path(state.stand_ins), node, effect)}{ending}"
    key = f"{state.trace.id}-{node}-{state.trace.path.count(node)}"
    return run.values | {"effect": {"destination": destination, "key": key}}


class EffectRunner:
    """One visit to a node that has an effect."""

    def __init__(self, run: GraphRun, node: Node, effect: Effect) -> None:
        self._run, self._node, self._observer = run, node, effect.observer
        self._values = with_given(node, effect_values(run, node.name, effect))
        self._destination: str = self._values["effect"]["destination"]

    def complete(self, answer: str | None) -> None:
        """Return once the effect is there. `answer` is a person's word on an ambiguous one."""
        if answer:
            with self._run.attempt(self._node.name, "answer") as facts:
                facts["code"] = answer
            present = answer == "present"
        elif self._run.state.intent:
            present = self._is_present()
        else:
            present = False
            self._require_absent()
        if not present:
            retrying(self._run, self._node, self._cause)

    def _cause(self) -> None:
        state, failure = self._run.state, None
        # The attempt saves the state before it starts anything.
        meant_before, state.intent = state.intent, True
        try:
            call_node(self._run, self._node, self._values)
        except StopError as stop:
            if stop.outcome == "refused":
                state.intent = meant_before
                raise
            failure = stop
        if not self._is_present():
            detail = f"It ended well, but its effect is not in {self._destination}."
            raise failure or StopError("failed", "effect_missing", detail)
        if failure and failure.outcome == "bad_output":
            raise StopError("bad_output", failure.code, f"Its effect is there. {failure.detail}")

    def _require_absent(self) -> None:
        """What is there before the node has run could later pass for its work."""
        seen, why = self._observe()
        if seen != "absent":
            code = "effect_already_there" if seen == "present" else "destination_unclear"
            detail = (
                f"It was not started: in {self._destination} its effect is {seen} already. {why}"
            )
            raise StopError("failed", code, detail.strip())

    def _is_present(self) -> bool:
        try:
            seen, why = self._observe()
        except StopError as stop:
            if stop.outcome == "refused":
                raise
            seen, why = "ambiguous", f"The observer failed: {stop.detail}"
        if seen == "ambiguous":
            detail = f"It is not clear whether its effect is in {self._destination}. {why}"
            raise StopError("needs_answer", "effect_ambiguous", detail.strip())
        return seen == "present"

    def _observe(self) -> tuple[str, str]:
        return retrying(self._run, self._node, self._observe_once)

    def _observe_once(self) -> tuple[str, str]:
        run, node = self._run, self._node
        with run.attempt(node.name, "observer", step=step_of(run, self._observer)) as facts:
            printed = execute(run, node, self._observer, self._values, facts)
            seen, _, why = (part.strip() for part in printed.strip().partition("\n"))
            if seen not in (*ANSWERS, "ambiguous"):
                detail = "An observer's first line must be present, absent or ambiguous."
                raise StopError("bad_output", "bad_observation", detail, 0)
            facts |= {"code": seen, "detail": why}
            return seen, why


def walk(run: GraphRun, answer: str | None = None) -> None:
    """Go on to the end. How it ended is in the trace, which is saved whatever happens."""
    state = run.state
    run.update(outcome="interrupted", code="", detail="", unmetered=_unmetered(run))
    try:
        while state.at != END:
            node = run.graph.nodes[state.at]
            _leave(run, node, _visit(run, node, answer))
            answer = None
        if run.graph.output is not None:
            state.output = fill(run.graph.output, run.values)
        run.update(outcome="succeeded")
    except Exception as error:
        stop_run(run, error, f"{state.at}: ")
    finally:
        run.save(state)


def stop_run(run: GraphRun, error: Exception, where: str = "") -> None:
    stop = as_stop(error)
    run.update(outcome=stop.outcome, code=stop.code, detail=run.clean(where + stop.detail))


def _visit(run: GraphRun, node: Node, answer: str | None) -> Any:
    if node.effect:
        EffectRunner(run, node, node.effect).complete(answer)
        return None
    if node.name in run.removed:
        with run.attempt(node.name, "removed"):
            return run.removed[node.name]
    values = with_given(node, run.values)
    return retrying(run, node, lambda: call_node(run, node, values))


def _leave(run: GraphRun, node: Node, output: Any) -> None:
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


def _unmetered(run: GraphRun) -> tuple[str, ...]:
    reasons = [
        f"The node {name} declares the network."
        for name, node in run.graph.nodes.items()
        if any(call.network for call in node.calls.values())
    ]
    if run.graph.references and (problem := sandbox_problem(run.env)):
        reasons.append(f"Steps cannot be kept off the network: {problem}.")
    return tuple(dict.fromkeys([*run.state.trace.unmetered, *reasons]))
