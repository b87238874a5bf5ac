"""The approval rules that the terminal, the queue and the review page share.

They say which digest a reference means, which item approving it would sign, who has signed that
item, and who may still sign it. A verdict counts the same signatures, through
`NameState.signatures_on`.
"""

from collections.abc import Callable
from typing import NamedTuple

from registry.errors import CorruptError, NotFoundError
from registry.trust.bundle import Bundle
from registry.trust.governance import people_in
from registry.trust.log import Log
from registry.trust.names import Reference
from registry.trust.policy import Rule
from registry.trust.statements import Item

ReadBundle = Callable[[str], Bundle]


class Progress(NamedTuple):
    """Who has signed an item, and the rule that says how many must."""

    signed_by: list[str]
    rule: Rule

    def blocked_reason(self, person: str) -> str | None:
        """Return `not_eligible` or `signed`, or None if this person's signature would count."""
        if not self.rule.admits(person):
            return "not_eligible"
        return "signed" if person in self.signed_by else None


def resolve(log: Log, reference: Reference, newest: str | None) -> str | None:
    """Return the digest that a reference means, given the name's newest digest."""
    return log.record(reference.name).current if reference.approved else reference.digest or newest


def item_to_sign(
    log: Log, name: str, digest: str, newest: str | None, read: ReadBundle
) -> tuple[Item, Bundle | None]:
    """Return the item that approves this digest now, and the bundle to show its diff against.

    If that base is lost or damaged, the reviewer sees every file, so the item names no base.
    """
    item = log.item_for(name, digest, newest)
    base = read_intact(read, item.base) if item.base else None
    return item._replace(base=base.digest if base else None), base


def progress(log: Log, item: Item, now: float) -> Progress:
    """Return how far an item is towards its quorum. Expired signatures do not count."""
    signatures = log.record(item.name).signatures_on(item, now)
    return Progress(sorted(people_in(signatures)), log.trust.policy.rule_for(item.name))


def read_intact(read: ReadBundle, digest: str) -> Bundle | None:
    """Return a bundle, or None if it is missing, purged or damaged."""
    try:
        return read(digest)
    except (CorruptError, NotFoundError):
        return None
