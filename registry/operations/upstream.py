"""Following a Git repository: its bundles with an overlay, their sources, and what is gone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from registry.bundles.source import Source, parse_source
from registry.bundles.tree import LeftOut
from registry.bundles.warnings import BundleWarning, Topic, import_warning
from registry.client.session import Session
from registry.errors import InputError
from registry.operations.bundle_tree import BundleTree, Location
from registry.operations.checkout import Checkout
from registry.operations.overlay import Overlay, overlay_base
from registry.packages.installers import PackagesError
from registry.packages.locking import lock_packages
from registry.packages.node_lock import LOCK_FILE as NODE_LOCK_FILE
from registry.trust.bundle import Bundle
from registry.trust.names import parse_name
from registry.trust.verdict import REVOKED_OR_REJECTED, Reason


class Given(NamedTuple):
    """A version that the repository once gave, with its approval's status by the server's word."""

    name: str
    digest: str
    path: str
    status: str


class Gone(NamedTuple):
    """A name that the source no longer has. It is `live` while it may run, or waits for review."""

    name: str
    path: str
    live: bool


class UpstreamTree(BundleTree):
    """The bundles of a commit below a subfolder, with an overlay's files laid over them."""

    _is_contained = True

    def __init__(
        self,
        checkout: Checkout,
        subfolder: Path,
        overlay: Path | None,
        *,
        scripts: bool = False,
        libraries: Sequence[Path] = (),
        follow_links: bool = False,
    ) -> None:
        root = (checkout.folder / subfolder).resolve()
        if not (root.is_relative_to(checkout.folder) and root.is_dir()):
            message = f"{checkout.url} has no folder {str(subfolder)!r} at {checkout.commit[:12]}."
            raise InputError(message, code="no_such_path", hint="Give --path from its top.")
        self._checkout, self._subfolder = checkout, root.relative_to(checkout.folder)
        self.source = Source(checkout.url, checkout.commit, str(self._subfolder))
        self.overlay = overlay and Overlay(overlay_base(overlay, self._subfolder, root), root)
        super().__init__(root, scripts=scripts, libraries=libraries, follow_links=follow_links)
        self._absent = {
            Path(path).relative_to(self._subfolder): why
            for path, why in checkout.absent
            if Path(path).is_relative_to(self._subfolder)
        }
        self._lock_errors: dict[Location, InputError | PackagesError] = {}
        self._lock_warnings: dict[Location, list[BundleWarning]] = {}
        self._report_unused()

    def read(self, location: Location) -> tuple[Bundle, list[LeftOut]]:
        if location in self._lock_errors:
            raise self._lock_errors[location]
        return super().read(location)

    def place_of(self, _: Location, /) -> None:
        """Git is never run among fetched files, which could pose as a repository with settings."""

    def source_of(self, location: Location, /) -> Source | None:
        path = str(self._subfolder / location.path)
        return parse_source(self.source.url, self.source.commit, path)

    def warnings_for(self, location: Location, /) -> list[BundleWarning]:
        remarks = {
            path: f"is {why}, which sync does not fetch" for path, why in self._absent.items()
        }
        for path in self.overlay.hiding if self.overlay else ():
            # Locking starts from upstream's own lock, so that one is followed and not hidden.
            if not (path.name == NODE_LOCK_FILE and location in self._lock_warnings):
                remarks[path] = "of the overlay hides upstream's, and any change to it"
        own = (f"{path} {remark}." for path, remark in remarks.items() if location.holds(path))
        warnings = [BundleWarning(Topic.CONTENT, each) for each in own]
        return warnings + self._lock_warnings.get(location, [])

    def lock_packages(self, *, keep: bool) -> Iterator[Location]:
        """Lock each bundle's packages, and yield it. With `keep`, save the locks in the overlay.

        Inner bundles go first, since their locks are part of the outer one. A bundle that cannot
        be locked fails when it is read.
        """
        for location in sorted(self.locations, key=lambda each: -len(each.path.parts)):
            try:
                if self.overlay and not location.files:
                    self._lock(location, self.overlay, keep=keep)
            except (InputError, PackagesError) as error:
                self._lock_errors[location] = error
            yield location

    def given(self, session: Session) -> list[Given]:
        """Return the versions that were published from this repository."""
        return [
            Given(parse_name(each["name"]), each["digest"], each["source"]["path"], each["status"])
            for each in session.api.versions_from(self.source.url)
        ]

    def gone(self, session: Session, given: list[Given], prefix: str) -> list[Gone]:
        """Return the names under a prefix whose paths, below this root, hold no bundle now."""
        by_name = defaultdict(list)
        for each in given:
            if each.name.startswith(f"{prefix}/" if prefix else ""):
                by_name[each.name].append(each)
        present = {self._subfolder / each.path for each in self.locations}
        return [
            Gone(name, versions[0].path, _is_live(session, versions))
            for name, versions in sorted(by_name.items())
            if all(self._is_gone(Path(each.path), present) for each in versions)
        ]

    def _lock(self, location: Location, overlay: Overlay, *, keep: bool) -> None:
        bundle, _ = self.read(location)
        locking = lock_packages(bundle, upstream=overlay.upstream_of(location.path, bundle))
        for path, data in locking.files.items():
            overlay.add(location.path / path, data, keep=keep)
        warnings = [BundleWarning(Topic.CONTENT, each) for each in locking.warnings]
        # Publishing warns of the imports of a kind that has no lock at all.
        kinds = {each.kind for each in locking.packages}
        if unprovided := [each for each in locking.unprovided if each.kind in kinds]:
            warnings.append(import_warning(unprovided))
        self._lock_warnings[location] = warnings

    def _is_gone(self, path: Path, present: set[Path]) -> bool:
        if path in present or not path.is_relative_to(self._subfolder):
            return False
        # A loose script is still there, though this sync may not look for scripts.
        return not (self._checkout.folder / path).is_file()

    def _report_unused(self) -> None:
        def is_used(path: Path) -> bool:
            in_library = any(map(path.is_relative_to, self.libraries))
            return in_library or any(each.holds(path) for each in self.locations)

        self.skipped += [LeftOut(str(p), why) for p, why in self._absent.items() if not is_used(p)]
        if self.overlay:
            # A file at the top, such as .registryignore, may be meant for the sync itself.
            for path in (p for p in self.overlay.covered if p.parent.parts and not is_used(p)):
                self.overlay.skip(path, "no bundle holds that path")
            self.skipped += self.overlay.skipped


def _is_live(session: Session, versions: list[Given]) -> bool:
    """Revoking a name covers what is approved or newest, and not versions that were passed over."""
    if any(each.status == Reason.OK for each in versions):
        return True
    newest = session.api.check(versions[0].name).get("digest")
    return any(v.digest == newest and v.status not in REVOKED_OR_REJECTED for v in versions)
