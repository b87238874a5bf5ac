"""A registry's address in its one spelling, which for a public URL is also its origin."""

from urllib.parse import urlsplit

from registry.errors import InputError

DEFAULT_PORT = 8700
DEFAULT_URL = f"http://localhost:{DEFAULT_PORT}"

_USUAL_PORTS = {"http": 80, "https": 443}


def normal_url(text: str) -> str:
    """Return `scheme://host[:port]` as a browser writes an origin, or refuse anything more."""
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname or "", parts.port
        if not host.isascii():
            host = host.encode("idna").decode()
    except ValueError:
        raise _not_an_address(text) from None
    extras = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
    plain_host = host and all(c.isalnum() or c in "-._:" for c in host)
    if parts.scheme not in _USUAL_PORTS or not plain_host or extras:
        raise _not_an_address(text)
    address = f"{parts.scheme}://[{host}]" if ":" in host else f"{parts.scheme}://{host}"
    return address if port in (None, _USUAL_PORTS[parts.scheme]) else f"{address}:{port}"


def _not_an_address(text: str) -> InputError:
    shown = text.rpartition("@")[2][:200]
    return InputError(
        f"{shown!r} is not a registry's address.",
        code="bad_url",
        hint=f"Give the scheme, host and port alone, such as {DEFAULT_URL}.",
    )
