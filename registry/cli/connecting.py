"""Connecting to a registry: over HTTP, or directly to its database."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from registry.client.session import Session
from registry.client.settings import Settings, load_settings

if TYPE_CHECKING:
    from registry.server.context import Context


def connect(settings: Settings | None = None) -> Session:
    return Session(settings or load_settings())


@contextmanager
def open_database() -> Iterator["Context"]:
    """Open the server's database directly, and migrate it."""
    from registry.server.context import Context
    from registry.server.db.migrations import migrate
    from registry.server.settings import read_settings

    with closing(Context(read_settings())) as context:
        migrate(context.database)
        yield context
