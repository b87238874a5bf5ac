"""The review page, the queue, `approve --pending` and `check` count the same signatures."""

import re
import time

import pytest
from sqlalchemy import update

from registry.core.bundle import digest_of
from registry.core.names import Reference
from registry.sdk.approve import SshKey, append, prepare_review
from registry.server.catalogue.store import blobs
from tests.support.registries import EDITED, HELLO, http_client, reasons, set_rule


@pytest.fixture
def ada(team):
    """The path of Ada's `sk-` key. Bob has one too, and the quorum is 2."""
    key, team.bob = team.add("Ada"), SshKey(team.add("Bob"))
    set_rule(team.registry, quorum=2)
    return key


@pytest.fixture
def assert_count(team, ada, sqlite_pages):
    """Assert how many have signed a reference, and whether Ada may, everywhere that says so."""

    def assert_everywhere(ref, signed, *, may_sign, reason):
        page, queue = sqlite_pages.get(f"/review/{ref}").text, sqlite_pages.get("/").text
        assert re.findall(r"<dd>(\d) of 2[:<]", page) == [str(signed)]
        assert ('id="approve"' in page) == may_sign
        assert re.findall(r"(\d) of 2:", queue) == ([str(signed)] if signed else [])
        assert ('name="n"' in queue) == may_sign
        offered = team.run("approve", "--pending", "--json", key=ada).json
        assert offered.get("code") == ("needs_confirmation" if may_sign else None)
        assert reasons(team.registry, ref) == (reason, reason)
        if reason != "ok":
            with http_client(team.registry) as http:
                served = http.get("/v1/check", params={"ref": ref}).json()
            checked = team.run("check", ref, "--json").json
            assert f"{signed} of the 2" in checked["detail"]
            assert served["detail"] == checked["detail"]

    return assert_everywhere


def approve_fully(team, ref, **options):
    team.registry.approve(ref, **options)
    team.registry.approve(ref, key=team.bob, **options)


def test_an_expired_signature_counts_nowhere(team, ada, assert_count, monkeypatch):
    registry, clock = team.registry, time.time
    registry.publish("hello", HELLO)
    registry.approve("hello", expires=int(clock()) + 600)
    assert_count("hello", 1, may_sign=False, reason="quorum_pending")
    assert reasons(registry, "hello@approved") == ("quorum_pending", "quorum_pending")

    monkeypatch.setattr(time, "time", lambda: clock() + 600)
    assert_count("hello", 0, may_sign=True, reason="not_approved")
    assert reasons(registry, "hello@approved") == ("not_approved", "not_approved")

    team.do("approve", "--pending", key=ada, stdin="y\n")
    assert_count("hello", 1, may_sign=False, reason="quorum_pending")
    registry.approve("hello", key=team.bob)
    assert reasons(registry, "hello") == ("ok", "ok")


def test_a_signature_against_a_base_since_revoked_counts_nowhere(team, assert_count):
    base = team.registry.publish("hello", HELLO)
    approve_fully(team, "hello")
    team.registry.publish("hello", EDITED)
    team.registry.approve("hello")
    team.registry.revoke(f"hello@{base}")
    assert_count("hello", 0, may_sign=True, reason="content_changed")


def test_a_signature_made_without_a_damaged_base_counts_everywhere(team, assert_count, tmp_path):
    registry = team.registry
    registry.publish("hello", HELLO)
    approve_fully(team, "hello")
    registry.publish("hello", EDITED)
    with registry.context.write() as tx:
        readme = digest_of(HELLO["README.md"].encode())
        tx.db.execute(update(blobs).where(blobs.c.digest == readme).values(data=b"x"))
    with registry.session(home=tmp_path / "empty") as session:
        review = prepare_review(session, [Reference("hello")])
        append(session, review.log, registry.key, review.approval())
    assert_count("hello", 1, may_sign=False, reason="quorum_pending")


def test_a_signed_renewal_behind_a_rejected_edit_counts_everywhere(team, assert_count):
    team.registry.publish("hello", HELLO)
    approve_fully(team, "hello", expires=int(time.time()) + 600)
    team.registry.publish("hello", EDITED)
    team.do("reject", "hello", "--reason", "no")
    team.registry.approve("hello@approved")
    assert_count("hello@approved", 1, may_sign=False, reason="ok")
