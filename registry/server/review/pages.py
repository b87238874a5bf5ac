"""The queue, the review of one bundle or a batch, and the highlighted diffs that they show."""

import hashlib
import time
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Request, Response
from markupsafe import Markup, escape
from pydantic import Field

from registry.review.diff import DOCS_ONLY_LABEL, Hunk, Line
from registry.review.highlight import Lexed, Syntax, runs_of
from registry.review.marks import Marked, mark_lines
from registry.server.catalogue import services as catalogue_services
from registry.server.catalogue.store import Version
from registry.server.http.pages import TheUser, page_router, render
from registry.server.http.routing import Body, TheContext
from registry.server.review import services
from registry.trust.bundle import File
from registry.trust.encoding import Json, to_base64
from registry.trust.names import parse_reference
from registry.trust.statements import MAX_ITEMS, Item, Pair

router = page_router()


class Block(NamedTuple):
    """Unchanged lines, or one replacement. Side by side, `old` is left and `new` is right."""

    is_context: bool
    old: list[tuple[Line, Markup]]
    new: list[tuple[Line, Markup]]


class Highlighter:
    """Renders diffs as HTML. Make one for each page: past its deadline, lines stay plain."""

    def __init__(self) -> None:
        self._lex = Syntax(time.monotonic).lex

    def hunks(
        self, hunks: list[Hunk], old: File | None, new: File | None
    ) -> Iterator[tuple[Hunk, list[Block]]]:
        """Pair each hunk with its blocks. Whole files are lexed: a hunk can start anywhere."""
        has_removals = any(hunk.count_of("removed") for hunk in hunks)
        before, after = self._lex(old if has_removals else None), self._lex(new if hunks else None)
        for hunk in hunks:
            blocks = []
            for is_context, lines in groupby(mark_lines(hunk), lambda m: m.line.kind == "context"):
                rendered = [(each.line, _line_html(each, before, after)) for each in lines]
                old_side = [each for each in rendered if each[0].kind != "added"]
                new_side = [each for each in rendered if each[0].kind != "removed"]
                blocks.append(Block(is_context, old_side, new_side))
            yield hunk, blocks


class Approval(Body):
    """`newest` is given for a roll-back, and `stops` is what revoking earlier versions stops."""

    after: str
    items: list[dict[str, Any]]
    note: str = ""
    expires: str = ""
    newest: dict[str, str] = Field(default_factory=dict)
    revoke_earlier: bool = False
    stops: list[Pair] = Field(default_factory=list)


@router.get("/")
def queue(request: Request, context: TheContext, user: TheUser) -> Response:
    found = services.read_queue(context, user.person)
    return render(request, "queue.html", queue=found, short_id=_short_id, most=MAX_ITEMS)


@router.get("/review")
def review_batch(
    request: Request,
    context: TheContext,
    user: TheUser,
    ids: Annotated[list[str] | None, Query(alias="n")] = None,
) -> Response:
    """Review the chosen part of the queue, or all of it."""
    wanted = set(ids or ())
    waiting = catalogue_services.list_waiting(context, "", MAX_ITEMS)
    chosen = [each for each in waiting if not wanted or _short_id(each.version) in wanted]
    prepared = services.prepare(context, user.person, [each.reference for each in chosen])
    gone = wanted - {_short_id(each.version) for each in chosen}
    return _page(request, "batch.html", prepared, gone=len(gone))


@router.get("/review/{reference:path}")
def review_one(
    request: Request,
    context: TheContext,
    user: TheUser,
    reference: str,
    roll_back: bool = False,
) -> Response:
    references = [parse_reference(reference)]
    prepared = services.prepare(context, user.person, references, roll_back=roll_back)
    return _page(request, "review.html", prepared, roll_back=roll_back)


@router.post("/approve")
def draft_approval(context: TheContext, user: TheUser, body: Approval) -> Json:
    items = [Item.from_json(item) for item in body.items]
    stops = body.stops if body.revoke_earlier else None
    draft = services.draft_approval(
        context, user, body.after, items, body.note, body.expires, body.newest, stops
    )
    along = body.model_dump(include={"newest", "revoke_earlier"})
    return draft | {"along": along | {"republish": bool(body.newest)}}


def _page(request: Request, template: str, prepared: services.Reviews, **more: Any) -> Response:
    shared = {"highlighter": Highlighter(), "docs_only_label": DOCS_ONLY_LABEL}
    return render(request, template, **prepared._asdict(), **shared, **more)


def _short_id(version: Version) -> str:
    """Return a short id for a version, since proxies limit a URL to 8 KiB. It only selects rows."""
    return to_base64(hashlib.sha256(f"{version.name}@{version.digest}".encode()).digest())[:5]


def _line_html(line: Marked, old: Lexed, new: Lexed) -> Markup:
    parts = (
        f'<span class="{css}">{escape(text)}</span>' if css and text else escape(text)
        for css, text, _ in runs_of(line, old, new)
    )
    return Markup("".join(parts))
