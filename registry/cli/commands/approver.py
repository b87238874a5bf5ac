"""The `approver` command: invitations, keys, and trust changes that wait for signatures."""

import argparse
import shlex
import time
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from registry.cli import output
from registry.cli.connecting import connect
from registry.cli.options import add_reason, add_ssh_key
from registry.cli.parser import Actions
from registry.cli.signing import add_signing, ask, effect_lines, key_from, sign_change
from registry.client.session import Session
from registry.client.settings import load_settings, parse_pin
from registry.content.review import trust_changes
from registry.content.review.describe import describe_key
from registry.core.canonical_json import Json, read_person
from registry.core.governance import Enrolled, Trust
from registry.core.log import Log
from registry.core.names import parse_digest
from registry.core.policy import Policy
from registry.core.signatures import ENROL_NAMESPACE
from registry.core.statements import Compromise, Enrol, enrolment_message
from registry.errors import InputError, NotFoundError, TimedOutError, TrustError
from registry.sdk.approve import SshKey, prove_holder, signer_for

_OWN_INVITATION_LIFETIME = "15m"
_POLL_SECONDS = 0.5
_FROM_LIST = "as `registry approver list` shows it"
_FROM_PENDING = "as `registry approver pending` shows it"


def configure_approver(parser: argparse.ArgumentParser) -> None:
    """Invite or remove people, add or retire their keys, and mark a key as compromised.

    Each change is signed into the log by as many governors as the highest quorum in the policy.
    """
    actions = Actions(parser)
    actions.add("list", handle_list)
    actions.add("pending", handle_pending)
    invite = actions.add("invite", handle_invite)
    invite.add_argument("person", metavar="PERSON", help="as approvals will show it")
    invite.add_argument("--expires", metavar="WHEN", default="7d", help="default 7d, at most 30d")
    actions.add("uninvite", handle_uninvite).add_argument(
        "id", metavar="INVITATION_ID", help=_FROM_PENDING
    )
    add_signing(actions.add("join", handle_join)).add_argument(
        "link", metavar="LINK", help="the whole link, in quotes"
    )
    add_signing(actions.add("enrol", handle_enrol)).add_argument(
        "key_id", metavar="KEY_ID", help="as its holder gave it"
    )
    add_key = add_signing(actions.add("add-key", handle_add_key))
    add_key.add_argument(
        "new_key", metavar="NEW_KEY", type=Path, nargs="?", help="the sk- key to add"
    )
    add_signing(actions.add("retire", handle_retire)).add_argument(
        "key_id", metavar="KEY_ID", help=_FROM_LIST
    )
    add_signing(actions.add("remove", handle_remove)).add_argument(
        "person", metavar="PERSON", help=_FROM_LIST
    )
    _configure_compromised(add_signing(actions.add("compromised", handle_compromised)))
    add_signing(actions.add("sign", handle_sign)).add_argument(
        "change_id", metavar="CHANGE_ID", help=_FROM_PENDING
    )
    reject = actions.add("reject", handle_reject)
    reject.add_argument("change_id", metavar="CHANGE_ID", help=_FROM_PENDING)
    add_reason(reject)
    add_ssh_key(reject)
    add_ssh_key(actions.add("sign-in", handle_sign_in))


def _configure_compromised(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key_id", metavar="KEY_ID", help=_FROM_LIST)
    parser.add_argument(
        "--since", metavar="SEQ", type=int, required=True, help="the first entry to distrust"
    )
    for flag, about in {"--keep": "stays trusted", "--void": "is distrusted too"}.items():
        about = f"a key that it helped to enrol, and that {about}"
        parser.add_argument(flag, metavar="KEY_ID", action="append", default=[], help=about)
    parser.add_argument(
        "--policy", choices=("now", "before"), help="which policy to keep, if it changed since SEQ"
    )
    parser.add_argument("--alone", action="store_true", help="your own key, without the governors")


def handle_list(args: argparse.Namespace) -> int:
    """List people and their keys, from the verified log."""
    with connect() as session:
        trust = session.log().trust
    keys = sorted(trust.keys.values(), key=lambda each: (each.person, each.seq))
    lines = []
    for person in dict.fromkeys(each.person for each in keys):
        governs = person in trust.governors
        lines.append(f"{person} (governor)" if governs else person)
        for each in (each for each in keys if each.person == person):
            lines += [f"  {each.key.id}  {_key_status(each)}", f"    {describe_key(each.key)}"]
    warnings = trust_changes.lone_key_warnings(trust)
    value = {"items": [_key_json(trust, each) for each in keys], "warnings": warnings}
    output.report(args, value, [*lines, *(f"warning: {warning}" for warning in warnings)])
    return 0


def handle_pending(args: argparse.Namespace) -> int:
    """Show half-signed trust changes, and invitations."""
    with connect() as session:
        log = session.whole_log()
        invitations = list(session.api.invitations())
    changes = trust_changes.waiting_changes(log)
    lines = []
    for effects in changes:
        lines += [*effect_lines(effects), f"next: registry approver sign {effects.id}", ""]
    for each in invitations:
        lines.append(f"Invitation {each['id']} for {each['person']}, from {each['invited_by']}:")
        unanswered = f"  open until {each['expires_at']}"
        lines.append(f"  answered by the key {each['key_id']}" if each["key"] else unanswered)
    value = {"changes": [effects.to_json() for effects in changes], "invitations": invitations}
    output.report(args, value, lines or ["No trust change or invitation is waiting."])
    return 0


def handle_invite(args: argparse.Namespace) -> int:
    """Make a one-time link at which a person offers a key. It needs an admin token."""
    with connect() as session:
        invitation = session.api.invite(args.person, args.expires)
    lines = [
        f"Send {invitation['person']} this link. It works once, until {invitation['expires_at']}.",
        *_link_lines(invitation["link"]),
        "It enrols nothing. Get the key id that they are shown, in person or on a call, then run:",
        "  registry approver enrol KEY_ID --ssh-key KEY",
    ]
    output.report(args, invitation, lines)
    return 0


def handle_uninvite(args: argparse.Namespace) -> int:
    """Withdraw an invitation, answered or not. It needs an admin token."""
    if not (args.id.isascii() and args.id.isalnum()):
        args.parser.error("give the invitation's id, as `registry approver pending` shows it")
    with connect() as session:
        invitation = session.api.withdraw_invitation(args.id)
    output.report(args, invitation, [f"Withdrew the invitation for {invitation['person']}."])
    return 0


def handle_join(args: argparse.Namespace) -> int:
    """Answer an invitation with an sk- key. It needs no token."""
    url, code = _read_link(args.link)
    key, settings = key_from(args, "the link"), load_settings(url=url, token=code)
    with connect(settings) as session:
        invitation = session.api.own_invitation()
        pin = parse_pin(str(invitation.get("pin")), "The server's answer")
        pin = settings.with_pin("the invitation", pin).pin()
        person = read_person(invitation.get("person"))
        offer = f"Offer your {describe_key(key.key)} as {person}'s key at {url}."
        output.preview(args, offer, f"  pin: {pin}")
        ask(args, "Sign the key's proof?")
        session.api.answer_invitation(_key_offer(key, pin, person))
    lines = [
        "The key waits for the governors. Give them its id, in person or on a call:",
        f"  {key.key.id}",
        f"Ask them for a token and the pin, then run: registry login {url} --pin PIN",
    ]
    output.report(args, {"url": url, "pin": pin, "person": person, "key_id": key.key.id}, lines)
    return 0


def handle_enrol(args: argparse.Namespace) -> int:
    """Enrol the key that answered an invitation. Get its id from its holder."""
    key_id = parse_digest(args.key_id)
    with connect() as session:
        for invitation in session.api.invitations():
            # The id is computed locally, so the server cannot put another key in its place.
            if invitation["key"] and _enrolment(session.log(), invitation).key.id == key_id:
                return _sign_enrolment(session, args, invitation)
    hint = "Compare the id again, with: registry approver pending"
    raise NotFoundError("No key with this id waits to be enrolled.", code="unknown_key", hint=hint)


def handle_add_key(args: argparse.Namespace) -> int:
    """Add another key of your own: this sk- key, or else a passkey made at a link.

    --ssh-key is a key of yours that is already enrolled. The link needs an admin token.
    """
    with connect() as session:
        log = session.log()
        person = signer_for(log, key_from(args, f"{session.settings.url}/people")).name
        if not log.trust.policy.governing_rule.admits(person):
            hint = f"Ask a governor to run: registry approver invite {shlex.quote(person)}"
            raise TrustError(f"{person} is not a governor.", code="not_eligible", hint=hint)
        if args.new_key is None:
            if args.yes:
                args.parser.error("a passkey's id must be compared, so --yes needs NEW_KEY")
            return _sign_enrolment(session, args, _wait_for_own_key(session, person))
        new = SshKey(args.new_key)
        output.print_err(f"First the new key proves that it is yours, {person}.")
        return _sign_enrolment(session, args, {"person": person} | _key_offer(new, log.pin, person))


def handle_retire(args: argparse.Namespace) -> int:
    """Stop a key from signing. Its past approvals stay valid."""
    with connect() as session:
        return sign_change(
            session, args, lambda log: trust_changes.retire_key(log.trust, args.key_id), "/people"
        )


def handle_remove(args: argparse.Namespace) -> int:
    """End a person's keys, sessions, invitations and tokens. Their past approvals stay valid."""
    with connect() as session:
        return sign_change(
            session,
            args,
            lambda log: trust_changes.remove_person(log.trust, args.person),
            "/people",
        )


def handle_compromised(args: argparse.Namespace) -> int:
    """Distrust what a key signed from an entry on, after showing the effects."""
    if args.alone and (args.keep or args.void or args.policy):
        args.parser.error("--alone changes nothing else, so it takes no --keep, --void or --policy")
    with connect() as session:
        return sign_change(
            session, args, lambda log: _draft_compromise(session, log, args), "/people"
        )


def handle_sign(args: argparse.Namespace) -> int:
    """Add your signature to a half-signed trust change."""
    with connect() as session:
        return sign_change(
            session,
            args,
            lambda log: trust_changes.find_proposal(log.trust, args.change_id),
            "/people",
        )


def handle_reject(args: argparse.Namespace) -> int:
    """Drop the signatures on a half-signed trust change. It takes a governor's key.

    An admin token will do instead, unless the change removes a key or a governor.
    """
    change_id = parse_digest(args.change_id)
    with connect() as session:
        holder = args.ssh_key and prove_holder(session, SshKey(args.ssh_key), f"reject {change_id}")
        answer = session.api.reject_trust_change(change_id, args.reason, holder)
    output.report(args, answer, [f"Rejected, as entry {answer['head']['seq']}."])
    return 0


def handle_sign_in(args: argparse.Namespace) -> int:
    """Get a link that signs you in to the pages, with an sk- key."""
    with connect() as session:
        key = key_from(args, f"{session.settings.url}/sign-in")
        answer = session.api.create_sign_in_link(prove_holder(session, key, "sign in"))
    output.report(args, answer, ["Open this within ten minutes. It works once:", answer["link"]])
    return 0


def _wait_for_own_key(session: Session, person: str) -> dict[str, Any]:
    invitation = session.api.invite(person, _OWN_INVITATION_LIFETIME)
    output.print_err(
        "Open this link where the new key is.", *_link_lines(invitation["link"]), "Waiting..."
    )
    while True:
        listed = {each["id"]: each for each in session.api.invitations()}
        if invitation["id"] not in listed:
            message = "The link expired, or was withdrawn, before a key answered."
            raise TimedOutError(message, hint="Run the command again.")
        if listed[invitation["id"]]["key"]:
            return listed[invitation["id"]] | {"person": person}
        time.sleep(_POLL_SECONDS)


def _link_lines(link: str) -> list[str]:
    return [
        f"  for a passkey:  {link}",
        f"  for an sk- key: registry approver join {shlex.quote(link)} --ssh-key KEY",
    ]


def _key_offer(key: SshKey, pin: str, person: str) -> Json:
    proof = key.sign(ENROL_NAMESPACE, enrolment_message(pin, person, key.key))
    return {"key": key.key.to_json(), "proof": proof}


def _enrolment(log: Log, offer: dict[str, Any]) -> Enrol:
    fields = {name: offer.get(name) for name in ("person", "key", "proof")}
    return Enrol.from_json(fields | {"after": log.trust.last_change})


def _sign_enrolment(session: Session, args: argparse.Namespace, offer: dict[str, Any]) -> int:
    return sign_change(session, args, lambda log: _enrolment(log, offer), "/people")


def _read_link(link: str) -> tuple[str, str]:
    try:
        parts = urlsplit(link.strip())
        (code,) = parse_qs(parts.query)["code"]
    except (ValueError, KeyError):
        hint = "Give the whole link in quotes, from http to the end of its code."
        raise InputError("This is not an invitation's link.", code="bad_link", hint=hint) from None
    return f"{parts.scheme}://{parts.netloc}", code


def _draft_compromise(session: Session, log: Log, args: argparse.Namespace) -> Compromise:
    trust = log.trust
    earlier = trust_changes.policy_before(log, session.log_store().entries(), args.since)
    change = Compromise(
        trust.last_change, trust_changes.find_key(trust, args.key_id).key.id, args.since
    )
    if args.alone:
        return change
    kept, void = (tuple(sorted(set(map(parse_digest, ids)))) for ids in (args.keep, args.void))
    change = change._replace(kept=kept, void=void)
    unmarked = [
        each for each in trust_changes.descendants_of(trust, change) if each.fate == "unmarked"
    ]
    if unmarked:
        listed = "".join(f"\n{each.key}  {each.person}, entry {each.seq}" for each in unmarked)
        raise InputError(
            f"Since entry {args.since}, this key helped to enrol:{listed}",
            code="bad_descendants",
            hint="Give each with --keep KEY_ID if you know its holder, or else --void KEY_ID.",
        )
    return change._replace(policy=_choose_policy(trust.policy, earlier, args))


def _choose_policy(now: Policy, earlier: Policy, args: argparse.Namespace) -> Policy:
    if args.policy is None and earlier != now:
        rows = trust_changes.settings_compared(earlier, now, whole=False)
        changed = (row for row in rows if row.before != row.after)
        listed = "".join("\n{}: {} was {}, and is {}".format(*row) for row in changed)
        raise InputError(
            f"The policy has changed since entry {args.since}:{listed}",
            code="policy_changed",
            hint="Add --policy before to go back, or --policy now to keep it.",
        )
    return earlier if args.policy == "before" else now


def _key_status(enrolled: Enrolled) -> str:
    if enrolled.compromised_since is not None:
        return f"compromised since entry {enrolled.compromised_since}"
    return f"{enrolled.state} since entry {enrolled.removed or enrolled.seq}"


def _key_json(trust: Trust, enrolled: Enrolled) -> Json:
    key = enrolled.key
    return {
        "person": enrolled.person,
        "governor": trust.policy.governing_rule.admits(enrolled.person),
        "key_id": key.id,
        "kind": key.kind,
        "label": key.label,
        "origin": key.origin,
        "state": enrolled.state,
        "enrolled": enrolled.seq,
        "removed": enrolled.removed,
        "compromised_since": enrolled.compromised_since,
    }
