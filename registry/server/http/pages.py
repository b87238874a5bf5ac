"""What pages share: the Host check, the session cookie, CSRF protection and templates."""

import hmac
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from registry.content.text.escape import escape_hidden, escape_lines
from registry.core.names import short
from registry.core.times import DAY, HOUR, MINUTE, format_duration, format_time
from registry.errors import ForbiddenError, RegistryError
from registry.server.auth.sessions import (
    SESSION_LIFETIME,
    SessionUser,
    find_session_user,
    served_origins,
)
from registry.server.context import Context
from registry.server.http.routing import QueuedRoute, TheContext

_LOOPBACK_ADDRESSES = ("127.0.0.1", "[::1]")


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


_TIME_UNITS = (
    (365 * DAY, "year"),
    (30 * DAY, "month"),
    (DAY, "day"),
    (HOUR, "hour"),
    (MINUTE, "minute"),
)


def session_secret(request: Request, origin: str) -> str:
    return request.cookies.get(_cookie_name(origin), "")


def set_session(response: Response, origin: str, secret: str) -> None:
    """Set the session cookie. An empty secret deletes it."""
    # Lax, not Strict: a review link in a chat must open signed in. No GET changes anything.
    response.set_cookie(
        _cookie_name(origin),
        secret,
        max_age=SESSION_LIFETIME if secret else 0,
        secure=origin.startswith("https:"),
        httponly=True,
        samesite="lax",
    )


def csrf_token(secret: str) -> str:
    return hmac.new(secret.encode(errors="replace"), b"csrf", "sha256").hexdigest()


class WrongHostError(RegistryError):
    """The Host header names none of the registry's origins."""

    code = "wrong_host"
    http_status = 421


class ElsewhereError(ForbiddenError):
    """Redirects a page load to `location`. Other requests get it as an error."""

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


def _origin(request: Request, context: TheContext) -> str:
    origin = origin_of(request, context)
    if request.method != "GET" and request.headers.get("origin") != origin:
        raise _csrf_error()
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
        raise _csrf_error()
    request.state.user, request.state.csrf_token = user, token
    return user


TheUser = Annotated[SessionUser, Depends(_user)]


def page_router() -> APIRouter:
    """Return a router whose routes all need a signed-in person."""
    return APIRouter(dependencies=[Depends(_user)], route_class=_PageRoute, include_in_schema=False)


def public_router() -> APIRouter:
    """Return a router for pages that need no session, such as sign-in and set-up."""
    return APIRouter(
        dependencies=[Depends(_origin)], route_class=_PageRoute, include_in_schema=False
    )


class _PageRoute(QueuedRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            response = await handle(request)
            response.headers.update(HEADERS)
            return response

        return handler


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """Render a template. It also gets `csrf_token`, and `user`, which is None before sign-in."""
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
    for span, unit in _TIME_UNITS:
        if abs(ahead) >= span * (1 if unit == "minute" else 2):
            amount = count(round(abs(ahead) / span), unit)
            words = f"in {amount}" if ahead > 0 else f"{amount} ago"
            break
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(format_time(seconds), words)


def _size(size: int) -> str:
    if size < 2**10:
        return count(size, "byte")
    return f"{size / 2**10:.1f} KiB" if size < 2**20 else f"{size / 2**20:.1f} MiB"


def _escaped(value: Any) -> Any:
    """Escape invisible characters in every value, even where a template omits the filter."""
    return escape_lines(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("registry.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_escaped,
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


def _cookie_name(origin: str) -> str:
    """Cookies ignore ports, so two registries on one host need two names."""
    parts = urlsplit(origin)
    prefix = "__Host-" if parts.scheme == "https" else ""
    return f"{prefix}registry-session{f'-{parts.port}' if parts.port else ''}"


def _is_at(origin: str, host: str) -> bool:
    parts = urlsplit(origin)
    usual_port = 443 if parts.scheme == "https" else 80
    return host in (parts.netloc, f"{parts.netloc}:{usual_port}")


def _csrf_error() -> ForbiddenError:
    return ForbiddenError(
        "This request did not come from one of the registry's own pages.",
        code="csrf",
        hint="Reload the page, and try again.",
    )
