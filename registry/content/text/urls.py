"""Normalising a registry's URL to its origin, and telling whether passkeys work there."""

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


def passkey_problem(url: str) -> str | None:
    """Say why browsers refuse WebAuthn at this URL, or return None."""
    if _is_loopback_address(url) is not None:
        return f"Passkeys do not work at an IP address, as in {url}."
    if url.startswith("http://") and not is_loopback(url):
        return f"Passkeys need https:// anywhere but on localhost, and so not at {url}."
    return None


def is_loopback(url: str) -> bool:
    last_label = (urlsplit(url).hostname or "").rpartition(".")[2]
    return last_label == "localhost" or bool(_is_loopback_address(url))


def _is_loopback_address(url: str) -> bool | None:
    """Return None if the host is a name."""
    import ipaddress

    try:
        return ipaddress.ip_address(urlsplit(url).hostname or "").is_loopback
    except ValueError:
        return None


def _bad_url(text: str) -> InputError:
    without_credentials = text.rpartition("@")[2][:200]
    return InputError(
        f"{without_credentials!r} is not a registry's address.",
        code="bad_url",
        hint=f"Give the scheme, host and port alone, such as {DEFAULT_URL}.",
    )
