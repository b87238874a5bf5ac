"""Normalising a registry's URL to its origin."""

from urllib.parse import urlsplit

from registry.errors import InputError

DEFAULT_PORT = 8700
DEFAULT_URL = f"http://localhost:{DEFAULT_PORT}"

_DEFAULT_PORTS = {"http": 80, "https": 443}


def normal_url(text: str) -> str:
    """Return `scheme://host[:port]` as a browser writes an origin, or refuse anything more."""
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname or "", parts.port
        if not host.isascii():
            host = host.encode("idna").decode()
    except ValueError:
        raise _bad_url(text) from None
    extras = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
    plain_host = host and all(c.isalnum() or c in "-._:" for c in host)
    if parts.scheme not in _DEFAULT_PORTS or not plain_host or extras:
        raise _bad_url(text)
    address = f"{parts.scheme}://[{host}]" if ":" in host else f"{parts.scheme}://{host}"
    return address if port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{address}:{port}"


def _bad_url(text: str) -> InputError:
    without_credentials = text.rpartition("@")[2][:200]
    return InputError(
        f"{without_credentials!r} is not a registry's address.",
        code="bad_url",
        hint=f"Give the scheme, host and port alone, such as {DEFAULT_URL}.",
    )
