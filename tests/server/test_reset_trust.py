import pytest
from sqlalchemy import text

from registry.sdk import approve
from registry.server.auth import sessions
from registry.testing.keys import SoftwareKey
from tests.support.registries import HELLO, http_client


def count(site, table):
    with site.registry.context.read() as tx:
        return tx.db.scalar(text(f"SELECT count(*) FROM {table}"))


def test_a_lost_quorum_starts_again_with_nothing_approved(site):
    registry = site.registry
    registry.publish("hello", HELLO)
    registry.approve("hello")
    sessions.open_session(registry.context, registry.url, registry.key.key.id)
    assert site.cli("approver", "invite", "Bob").code == 0
    assert site.reasons("hello") == ("ok", "ok")
    with registry.session() as session:
        old_entries = [entry.to_json() for entry in session.log_store().entries()]

    assert site.cli("reset-trust", "--json").json["code"] == "needs_confirmation"
    assert site.cli("reset-trust", "--json", stdin="n\n").json["code"] == "declined"
    wrong = site.cli("reset-trust", "--json", "--pin", "sha256:" + "0" * 64)
    assert wrong.json["code"] == "wrong_registry"
    assert site.reasons("hello") == ("ok", "ok")

    link = site.cli("reset-trust", "--json", "--pin", registry.pin).json["link"]
    assert site.reasons("hello") == ("not_approved", "log_rollback")
    tables = ("archived_log_entries", "log_entries", "sessions", "invitations")
    assert [count(site, table) for table in tables] == [2, 0, 0, 0]
    with http_client(registry) as http:
        assert http.get(link).status_code == 200
        assert http.post("/v1/log", json=old_entries[0]).json()["code"] == "trust_was_reset"
        assert http.post("/v1/log/push", json={"entries": old_entries}).json()["code"] == (
            "not_initialised"
        )

    key = SoftwareKey(registry.url)
    with registry.session() as session:
        new_pin = approve.begin(session, "Cat", key)
    assert site.reasons("hello") == ("not_approved", "wrong_registry")
    assert site.cli("log", "rejoin", "--json").json["code"] == "wrong_registry"
    registry.pin = new_pin
    assert site.reasons("hello") == ("not_approved",) * 2
    registry.approve("hello", key=key)
    assert site.reasons("hello") == ("ok", "ok")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_what_was_revoked_stays_revoked_under_the_new_log(sqlite_site, is_damaged):
    site, registry = sqlite_site, sqlite_site.registry
    for name in ("harmful", "cleared"):
        registry.publish(name, HELLO)
        registry.approve(name)
        registry.revoke(name, "It leaks")
    registry.approve("cleared")
    if is_damaged:
        with registry.context.write() as tx:
            tx.db.execute(text("UPDATE log_entries SET statement = 'x' WHERE seq = 2"))
    assert site.cli("reset-trust", stdin="y\n").code == 0
    key = SoftwareKey(registry.url)
    with registry.session() as session:
        registry.pin = approve.begin(session, "Cat", key)
    assert site.reasons("harmful") == ("revoked", "revoked")
    assert "It leaks" in site.cli("check", "harmful", "--json").json["detail"]
    # A log that does not verify cannot show that a refusal was lifted.
    assert site.reasons("cleared")[0] == ("revoked" if is_damaged else "not_approved")
    registry.approve("harmful", key=key)
    assert site.reasons("harmful") == ("ok", "ok")


def test_a_damaged_log_can_be_reset(site):
    site.registry.publish("hello", HELLO)
    site.registry.approve("hello")
    with site.registry.context.write() as tx:
        tx.db.execute(text("DELETE FROM log_entries WHERE seq = 1"))
    assert site.reasons("hello")[0] == "corrupt"
    assert site.cli("reset-trust", stdin="y\n").code == 0
    assert site.reasons("hello")[0] == "not_approved"
    assert site.cli("fsck").code == 0
    assert site.cli("reset-trust", "--json").json["code"] == "not_initialised"
