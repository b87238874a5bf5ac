import pytest

from tests.support import desk
from tests.support.pages import page_client, sign_in_request


@pytest.fixture
def arrive(new_visitor, sqlite_registry):
    """`arrive(key)` gives a signed-in visitor, whose authenticator holds that key and no other.

    It signs in over plain HTTP, which saves two page loads, and is on no page yet.
    """

    def signed_in(key, **options):
        visitor = new_visitor(**options)
        desk.give_passkey(visitor, key)
        with page_client(sqlite_registry) as client:
            answer = client.post("/sign-in", json=sign_in_request(client, key))
        ((name, value),) = answer.cookies.items()
        visitor.context.add_cookies([{"name": name, "value": value, "url": sqlite_registry.url}])
        return visitor

    return signed_in


@pytest.fixture
def ada(arrive, sqlite_registry):
    return arrive(sqlite_registry.key)
