"""What a reviewer is shown before signing, and the approval that is drafted from it."""

from collections.abc import Sequence
from typing import NamedTuple

from registry.bundles.secrets import refuse_secret_in
from registry.errors import ConflictError, CorruptError, InputError, NotFoundError
from registry.review import trust_changes
from registry.review.describe import describe_change
from registry.review.diff import BundleDiff, compare
from registry.review.hints import Hint, find_hints
from registry.server.auth.sessions import SessionUser
from registry.server.catalogue import store as catalogue_store
from registry.server.catalogue.search import Hit, search
from registry.server.catalogue.services import VersionStatus, list_waiting, version_status
from registry.server.catalogue.store import Version
from registry.server.context import Context, Transaction
from registry.server.log import append
from registry.server.log.store import entries_after
from registry.trust.approvals import Approval, Refusal
from registry.trust.bundle import Bundle
from registry.trust.encoding import Json
from registry.trust.governance import people_in
from registry.trust.log import Log
from registry.trust.names import Reference
from registry.trust.policy import Policy, Rule
from registry.trust.statements import BODY_TYPES, MAX_ITEMS, Approve, Item, Signer, TrustChange
from registry.trust.times import DAY, HOUR, MINUTE, parse_expiry
from registry.trust.verdict import pending_signatures

#: A page holds about this many lines. Nothing is cut short: what does not fit cannot be signed.
PAGE_LINES = 50_000
_BYTES_PER_LINE = 100
_LINES_PER_FILE = 5


class ReviewContent(NamedTuple):
    """Verified content, and how it differs from the item's base."""

    base: Bundle | None
    bundle: Bundle
    comparison: BundleDiff
    hints: list[Hint]


class Review(NamedTuple):
    """One item. `obstacle` is why this person cannot sign it from this page, if they cannot."""

    item: Item
    rated: VersionStatus
    newest: str
    rule: Rule
    signed_by: list[str]
    lifted: list[Refusal]
    has_earlier: bool
    earlier_life: int | None
    shown: ReviewContent | None = None
    obstacle: str | None = None


class Reviews(NamedTuple):
    """`after` is the last trust change: the keys and policy that these reviews were shown under."""

    after: str
    reviews: list[Review]


def prepare(
    context: Context, person: str, references: Sequence[Reference], *, roll_back: bool = False
) -> Reviews:
    """Review each reference at one head. To `roll_back` is to make older content current."""
    with context.read() as tx:
        reviews, room = [], PAGE_LINES
        for reference in references:
            review = _with_content(tx, _review(tx, person, reference, roll_back))
            if review.shown and (lines := page_lines(review.shown.comparison)) > room:
                obstacle = "too_large" if lines > PAGE_LINES else "no_room"
                review = review._replace(shown=None, obstacle=obstacle)
            elif review.shown and review.obstacle and len(references) > 1:
                review = review._replace(shown=None)
            elif review.shown:
                room -= lines
            reviews.append(review)
        return Reviews(tx.require_log().trust.last_change, reviews)


def page_lines(comparison: BundleDiff) -> int:
    """Estimate how much of a page a comparison fills. Spelled-out characters take more room."""
    lines = len(comparison.unchanged) + _LINES_PER_FILE * len(comparison.changes)
    for change in comparison.changes:
        for data in (data for hunk in change.hunks for _, data in hunk.blocks):
            width = len(data) * (4 if change.hidden else 1)
            lines += max(data.count(b"\n"), width // _BYTES_PER_LINE)
    return lines


def draft_approval(
    context: Context,
    user: SessionUser,
    after: str,
    items: Sequence[Item],
    note: str,
    expires: str,
) -> Json:
    """Draft an approval of exactly these items, which are the ones that the page showed."""
    refuse_secret_in(note, "the note")
    with context.read() as tx:
        tx.require_log().trust.require_latest(after)
        for item in items:
            _require_as_shown(tx, item)
    expiry = parse_expiry(expires, tx.now) if expires.strip() else None
    return append.draft(context, user, Approve(after, tuple(items), note.strip(), expiry))


def find_version(tx: Transaction, reference: Reference) -> Version:
    """Return the version that a reference means now."""
    name, digest = reference.name, reference.digest
    if reference.approved:
        digest = tx.require_log().record(name).current
    elif digest is None:
        digest = catalogue_store.newest_digest(tx.db, name)
    version = catalogue_store.find_version(tx.db, name, digest) if digest else None
    if version is None:
        raise NotFoundError(f"Nothing is published as {reference}.", hint="Search the catalogue.")
    return version


def _review(tx: Transaction, person: str, reference: Reference, roll_back: bool) -> Review:
    log, version = tx.require_log(), find_version(tx, reference)
    name, digest = version.name, version.digest
    newest = catalogue_store.newest_digest(tx.db, name) or digest
    item = log.item_for(name, digest, digest if roll_back else newest)
    record, rule = log.record(name), log.trust.policy.rule_for(name)
    signed = record.pending.get(item, ())
    has_signed = any(s.person == person and (s.expires or tx.now) >= tx.now for s in signed)
    return Review(
        item,
        version_status(tx, version, as_current=digest == newest),
        newest,
        rule,
        sorted(people_in(signed)),
        record.standing_refusals(digest, log.trust),
        any(each != digest and not record.lifts(each, log.trust) for each in record.approvals),
        _life_of(record.approvals.get(digest)),
        obstacle="not_eligible" if not rule.admits(person) else "signed" if has_signed else None,
    )


def _life_of(approval: Approval | None) -> int | None:
    """Return how long an approval was given for, so that a renewal is not for ever by default."""
    if approval is None or approval.expires is None:
        return None
    life = approval.expires - approval.signatures[0].time
    unit = DAY if life > DAY - HOUR else MINUTE
    return max(round(life / unit), 1) * unit


def _with_content(tx: Transaction, review: Review) -> Review:
    item = review.item
    bundle = _intact(tx, item.digest)
    if bundle is None:
        return review._replace(obstacle="purged" if review.rated.version.purged_at else "corrupt")
    base = _intact(tx, item.base) if item.base else None
    shown = ReviewContent(base, bundle, compare(base, bundle), find_hints(bundle))
    # If the base is damaged, every file is shown, and the item says that it was.
    return review._replace(item=item._replace(base=shown.comparison.base), shown=shown)


def _intact(tx: Transaction, digest: str) -> Bundle | None:
    try:
        return catalogue_store.read_bundle(tx.db, digest)
    except (CorruptError, NotFoundError):
        return None


def _require_as_shown(tx: Transaction, item: Item) -> None:
    now = tx.require_log().item_for(item.name, item.digest, None)
    if now.base and item.base is None and _intact(tx, now.base) is None:
        now = now._replace(base=None)
    if (item.base, item.lifts) != (now.base, now.lifts):
        raise ConflictError(
            f"Someone has approved or refused a version of {item.name} since this page was shown.",
            code="stale_review",
            hint="Reload the page to see that. In a batch, you can leave this bundle out instead.",
        )


# MERGED The queue and the catalogue, as the pages list them.

# The catalogue's filter for each standing. Every other standing waits for a signature.
_STATUSES = {"ok": "approved", "revoked": "refused", "rejected": "refused"}


class Waiting(NamedTuple):
    """`changed` counts files, and is None if the content is damaged."""

    rated: VersionStatus
    changed: int | None
    docs_only: bool
    signed_by: list[str]
    quorum: int
    can_sign: bool

    @property
    def is_renewal(self) -> bool:
        return self.rated.standing.reason in ("ok", "expired")


class Queue(NamedTuple):
    """`proposals` describes each half-signed trust change, and who has signed it."""

    waiting: list[Waiting]
    proposals: list[tuple[str, list[str]]]
    has_one_key: bool
    has_names: bool


def read_queue(context: Context, person: str) -> Queue:
    """Return what waits, up to as many bundles as one touch can sign."""
    found = list_waiting(context, "", MAX_ITEMS)
    with context.read() as tx:
        trust = tx.require_log().trust
        proposals = [
            (describe_change(each.change, trust), sorted(people_in(each.signatures)))
            for each in trust.proposals.values()
        ]
        return Queue(
            [_waiting(tx, person, rated) for rated in found],
            proposals,
            has_one_key=len(trust.active_keys) == 1,
            has_names=bool(catalogue_store.newest_versions(tx.db, "", 1)),
        )


def read_catalogue(context: Context, words: str, status: str, skip: int, limit: int) -> list[Hit]:
    """Return the best matches for these words, or all names, that have this status."""
    kept: list[Hit] = []
    cursor = ""
    while len(kept) < skip + limit and (hits := search(context, words, cursor=cursor)):
        kept += (hit for hit in hits if status in ("", _status(hit)))
        cursor = hits[-1].cursor
    return kept[skip : skip + limit]


def _status(hit: Hit) -> str:
    return _STATUSES.get(hit.rated.standing.reason, "waiting")


def _waiting(tx: Transaction, person: str, rated: VersionStatus) -> Waiting:
    log, name, digest = tx.require_log(), rated.version.name, rated.version.digest
    record, rule = log.record(name), log.trust.policy.rule_for(name)
    is_newest = digest != record.current or digest == catalogue_store.newest_digest(tx.db, name)
    signed_by = sorted(people_in(pending_signatures(record, digest, as_current=is_newest)))
    changed, docs_only = _extent(tx, record.base(log.trust), digest)
    can_sign = rule.admits(person) and person not in signed_by and changed is not None
    return Waiting(rated, changed, docs_only, signed_by, rule.quorum, can_sign)


def _extent(tx: Transaction, base: str | None, digest: str) -> tuple[int | None, bool]:
    """Count the changed files, and say whether all of them are docs."""
    if tx.declared(digest) is None:
        return None, False
    if base is None or tx.declared(base) is None:
        return len(catalogue_store.read_listing(tx.db, digest).files), False
    try:
        comparison = compare(
            catalogue_store.read_bundle(tx.db, base), catalogue_store.read_bundle(tx.db, digest)
        )
    except (CorruptError, NotFoundError):
        return None, False
    return len(comparison.changes), comparison.docs_only


# MERGED Reading keys and policy for the pages, and drafting changes to them for a passkey.


def current_log(context: Context) -> Log:
    with context.read() as tx:
        return tx.require_log()


def policy_before(context: Context, since: int) -> Policy:
    """Return the policy that held just before an entry."""
    with context.read() as tx:
        entries = [entry for _, entry in entries_after(tx.db, 0)]
        return trust_changes.policy_before(tx.require_log(), entries, since)


def draft(context: Context, user: SessionUser, kind: str, body: Json) -> Json:
    """Draft the very change that a page showed, unless keys or policy have changed since."""
    change = BODY_TYPES[kind].from_json(body) if kind in BODY_TYPES else None
    if not isinstance(change, TrustChange):
        raise InputError("This is not a trust change.")
    trust_changes.require_signable(current_log(context), change, Signer(user.person, user.key.id))
    return append.draft(context, user, change)
