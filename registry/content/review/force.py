"""Whether an entry of the log is in force now."""

from registry.core.log import Log
from registry.core.statements import (
    Approve,
    Enrol,
    Genesis,
    Item,
    Refuse,
    SetPolicy,
    Statement,
    proposal_id,
)
from registry.core.verdict import Reason, approval_status

IN_FORCE, PENDING = "in force", "pending"


def force_of(log: Log, statement: Statement, now: float) -> list[str]:
    """Return the status of each item of an approval or a refusal, or one for any other entry."""
    body, seq, trust = statement.body, statement.seq, log.trust
    if isinstance(body, Approve):
        return [_of_signature(log, item, seq, now) for item in body.items]
    if isinstance(body, Refuse):
        lifts = (log.record(name).lifts(digest, trust) for name, digest in body.items)
        return [IN_FORCE if seq in each else "lifted" for each in lifts] or [IN_FORCE]
    if isinstance(body, Genesis):
        return [IN_FORCE]
    if (decision := trust.decisions.get(seq)) is None:
        return [PENDING if proposal_id(body) in trust.proposals else "lapsed"]
    if not decision.took_effect:
        return ["rejected"]
    if isinstance(body, Enrol) and (state := trust.keys[body.key.id].state) != "active":
        return [state]
    return ["replaced" if isinstance(body, SetPolicy) and body.policy != trust.policy else IN_FORCE]


def summarise(words: list[str]) -> str:
    """Return one status for a whole entry."""
    if len(set(words)) == 1:
        return words[0]
    return f"partly {next((each for each in (IN_FORCE, PENDING) if each in words), 'replaced')}"


def _of_signature(log: Log, item: Item, seq: int, now: float) -> str:
    record = log.record(item.name)
    if any(each.seq == seq for each in record.signatures_on(item, now)):
        return PENDING
    approval = record.approvals.get(item.digest)
    if approval is None or approval.seq < seq:
        return "lapsed"
    if all(each.seq != seq for each in approval.signatures):
        return "replaced"
    reason = approval_status(log, item.name, item.digest, now, as_current=False).reason
    return {Reason.OK: IN_FORCE, Reason.APPROVAL_VOID: "void"}.get(reason, reason.value)
