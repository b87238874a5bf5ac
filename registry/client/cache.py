"""The content cache. A file is hashed again on every read, and is never run in place."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from registry.client.endpoints import Endpoints
from registry.client.files import write_atomically
from registry.client.http import text_in
from registry.core.bundle import Bundle, File, Listing, digest_of
from registry.errors import CorruptError, NotFoundError

_Fetch = Callable[[Endpoints, str], bytes]


class Cache:
    """Files by hash. A listing is cached like any file, since its hash is the bundle's digest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def bundle(self, digest: str, api: Endpoints | None) -> Bundle:
        """Return exactly the content that this digest names. With `api`, fetch what is missing."""
        text = self._get(digest, api, _fetch_listing).decode(errors="replace")
        bundle = Bundle(
            File(file.path, self._get(file.digest, api, Endpoints.blob), file.executable)
            for file in Listing.verified(text, digest).files
        )
        if bundle.digest != digest:
            raise CorruptError(f"The content of {digest} does not match its digest.")
        return bundle

    def _get(self, digest: str, api: Endpoints | None, fetch: _Fetch) -> bytes:
        path = self._folder / digest.removeprefix("sha256:")
        try:
            data = path.read_bytes()
        except OSError:
            return _download(path, digest, api, fetch)
        if digest_of(data) != digest:
            # Refuse once instead of quietly fetching again, so that someone notices the tampering.
            with suppress(OSError):
                path.unlink()
            raise CorruptError(
                f"The cached file {path} was changed, and has been discarded.",
                hint="Find out what changed it. Running the command again fetches a fresh copy.",
            )
        return data


def _download(path: Path, digest: str, api: Endpoints | None, fetch: _Fetch) -> bytes:
    if api is None:
        raise NotFoundError(f"{digest} is not in the cache.", code="not_cached")
    data = fetch(api, digest)
    if digest_of(data) != digest:
        raise CorruptError(f"What the server sent as {digest} does not match that hash.")
    with suppress(OSError):  # A full or read-only cache only costs time.
        write_atomically(path, data, mode=0o644)
    return data


def _fetch_listing(api: Endpoints, digest: str) -> bytes:
    return (text_in(api.bundle(digest), "listing") or "").encode(errors="replace")
