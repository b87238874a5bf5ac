"""Which proxy a request goes through. The variables mean what they mean to curl.

`urllib` reads them otherwise: it takes HTTP_PROXY in upper case, and knows no address ranges.
"""

import base64
import os
from urllib.parse import unquote, urlsplit

from registry.content.text.urls import is_loopback
from registry.errors import InputError

_DEFAULT_PORT = 1080


def proxy_for(url: str) -> str | None:
    """Return the proxy to use, with its scheme and port. Unlike curl, use none for loopback."""
    parts = urlsplit(url)
    names = ["http_proxy"] if parts.scheme == "http" else ["https_proxy", "HTTPS_PROXY"]
    variable = _first_set(*names, "all_proxy", "ALL_PROXY")
    host = parts.hostname or ""
    if variable is None or is_loopback(url) or _is_exempt(host):
        return None
    return _read_proxy(variable)


def proxy_credentials(proxy: str) -> dict[str, str]:
    """Return the header for the user and password in a proxy's address, if it has any."""
    parts = urlsplit(proxy)
    if not parts.username:
        return {}
    secret = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
    return {"Proxy-Authorization": "Basic " + base64.b64encode(secret).decode()}


def describe_route(url: str, proxy: str | None) -> str:
    """Name a server and the way to it, for an error."""
    if proxy:
        # Leave out what comes before an @, which may hold a password.
        return f"{url} through the proxy {urlsplit(proxy).netloc.rpartition('@')[2]}"
    host = urlsplit(url).hostname or ""
    would_apply = url.startswith("http:") and not (is_loopback(url) or _is_exempt(host))
    if would_apply and os.environ.get("HTTP_PROXY"):
        return f"{url} directly (as for curl, http_proxy counts only in lower case)"
    return url


def sandbox_proxy_for(url: str) -> str | None:
    """Return a proxy on loopback that may lead to a loopback address, whatever NO_PROXY says.

    An agent's sandbox has a loopback of its own, and such a proxy is its only way to the machine's.
    """
    parts = urlsplit(url)
    name = f"{parts.scheme}_proxy"
    variable = _first_set(name, name.upper(), "all_proxy", "ALL_PROXY")
    if variable is None or not is_loopback(url):
        return None
    try:
        proxy = _read_proxy(variable)
    except InputError:
        return None
    return proxy if is_loopback(proxy) else None


def _first_set(*names: str) -> str | None:
    return next((name for name in names if os.environ.get(name)), None)


def _read_proxy(variable: str) -> str:
    text = os.environ[variable].strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        if parts.scheme == "http" and parts.hostname:
            address = parts.netloc if parts.port else f"{parts.netloc.rstrip(':')}:{_DEFAULT_PORT}"
            return f"http://{address}"
    except ValueError:
        pass
    raise InputError(
        f"{variable} does not name an http:// proxy, and no other kind is supported.",
        code="bad_setting",
        hint="Write it as http://HOST:PORT, or list the server's host in NO_PROXY.",
    )


def _is_exempt(host: str) -> bool:
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if listed == "*":
        return True
    patterns = listed.lower().replace(",", " ").split()
    if _is_address(host):
        return any(_is_in_range(host, pattern) for pattern in patterns)
    return any(f".{host.rstrip('.')}".endswith(f".{each.strip('.')}") for each in patterns)


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def _is_in_range(host: str, pattern: str) -> bool:
    import ipaddress

    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return False
