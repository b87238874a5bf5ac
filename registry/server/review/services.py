"""What the queue and the review pages show, and the statements that they draft for a passkey."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from registry.content.bundles.secret_scan import refuse_secret_in
from registry.content.review import approval_rules, shown, trust_changes
from registry.content.review.describe import describe_change
from registry.content.review.diff import BundleDiff, compare
from registry.content.review.evidence import (
    CheckLine,
    ReportedChecks,
    approval_warnings,
    check_lines,
)
from registry.content.review.hints import Hint, find_hints
from registry.core.approvals import Refusal
from registry.core.bundle import MAX_FILES, Bundle
from registry.core.canonical_json import Json
from registry.core.governance import people_in
from registry.core.log import Log
from registry.core.names import Reference
from registry.core.policy import Policy, Rule
from registry.core.statements import (
    MAX_ITEMS,
    Approve,
    Head,
    Item,
    Pair,
    Signer,
    Statement,
    read_change,
)
from registry.core.step import read_step
from registry.core.verdict import Reason, approval_status
from registry.errors import CorruptError, NotFoundError
from registry.server.auth.sessions import SessionUser
from registry.server.catalogue import store as catalogue_store
from registry.server.catalogue.services import (
    VersionStatus,
    find_version,
    list_waiting,
    version_status,
)
from registry.server.context import Context, Transaction
from registry.server.log import append
from registry.server.log.revocations import impact_of
from registry.server.log.store import entries_after
from registry.server.review import evidence, store
from registry.server.review.changed_files import PageFiles, ShownFile
from registry.server.verdicts.services import decide_from_database

#: A batch lists at most this many files. The changes of any one bundle fit.
PAGE_FILES = 2 * MAX_FILES
_MAX_HINTS = 300
_UNREADABLE = ("purged", Reason.CORRUPT)


class ReviewContent(NamedTuple):
    """How verified content differs from the item's base, and what else is known of it.

    `checks` has a table for each report, or one without a report if there is none.
    """

    comparison: BundleDiff
    files: list[ShownFile]
    hints: list[Hint]
    more_hints: int
    checks: list[tuple[ReportedChecks | None, list[CheckLine]]]
    warnings: list[str]


class Replaced(NamedTuple):
    """The versions that `revoke_earlier` would revoke, and the approved ones that need them."""

    revoked: list[Pair]
    blocked: list[Pair]


class Review(NamedTuple):
    """One item. `blocked_reason` is why this person cannot sign it from this page, if so.

    `own_status` is that of the digest, whether or not it is the name's current one.
    """

    item: Item
    status: VersionStatus
    own_status: Reason
    newest: str
    signed_by: list[str]
    rule: Rule
    lifted: list[Refusal]
    replaced: Replaced
    earlier_lifetime: int | None
    content: ReviewContent | None
    blocked_reason: str | None


class Reviews(NamedTuple):
    """`after` is the last trust change: the keys and policy that these reviews were made under."""

    after: str
    reviews: list[Review]


class Waiting(NamedTuple):
    """`changed` counts files, and is None if the content is damaged."""

    status: VersionStatus
    changed: int | None
    docs_only: bool
    signed_by: list[str]
    quorum: int
    can_sign: bool

    @property
    def is_renewal(self) -> bool:
        return self.status.approval.reason in (Reason.OK, Reason.EXPIRED)


class Queue(NamedTuple):
    """`proposals` describes each half-signed trust change, and who has signed it."""

    waiting: list[Waiting]
    proposals: list[tuple[str, list[str]]]
    has_one_key: bool
    has_names: bool


def read_queue(context: Context, person: str) -> Queue:
    """Return what waits, up to as many bundles as one signature covers."""
    found = list_waiting(context, "", MAX_ITEMS)
    with context.read() as tx:
        trust = tx.require_log().trust
        proposals = [
            (describe_change(each.change, trust), sorted(people_in(each.signatures)))
            for each in trust.proposals.values()
        ]
        return Queue(
            [_waiting(tx, person, status) for status in found],
            proposals,
            has_one_key=len(trust.active_keys) == 1,
            has_names=bool(catalogue_store.newest_versions(tx.db, "", 1)),
        )


def prepare(
    context: Context, person: str, references: Sequence[Reference], *, roll_back: bool = False
) -> Reviews:
    """Review each reference at one head. To `roll_back` is to make older content current."""
    with context.read() as tx:
        reviews = [_review(tx, person, reference, roll_back) for reference in references]
        together = [each.item for each in reviews if not each.blocked_reason]
        files, room = PageFiles(), PAGE_FILES
        for place, review in enumerate(reviews):
            if review.blocked_reason and (len(reviews) > 1 or review.blocked_reason in _UNREADABLE):
                continue
            if (count := _count_files(tx, review.item)) > room:
                reviews[place] = review._replace(blocked_reason="no_room")
                continue
            room -= count
            content = _content(tx, review.item, files, together)
            blocked_reason = review.blocked_reason if content else Reason.CORRUPT
            reviews[place] = review._replace(content=content, blocked_reason=blocked_reason)
        return Reviews(tx.require_log().trust.last_change, reviews)


def draft_approval(
    context: Context,
    user: SessionUser,
    after: str,
    items: Sequence[Item],
    note: str,
    expires: str,
    newest: Mapping[str, str],
    stops: Sequence[Pair] | None,
) -> Json:
    """Draft an approval of exactly these items, unless what the page showed has changed.

    A roll-back gives the `newest` digest of its name. To revoke earlier versions, `stops` lists
    all that the page said this would stop.
    """
    refuse_secret_in(note, "the note")
    with context.read() as tx:
        log = tx.require_log()
        log.trust.require_latest(after)
        shown.require_unchanged(_changes(tx, items, newest, stops))
        expiry = approval_rules.choose_expiry(log, items, expires, tx.now)
        return append.draft_in(tx, user, Approve(after, tuple(items), note.strip(), expiry))


def outcome_of(context: Context, statement: Statement, approval: Approve, head: Head) -> list[str]:
    """Say what a stored approval did: how long it lasts, what it stopped and what still waits."""
    with context.read() as tx:
        log, items = tx.require_log(), approval.items
        rules = (log.trust.policy.rule_for(item.name) for item in items)
        ends = {rule.expiry(statement.time, approval.expires) for rule in rules}
        first = approval_rules.describe_expiry(min(filter(None, ends), default=None))
        sentences = [f"It holds {first}{', and for some names longer' if len(ends) > 1 else ''}."]
        revoked = [
            Pair(item.name, digest)
            for item in items
            for digest, refusals in log.record(item.name).refusals.items()
            if any(statement.seq < each.seq <= head.seq for each in refusals)
        ]
        overtaken = [
            item
            for item in items
            if item.current and catalogue_store.newest_digest(tx.db, item.name) != item.digest
        ]
        for heading, names in {
            "Revoked": [shown.label(pair) for pair in revoked],
            "That blocks": [shown.label(pair) for pair in _blocked_by(tx, revoked)],
            "Newer content is published as": [item.name for item in overtaken],
        }.items():
            sentences += [f"{heading}: {', '.join(names)}."] if names else []
        return sentences


def current_log(context: Context) -> Log:
    with context.read() as tx:
        return tx.require_log()


def policy_before(context: Context, since: int) -> Policy:
    """Return the policy that held just before an entry."""
    with context.read() as tx:
        entries = [entry for _, entry in entries_after(tx.db, 0)]
        return trust_changes.policy_before(tx.require_log(), entries, since)


def draft_change(context: Context, user: SessionUser, kind: str, body: Json) -> Json:
    """Draft the trust change that a page showed, unless keys or policy have changed since."""
    change = read_change(kind, body)
    trust_changes.require_signable(current_log(context), change, Signer(user.person, user.key.id))
    return append.draft(context, user, change)


def _review(tx: Transaction, person: str, reference: Reference, roll_back: bool) -> Review:
    log, version = tx.require_log(), find_version(tx, reference)
    name, digest, record = version.name, version.digest, log.record(version.name)
    newest, read = catalogue_store.newest_digest(tx.db, name) or digest, _reader(tx)
    item, _ = approval_rules.item_to_sign(
        log, name, digest, digest if roll_back else newest, read, tx.now
    )
    progress = approval_rules.progress(log, item, tx.now)
    blocked_reason = progress.blocked_reason(person)
    if tx.requirements(digest) is None:
        blocked_reason = "purged" if version.purged_at else Reason.CORRUPT
    return Review(
        item,
        version_status(tx, version, as_current=digest == newest),
        approval_status(log, name, digest, tx.now, as_current=False).reason,
        newest,
        *progress,
        record.standing_refusals(digest, log.trust),
        _replaced(tx, [item]),
        approval_rules.earlier_lifetime(log, item),
        None,
        blocked_reason,
    )


def _count_files(tx: Transaction, item: Item) -> int:
    digests = filter(None, (item.base, item.digest))
    listings = (catalogue_store.read_listing(tx.db, each) for each in digests)
    return len({file.path for listing in listings for file in listing.files})


def _content(
    tx: Transaction, item: Item, page: PageFiles, together: Sequence[Item]
) -> ReviewContent | None:
    if (bundle := approval_rules.read_intact(_reader(tx), item.digest)) is None:
        return None
    base, version = _reader(tx)(item.base) if item.base else None, Pair(item.name, item.digest)
    comparison, hints, step = compare(base, bundle), find_hints(bundle), read_step(bundle)
    new = {change.new.digest for change in comparison.changes if change.new}
    for name, digest in evidence.approved_holders(tx, version, new):
        with suppress(CorruptError, NotFoundError):
            page.origins.add_approved(name, catalogue_store.read_listing(tx.db, digest))
    files = list(page.show(item.name, base, bundle, comparison, hints))
    reports = store.reports_of(tx.db, version)
    health = decide_from_database(tx, Reference(item.name, approved=True)).health
    log = tx.require_log()
    return ReviewContent(
        comparison._replace(changes=[each.change for each in files]),
        files,
        hints[:_MAX_HINTS],
        len(hints[_MAX_HINTS:]),
        [(each, check_lines(step, each.checks)) for each in reports]
        or [(None, check_lines(step, ()))],
        list(approval_warnings(log, item, (bundle, step), reports, health, together, tx.now)),
    )


def _replaced(tx: Transaction, items: Sequence[Item]) -> Replaced:
    revoked = approval_rules.replaced_by(tx.require_log(), items)
    return Replaced(revoked, _blocked_by(tx, revoked))


def _blocked_by(tx: Transaction, revoked: Sequence[Pair]) -> list[Pair]:
    dependents = impact_of(tx, revoked).dependents if revoked else []
    return [Pair(each.name, each.digest) for each in dependents]


def _changes(
    tx: Transaction, items: Sequence[Item], seen: Mapping[str, str], stops: Sequence[Pair] | None
) -> Iterator[str]:
    log = tx.require_log()
    for item in items:
        fresh = log.item_for(item.name, item.digest, None)
        if (
            fresh.base
            and not item.base
            and approval_rules.read_intact(_reader(tx), fresh.base) is None
        ):
            fresh = fresh._replace(base=None)
        yield from shown.item_changes(log, item, fresh)
        newest = catalogue_store.newest_digest(tx.db, item.name)
        yield from shown.newest_changes(
            log, item, newest, seen.get(item.name), roll_back=bool(seen)
        )
    if stops is not None:
        revoked, blocked = _replaced(tx, items)
        for pair in sorted({*revoked, *blocked}.difference(stops)):
            yield f"Revoking the other versions would also stop {shown.label(pair)}."


def _waiting(tx: Transaction, person: str, status: VersionStatus) -> Waiting:
    log, name, digest = tx.require_log(), status.version.name, status.version.digest
    newest = catalogue_store.newest_digest(tx.db, name)
    item, base = approval_rules.item_to_sign(log, name, digest, newest, _reader(tx), tx.now)
    progress = approval_rules.progress(log, item, tx.now)
    changed, docs_only = _count_changes(tx, base, digest)
    can_sign = changed is not None and progress.blocked_reason(person) is None
    return Waiting(status, changed, docs_only, progress.signed_by, progress.rule.quorum, can_sign)


def _count_changes(tx: Transaction, base: Bundle | None, digest: str) -> tuple[int | None, bool]:
    """Count the changed files, and say whether all of them are docs."""
    if tx.requirements(digest) is None:
        return None, False
    if base is None:
        return len(catalogue_store.read_listing(tx.db, digest).files), False
    if (bundle := approval_rules.read_intact(_reader(tx), digest)) is None:
        return None, False
    comparison = compare(base, bundle)
    return len(comparison.changes), comparison.docs_only


def _reader(tx: Transaction) -> approval_rules.ReadBundle:
    return partial(catalogue_store.read_bundle, tx.db)
