"""The catalogue, a bundle's files, and the page of each name with its docs and plots of runs."""

import posixpath
import shlex
from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote, unquote

from fastapi import Query, Request, Response
from markdown_it.token import Token
from markupsafe import Markup

from registry.bundles.file_types import MARKDOWN_SUFFIXES, suffix_of
from registry.bundles.metadata import main_doc, read_front_matter
from registry.bundles.scripts import scripts_in
from registry.bundles.step import Step, read_step
from registry.errors import NotFoundError
from registry.review.approvals import read_intact
from registry.review.diff import compare
from registry.server.catalogue import store
from registry.server.catalogue.markdown import parse_markdown, render_markdown
from registry.server.catalogue.search import Hit, search
from registry.server.catalogue.services import VersionStatus, find_version, version_status
from registry.server.catalogue.store import Dependent, dependents_of
from registry.server.context import Context, Transaction
from registry.server.http.pages import page_router, render
from registry.server.http.routing import NumberCursor, TextCursor, TheContext
from registry.server.log.revocations import Impact, covered_by, impact_of
from registry.server.review import services as review_services
from registry.server.review.pages import Highlighter
from registry.server.runs import services as runs_services
from registry.server.runs.store import StoredReceipt
from registry.server.verdicts import store as verdicts_store
from registry.server.verdicts.services import decide_from_database
from registry.text.encoding import decode
from registry.text.escape import escape_lines
from registry.trust.approvals import NameState
from registry.trust.bundle import Bundle, File
from registry.trust.names import Reference, parse_digest, parse_name
from registry.trust.statements import Pair
from registry.trust.verdict import Decision, Reason, approval_status

MAX_RENDERED_BYTES = 100_000

_NAMES_PER_PAGE, _VERSIONS_PER_PAGE, _HEALTH_RESULTS = 100, 20, 5
_MIN_SLOTS, _MAX_SLOTS = 20, 50
# Even the quickest run gets a visible bar.
_MIN_BAR_HEIGHT = 2
# The catalogue's filter for each reason. Every other reason is "waiting".
_FILTERS = {Reason.OK: "approved", Reason.REVOKED: "refused", Reason.REJECTED: "refused"}

router = page_router()


class Pin(NamedTuple):
    """One end of a dependency. It is outdated if the needed name has moved to another digest."""

    name: str
    pinned: str
    reason: str
    is_outdated: bool


class Profile(NamedTuple):
    """A name as its newest content describes it. `bundle` is None if that is damaged or purged."""

    newest: VersionStatus
    verdict: Decision
    record: NameState
    versions: list[VersionStatus]
    bundle: Bundle | None
    step: Step
    docs: File | None
    scripts: list[str]
    results: list[verdicts_store.Result]
    needs: list[Pin]
    needed_by: list[Pin]


class Revocation(NamedTuple):
    """The versions that a revocation would cover, and what else it would stop."""

    covered: list[VersionStatus]
    impact: Impact


class Docs(NamedTuple):
    """A bundle's docs for reading. A review shows their exact bytes instead."""

    html: Markup
    encoding_warning: str | None


class Bar(NamedTuple):
    """`height` is in hundredths of the tallest bar."""

    receipt: StoredReceipt
    time: str
    height: float


class Plot(NamedTuple):
    title: str
    bars: list[Bar]
    slots: int
    median: str
    longest: str


class Runs(NamedTuple):
    """`outcomes` also counts refusals, which have no time worth plotting."""

    outcomes: list[tuple[str, int]]
    plots: list[Plot]


@router.get("/catalogue")
def catalogue(
    request: Request,
    context: TheContext,
    q: TextCursor = "",
    status: Literal["", "approved", "waiting", "refused"] = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    found = _search(context, q, status, (page - 1) * _NAMES_PER_PAGE, _NAMES_PER_PAGE + 1)
    asked = {"q": q, "status": status, "page": page}
    return render(
        request,
        "catalogue.html",
        found=found[:_NAMES_PER_PAGE],
        has_more=len(found) > _NAMES_PER_PAGE,
        asked=asked,
    )


@router.get("/catalogue/{name:path}")
def name_page(
    request: Request, context: TheContext, name: str, before: NumberCursor = None
) -> Response:
    profile = read_profile(context, parse_name(name), before)
    docs = render_docs(profile.bundle, profile.docs) if profile.bundle and profile.docs else None
    shared = {"commands": _run_commands(profile), "most": _VERSIONS_PER_PAGE}
    runs = plot_runs(runs_services.recent_runs(context, profile.newest.version.name, _MAX_SLOTS))
    return render(request, "name.html", profile=profile, docs=docs, runs=runs, **shared)


@router.get("/files/{digest}/{path:path}")
def file_page(request: Request, context: TheContext, digest: str, path: str) -> Response:
    digest = parse_digest(digest)
    file = read_bundle_file(context, digest, path)
    whole = compare(None, Bundle([file]))
    fits = review_services.page_lines(whole) <= review_services.PAGE_LINES
    hunks = Highlighter().hunks(whole.changes[0].hunks, None, file) if fits else None
    return render(request, "file.html", bundle_digest=digest, change=whole.changes[0], hunks=hunks)


@router.get("/download/{digest}/{path:path}")
def download(context: TheContext, digest: str, path: str) -> Response:
    """Serve raw bytes as an attachment, so that a browser never renders them on this origin."""
    file = read_bundle_file(context, parse_digest(digest), path)
    disposition = f"attachment; filename*=UTF-8''{quote(posixpath.basename(file.path))}"
    headers = {"Content-Disposition": disposition}
    return Response(file.data, headers=headers, media_type="application/octet-stream")


def read_profile(context: Context, name: str, before: int | None) -> Profile:
    """Describe a name, with one more than a page of the versions that precede number `before`."""
    with context.read() as tx:
        newest = find_version(tx, Reference(name))
        bundle = read_intact(partial(store.read_bundle, tx.db), newest.digest)
        step = read_step(bundle) if bundle else Step()
        docs_path = doc.path if bundle and (doc := main_doc(bundle)) else None
        versions = store.versions_of(tx.db, name, before, _VERSIONS_PER_PAGE + 1)
        dependents = {each.name: each for each in _in_use(tx, dependents_of(tx.db, name, None))}
        return Profile(
            version_status(tx, newest),
            decide_from_database(tx, Reference(name)),
            tx.require_log().record(name),
            [
                version_status(tx, each, as_current=each.digest == newest.digest)
                for each in versions
            ],
            bundle,
            step,
            bundle.get(docs_path) if bundle and docs_path else None,
            scripts_in(bundle) if bundle else [],
            verdicts_store.results_of(tx, newest.name, newest.digest, None, _HEALTH_RESULTS),
            [_pin(tx, n.name, Pair(n.name, n.digest or "")) for n in step.needs.steps.values()],
            [_pin(tx, each.name, Pair(name, each.pinned)) for each in dependents.values()],
        )


def preview_revocation(context: Context, reference: Reference) -> Revocation:
    with context.read() as tx:
        pairs = covered_by(tx, str(reference))
        versions = (find_version(tx, Reference(*pair)) for pair in pairs)
        covered = [version_status(tx, version, as_current=False) for version in versions]
        return Revocation(covered, impact_of(tx, pairs))


def read_bundle_file(context: Context, digest: str, path: str) -> File:
    with context.read() as tx:
        for listed in store.read_listing(tx.db, digest).files:
            if listed.path == path:
                return File(path, store.read_blob(tx.db, listed.digest), listed.executable)
    raise NotFoundError("This bundle has no such file.")


def plot_runs(latest_first: Sequence[StoredReceipt]) -> Runs:
    outcomes = Counter(receipt.outcome for receipt in latest_first).most_common()
    ran = [receipt for receipt in reversed(latest_first) if receipt.outcome != "refused"]
    series = {
        "Time in the step": [receipt.seconds["execution"] for receipt in ran],
        "Overhead": [receipt.overhead for receipt in ran],
    }
    return Runs(outcomes, [_plot(title, ran, times) for title, times in series.items() if times])


def render_docs(bundle: Bundle, file: File) -> Docs | None:
    """Render docs with no raw HTML and no images, or return None if they are too long."""
    if len(file.data) > MAX_RENDERED_BYTES:
        return None
    decoded = decode(file.data)
    text = decoded.text.replace("\r\n", "\n")
    if suffix_of(file.path) not in MARKDOWN_SUFFIXES:
        return Docs(Markup("<pre>{}</pre>").format(escape_lines(text)), decoded.warning)
    tokens = parse_markdown(read_front_matter(text).body)
    if tokens is None:
        return None
    for token in tokens:
        # The CSP forbids inline styles, and the page has the first two levels of heading.
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        for child in token.children or ():
            if child.type == "link_open":
                _rewrite_link(child, bundle, file)
    # Escape last, because rendering turns an entity such as &#x202E; into a character.
    html = escape_lines(render_markdown(tokens))
    return Docs(Markup(html), decoded.warning)


def _search(context: Context, words: str, status: str, skip: int, limit: int) -> list[Hit]:
    """Return the best matches for these words, or all names, that pass the status filter."""
    matches: list[Hit] = []
    cursor = ""
    while len(matches) < skip + limit and (hits := search(context, words, cursor=cursor)):
        matches += (
            h
            for h in hits
            if status in ("", _FILTERS.get(h.version_status.approval.reason, "waiting"))
        )
        cursor = hits[-1].cursor
    return matches[skip : skip + limit]


def _in_use(tx: Transaction, dependents: list[Dependent]) -> list[Dependent]:
    """Keep the versions that a bare name or `@approved` can mean."""
    log = tx.require_log()
    return [
        each
        for each in dependents
        if each.digest in (log.record(each.name).current, store.newest_digest(tx.db, each.name))
    ]


def _pin(tx: Transaction, label: str, needed: Pair) -> Pin:
    log = tx.require_log()
    reason = approval_status(log, *needed, tx.now, as_current=False).reason
    current = log.record(needed.name).current
    return Pin(label, needed.digest, reason, current not in (None, needed.digest))


def _plot(title: str, ran: list[StoredReceipt], times: list[float]) -> Plot:
    top = max(times) or 1
    bars = [
        Bar(receipt, _format_seconds(seconds), max(round(100 * seconds / top, 1), _MIN_BAR_HEIGHT))
        for receipt, seconds in zip(ran, times, strict=True)
    ]
    slots = max(len(bars), _MIN_SLOTS)
    return Plot(title, bars, slots, _format_seconds(median(times)), _format_seconds(max(times)))


def _format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def _rewrite_link(link: Token, bundle: Bundle, docs: File) -> None:
    """Keep a link only if it leads to the web or to a file of the bundle."""
    target = str(link.attrs.pop("href"))
    relative = unquote(target.partition("#")[0])
    path = posixpath.normpath(posixpath.join(posixpath.dirname(docs.path), relative))
    if target.startswith(("https://", "http://")):
        link.attrs.update(href=target, rel="nofollow noopener", title=target)
    elif bundle.get(path):
        link.attrs["href"] = f"/files/{bundle.digest}/{quote(path)}"


def _run_commands(profile: Profile) -> list[str]:
    entries = list(profile.step.entries or profile.scripts)
    run = f"registry run {profile.newest.version.name}"
    return [
        run if entry == "default" or len(entries) == 1 else f"{run} --entry={shlex.quote(entry)}"
        for entry in entries
    ]
