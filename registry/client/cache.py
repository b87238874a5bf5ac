"""Fetched content, kept by hash. It is hashed again on every read, and never run in place."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from registry.client.files import write_atomically
from registry.client.http import HttpApi, text_in
from registry.errors import CorruptError, NotFoundError
from registry.trust.bundle import Bundle, File, Listing, digest_of


class Cache:
    """A listing is kept like any file, since a bundle's digest is the hash of its listing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def bundle(self, digest: str, remote: HttpApi | None) -> Bundle:
        """Return exactly the content that this digest names, fetching what is not here."""

        def fetch_listing(server: HttpApi) -> bytes:
            listing = text_in(server.get(f"/v1/bundles/{digest}"), "listing") or ""
            return listing.encode(errors="replace")

        def fetch_file(file_digest: str) -> bytes:
            return self._get(file_digest, remote, lambda s: s.download(f"/v1/blobs/{file_digest}"))

        text = self._get(digest, remote, fetch_listing).decode(errors="replace")
        listed = Listing.verified(text, digest).files
        bundle = Bundle(
            File(file.path, fetch_file(file.digest), file.executable) for file in listed
        )
        if bundle.digest != digest:
            raise CorruptError(f"The content of {digest} does not match its digest.")
        return bundle

    def _get(self, digest: str, remote: HttpApi | None, fetch: Callable[[HttpApi], bytes]) -> bytes:
        path = self._folder / digest.removeprefix("sha256:")
        try:
            data = path.read_bytes()
        except OSError:
            return self._fill(path, digest, remote, fetch)
        if digest_of(data) != digest:
            # Refusing once, rather than quietly fetching again, lets someone see that it happened.
            with suppress(OSError):
                path.unlink()
            raise CorruptError(
                f"The cached file {path} was changed, and has been discarded.",
                hint="Find out what changed it. Running the command again fetches a fresh copy.",
            )
        return data

    def _fill(
        self, path: Path, digest: str, remote: HttpApi | None, fetch: Callable[[HttpApi], bytes]
    ) -> bytes:
        if remote is None:
            raise NotFoundError(f"{digest} is not in the cache.", code="not_cached")
        data = fetch(remote)
        if digest_of(data) != digest:
            raise CorruptError(f"What the server sent as {digest} does not match that hash.")
        with suppress(OSError):  # A full or read-only cache only costs time.
            write_atomically(path, data, mode=0o644)
        return data
