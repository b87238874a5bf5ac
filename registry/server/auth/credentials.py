"""The sessions, invitations and tokens that end when a trust change removes a key or a person."""

from collections.abc import Iterator
from typing import NamedTuple

from registry.content.review.trust_changes import Credential
from registry.core.governance import Trust
from registry.core.names import short
from registry.core.statements import Compromise, TrustChange
from registry.core.times import format_optional_time, format_time
from registry.server.auth import store
from registry.server.auth.store import BrowserSession, Invitation, Token
from registry.server.auth.tokens import Caller, revoke
from registry.server.context import Context, Transaction


class Credentials(NamedTuple):
    sessions: list[BrowserSession]
    invitations: list[Invitation]
    tokens: list[Token]


def ended_by(tx: Transaction, change: TrustChange, after: Trust) -> Credentials:
    """Return the credentials that a trust change ends. `after` is the trust that it leads to.

    A key's sessions end with the key. Removing a person's last key ends all that they own or made.
    Marking a key as compromised ends all that the key may have made.
    """
    keys = after.keys_ended_by(change)
    gone = {each.person for each in keys if not after.keys_of(each.person)}
    stolen = keys if isinstance(change, Compromise) else []
    # Tokens from release 0.1 name their maker, but not the key.
    makers = {(each.person, key) for each in stolen for key in (each.key.id, None)}
    everything = store.all_tokens(tx.db)
    ids = {
        token.id
        for token in everything
        if {after.spelling_of(token.owner or ""), token.made_by} & gone
        or (token.made_by, token.made_with) in makers
    }
    while made := {token.id for token in everything if token.made_with in ids} - ids:
        ids |= made
    inviters = gone | {each.person for each in stolen}
    inviters |= {f"token {token.name}" for token in everything if token.id in ids}
    return Credentials(
        store.live_sessions(tx.db, [each.key.id for each in keys], tx.now),
        [
            each
            for each in store.all_invitations(tx.db)
            if each.is_pending(after, tx.now)
            and (each.person in gone or each.invited_by in inviters)
        ],
        [token for token in everything if token.id in ids and token.state(tx.now) == "active"],
    )


def end(tx: Transaction, actor: str, credentials: Credentials) -> None:
    for session in credentials.sessions:
        store.end_session(tx.db, session.hash)
    for invitation in credentials.invitations:
        withdraw(tx, actor, invitation)
    for token in credentials.tokens:
        revoke(tx, actor, token)


def withdraw(tx: Transaction, actor: str, invitation: Invitation) -> None:
    store.mark_withdrawn(tx.db, invitation.id, tx.now)
    tx.record_event(actor, "invitation.withdraw", f"{invitation.person} ({invitation.id})")


def preview(context: Context, caller: Caller, change: TrustChange) -> list[Credential]:
    """List what a change would end. For all but an admin, sessions and tokens are only counted."""
    with context.read() as tx:
        log = tx.require_log()
        ended = ended_by(tx, change, log.trust.applied(change, log.head.seq + 1))
    invitations = [
        Credential("invitation", f"for {each.person}", f"made by {each.invited_by}")
        for each in ended.invitations
    ]
    if "admin" in caller.scopes:
        return [*_describe_sessions(ended), *invitations, *_describe_tokens(ended)]
    counts = {"session": len(ended.sessions), "token": len(ended.tokens)}
    hidden = "an admin can see which"
    return invitations + [Credential(k, f"{n} in all", hidden) for k, n in counts.items() if n]


def _describe_sessions(ended: Credentials) -> Iterator[Credential]:
    for each in ended.sessions:
        detail = f"at {each.origin}, until {format_time(each.expires_at)}"
        yield Credential("session", f"of the key {short(each.key)}", detail)


def _describe_tokens(ended: Credentials) -> Iterator[Credential]:
    for token in ended.tokens:
        used = format_optional_time(token.last_used_at)
        detail = f"{', '.join(token.scopes)}; {f'last used {used}' if used else 'never used'}"
        yield Credential("token", f"{token.name} ({token.id})", detail)
