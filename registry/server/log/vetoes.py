"""Rejecting a half-signed trust change, and who may do so.

A rejection is unsigned, so replay cannot tell who made it and accepts every one. These are the
server's conditions on new entries: a log that is already written keeps its meaning.
"""

from collections.abc import Sequence

from registry.content.review.shown import require_unchanged
from registry.content.review.trust_changes import removed_by
from registry.core.governance import Trust, is_own_marking, people_in
from registry.core.statements import Compromise, Enrol, Head, Refuse, Statement, TrustChange
from registry.errors import ConflictError, ForbiddenError, NotFoundError
from registry.server.auth import store as auth_store
from registry.server.auth.tokens import Caller
from registry.server.context import Context, Transaction
from registry.server.log.revocations import append_refusal, valid_note

_AS_GOVERNOR = "A governor can reject it on the People page, or by adding --ssh-key KEY."


def reject(
    context: Context, caller: Caller, proposal: str, note: str, shown: Sequence[str] | None = None
) -> Head:
    """Drop the signatures on a half-signed trust change, unless its signers are not as `shown`."""
    with context.write() as tx:
        waiting = tx.require_log().trust.proposals.get(proposal)
        if waiting and shown is not None:
            new = sorted(people_in(waiting.signatures).difference(shown))
            require_unchanged(f"{person} has signed it too." for person in new)
        return reject_in(tx, caller, proposal, note)


def reject_in(tx: Transaction, caller: Caller, proposal: str, note: str) -> Head:
    # Asking for the empty name refuses a token that is limited to a prefix.
    caller.require("revoke", "")
    log = tx.require_log()
    if proposal not in log.trust.proposals:
        raise NotFoundError(
            "No such trust change is waiting for signatures.",
            hint="It was completed or rejected, or it lapsed. The log says which.",
        )
    require_veto(tx, caller, log.trust, log.trust.proposals[proposal].change)
    return append_refusal(
        tx, caller, log, Refuse("rejected", valid_note(note), (), (proposal,))
    ).head


def require_veto(tx: Transaction, caller: Caller, trust: Trust, change: TrustChange) -> None:
    """Refuse anyone but a governor whom the change does not remove.

    An admin token counts as a governor, except against a removal: the person being removed may hold
    it.
    """
    removed = removed_by(trust, change)
    if "admin" not in caller.scopes or _people_behind(tx, caller, trust) - trust.governors:
        message = "Only a governor can reject a trust change."
        raise ForbiddenError(message, code="not_governor", hint=_AS_GOVERNOR)
    if removed and caller.key is None:
        message = "A token cannot reject a removal, since the person removed may hold it."
        raise ForbiddenError(message, code="key_needed", hint=_AS_GOVERNOR)
    if caller.name in removed:
        message = "You cannot reject a change that removes you or one of your keys."
        raise ForbiddenError(message, code="own_removal", hint="Another governor can.")


def admit(tx: Transaction, caller: Caller, trust: Trust, statement: Statement) -> None:
    """Refuse a new entry that would bypass these rules. `trust` is the state just before it."""
    body = statement.body
    if isinstance(body, Refuse):
        for proposal in trust.proposals.keys() & set(body.proposals):
            require_veto(tx, caller, trust, trust.proposals[proposal].change)
    elif isinstance(body, Enrol):
        _require_not_withdrawn(tx, trust, body)
    elif isinstance(body, Compromise) and is_own_marking(body):
        _require_no_stalling(trust, body)


def _people_behind(tx: Transaction, caller: Caller, trust: Trust) -> set[str]:
    """Return the enrolled people who are the caller, or who own or made the calling token."""
    if caller.key is not None:
        return {caller.name}
    tokens = (each for each in auth_store.all_tokens(tx.db) if each.id == caller.id)
    names = (name for each in tokens for name in (each.owner, each.made_by) if name)
    return set(filter(None, map(trust.spelling_of, names)))


def _require_not_withdrawn(tx: Transaction, trust: Trust, change: Enrol) -> None:
    offers = [
        each
        for each in auth_store.all_invitations(tx.db)
        if each.pin == trust.pin and each.key and each.key.id == change.key.id
    ]
    if offers and all(each.withdrawn_at for each in offers):
        raise ConflictError(
            "The invitation that this key answered has been withdrawn.",
            code="invitation_withdrawn",
            hint="To enrol the key after all, make a new invitation.",
        )


def _require_no_stalling(trust: Trust, marking: Compromise) -> None:
    """Keep a person from stalling their own removal by marking a key as compromised.

    Marking drops every half-signed change. So while a change would remove them or a key of theirs,
    they may mark only an active key that it would end anyway.
    """
    marked = trust.keys[marking.key]
    for change, _ in trust.proposals.values():
        is_ended_anyway = marked.removed is None and marked in trust.keys_ended_by(change)
        if marked.person in removed_by(trust, change) and not is_ended_anyway:
            raise ConflictError(
                f"This would drop the signatures on a change that removes {marked.person} or a key "
                "of theirs.",
                code="own_removal",
                hint="Ask the governors to settle that change first, or to mark this key.",
            )
