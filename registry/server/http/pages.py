"""What every page's route shares: the Host check, CSRF protection, the user and the headers."""

import hmac
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from markupsafe import Markup

from registry.errors import ForbiddenError, RegistryError
from registry.server.auth.sessions import (
    SESSION_LIFE,
    SessionUser,
    find_session_user,
    served_origins,
)
from registry.server.context import Context
from registry.server.http.routing import TheContext
from registry.text.escape import escape_hidden, escape_lines
from registry.trust.names import short
from registry.trust.times import DAY, HOUR, MINUTE, format_duration, format_time

# MERGED The session cookie, and the CSRF token that goes with it.


def session_secret(request: Request, origin: str) -> str:
    return request.cookies.get(_name(origin), "")


def set_session(response: Response, origin: str, secret: str) -> None:
    """Give the browser a session. An empty secret takes it away."""
    # Lax, not Strict: a review link in a chat must open signed in. No GET changes anything.
    response.set_cookie(
        _name(origin),
        secret,
        max_age=SESSION_LIFE if secret else 0,
        secure=origin.startswith("https:"),
        httponly=True,
        samesite="lax",
    )


def csrf_token(secret: str) -> str:
    return hmac.new(secret.encode(errors="replace"), b"csrf", "sha256").hexdigest()


def _name(origin: str) -> str:
    """Cookies ignore ports, so two registries on one host need two names."""
    parts = urlsplit(origin)
    prefix = "__Host-" if parts.scheme == "https" else ""
    return f"{prefix}registry-session{f'-{parts.port}' if parts.port else ''}"


# MERGED Which of the registry's origins a request is for. Pages answer at no other host.

_LOOPBACK_ADDRESSES = ("127.0.0.1", "[::1]")


class WrongHostError(RegistryError):
    """A page was asked for under a name that is not the registry's."""

    code = "wrong_host"
    http_status = 421


class ElsewhereError(ForbiddenError):
    """The visitor must go to `location` first. A page follows it, and a script gets the error."""

    def __init__(self, message: str, location: str, *, code: str, hint: str) -> None:
        super().__init__(message, code=code, hint=hint)
        self.location = location


def origin_of(request: Request, context: Context) -> str:
    """Return the served origin that the Host header names."""
    host, public = request.headers.get("host", "").lower(), context.settings.public_url
    if _is_at(public, host):
        return public
    address = next((each for each in _LOOPBACK_ADDRESSES if host.startswith(each)), None)
    for origin in served_origins(context):
        if _is_at(origin, host):
            return origin
        if address and _is_at(origin, "localhost" + host.removeprefix(address)):
            raise ElsewhereError(
                "Passkeys do not work at an IP address.",
                origin + local_target(request),
                code="wrong_host",
                hint=f"Open {origin}.",
            )
    raise WrongHostError(
        f"This registry's pages are at {public}, and this request was for {host[:200]}.",
        hint=f"Open {public}. If people should use this address instead, set REGISTRY_PUBLIC_URL "
        "to it and restart the server. Behind a proxy, pass the Host header on unchanged.",
    )


def local_target(request: Request) -> str:
    """Return the path and query that were asked for, still percent-encoded."""
    path, query = request.scope["raw_path"], request.scope["query_string"]
    target: str = (path + b"?" + query if query else path).decode("latin-1")
    return target


def _is_at(origin: str, host: str) -> bool:
    parts = urlsplit(origin)
    usual_port = 443 if parts.scheme == "https" else 80
    return host in (parts.netloc, f"{parts.netloc}:{usual_port}")


HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _origin(request: Request, context: TheContext) -> str:
    origin = origin_of(request, context)
    if request.method != "GET" and request.headers.get("origin") != origin:
        raise _forged()
    return origin


#: The served origin that this request is for.
TheOrigin = Annotated[str, Depends(_origin)]


def _user(request: Request, context: TheContext, origin: TheOrigin) -> SessionUser:
    secret = session_secret(request, origin)
    user = find_session_user(context, origin, secret) if secret else None
    if user is None:
        raise ElsewhereError(
            "You are not signed in, or your session has ended.",
            f"/sign-in?{urlencode({'next': local_target(request)})}",
            code="signed_out",
            hint="Sign in from another tab, then reload this page.",
        )
    token, sent = csrf_token(secret), request.headers.get("x-csrf-token", "")
    if request.method != "GET" and not hmac.compare_digest(token.encode(), sent.encode()):
        raise _forged()
    request.state.user, request.state.csrf_token = user, token
    return user


TheUser = Annotated[SessionUser, Depends(_user)]


def page_router() -> APIRouter:
    """Return a router whose routes all need a signed-in person. Name it `router`."""
    return APIRouter(dependencies=[Depends(_user)], route_class=_Route, include_in_schema=False)


def public_router() -> APIRouter:
    """Return a router for those who cannot sign in yet. Name it `public`."""
    return APIRouter(dependencies=[Depends(_origin)], route_class=_Route, include_in_schema=False)


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            response = await handle(request)
            response.headers.update(HEADERS)
            return response

        return handler


def _forged() -> ForbiddenError:
    return ForbiddenError(
        "This request did not come from one of the registry's own pages.",
        code="csrf",
        hint="Reload the page, and try again.",
    )


# MERGED Templates, and the filters that they use. Whatever is put in a page stays text.

_SPANS = (
    (365 * DAY, "year"),
    (30 * DAY, "month"),
    (DAY, "day"),
    (HOUR, "hour"),
    (MINUTE, "minute"),
)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """Answer with a page. Templates also get `user`, which is None before sign-in."""
    frame = {
        "user": getattr(request.state, "user", None),
        "csrf_token": getattr(request.state, "csrf_token", ""),
    }
    return HTMLResponse(_TEMPLATES.get_template(template).render(frame | values), status)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _when(seconds: float) -> Markup:
    ahead = seconds - time.time()
    words = "just now" if ahead <= 0 else "within a minute"
    for span, unit in _SPANS:
        if abs(ahead) >= span * (1 if unit == "minute" else 2):
            amount = count(round(abs(ahead) / span), unit)
            words = f"in {amount}" if ahead > 0 else f"{amount} ago"
            break
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(format_time(seconds), words)


def _size(size: int) -> str:
    if size < 2**10:
        return count(size, "byte")
    return f"{size / 2**10:.1f} KiB" if size < 2**20 else f"{size / 2**20:.1f} MiB"


def _spelled_out(value: Any) -> Any:
    """No value can reorder or hide the text around it, even where a template forgets a filter."""
    return escape_lines(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("registry.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_spelled_out,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    count_of=count,
    duration=format_duration,
    short=short,
    size=_size,
    time=format_time,
    escape_hidden=escape_hidden,
    when=_when,
)
