"""Finding the approved bundles that hold a package."""

import re
import time
from typing import NamedTuple

from registry.client.session import Session
from registry.content.bundles.packages import Package, locked_packages, normal_name
from registry.core.step import read_step
from registry.core.verdict import Reason, approval_status
from registry.errors import CorruptError, InputError, NotFoundError


class PackageUse(NamedTuple):
    """A package of an approved digest. One that is not `current` still runs when asked for."""

    name: str
    digest: str
    current: bool
    package: Package


def matches(package: Package, wanted: str | None) -> bool:
    """Say whether a package is `NAME`, `NAME==VERSION` or `NAME@VERSION`. None matches any."""
    if wanted is None:
        return True
    name, *version = re.split(r"\s*==\s*|(?<=.)@", wanted.strip().removeprefix("npm:"), maxsplit=1)
    if not re.fullmatch(r"[\w@./~-]+", name):
        hint = "Give a name, or one version: pypdf, pypdf==5.1.0 or ws@8.18.0."
        raise InputError(f"{wanted!r} is not a package.", code="bad_requirement", hint=hint)
    is_named = normal_name(package.kind, name).lower() == package.name.lower()
    return is_named and version in ([], [package.version])


def approved_usage(session: Session, wanted: str | None) -> tuple[list[PackageUse], list[str]]:
    """Return each use by a digest that the verified log approves, and what could not be read."""
    log, now = session.whole_log(), time.time()
    found, unread = [], []
    for name, record in sorted(log.records.items()):
        for digest in record.approvals:
            if approval_status(log, name, digest, now, as_current=False).reason != Reason.OK:
                continue
            try:
                bundle = session.bundle(digest)
                packages = locked_packages(bundle, read_step(bundle))
            except (CorruptError, InputError, NotFoundError) as error:
                unread.append(f"{name}@{digest} was not searched. {error.message}")
                continue
            current = digest == record.current
            found += [PackageUse(name, digest, current, p) for p in packages if matches(p, wanted)]
    return found, unread
