"""What the server refuses to put in the log. Each refusal leaves the log and the verdict alone."""

import time

import pytest

from registry.core import ssh
from registry.core.names import Reference
from registry.core.signatures import LOG_NAMESPACE, SIGN_IN_NAMESPACE, ssh_signature
from registry.core.statements import LogEntry, Refuse, Signer, Statement
from registry.errors import RegistryError
from registry.sdk import approve
from registry.sdk.approve import prepare_review
from registry.testing.keys import SoftwareKey
from registry.testing.registry import LocalRegistry
from tests.support.registries import EDITED, HELLO, enrol, head_seq, http_client, reasons
from tests.support.security_keys import ssh_sign

OTHER = "sha256:" + "0" * 64


def draft(registry, key=None, name="hello"):
    """Return the statement with which a key of Ada's would approve a name."""
    with registry.session() as session:
        review = prepare_review(session, [Reference(name)])
    signer = Signer("Ada", (key or registry.key).key.id)
    return Statement.decode(review.log.draft(signer, review.approval(), time.time()))


def send(http, statement, signature):
    return http.post("/v1/log", json=LogEntry(statement.encode(), signature).to_json())


def signed(registry, statement, **bends):
    return registry.key.sign(LOG_NAMESPACE, statement.encode(), **bends)


def with_item(statement, **changes):
    items = (statement.body.items[0]._replace(**changes),)
    return statement._replace(body=statement.body._replace(items=items))


def assert_refused(registry, http, statement, signature, code):
    before = head_seq(registry), reasons(registry, "hello")
    answer = send(http, statement, signature)
    assert (answer.is_client_error, answer.json()["code"]) == (True, code)
    assert (head_seq(registry), reasons(registry, "hello")) == before


@pytest.fixture
def statement(registry):
    registry.publish("hello", HELLO)
    return draft(registry)


def test_only_a_sound_signature_approves(registry, http, statement):
    for bend, code in [
        ({"present": False}, "no_presence"),
        ({"verified": False}, "no_verification"),
        ({"origin": "http://localhost:1"}, "wrong_origin"),
        ({"crossOrigin": True}, "wrong_origin"),
        ({"rp_id": "example.test"}, "wrong_origin"),
    ]:
        assert_refused(registry, http, statement, signed(registry, statement, **bend), code)
    sign_in = registry.key.sign(SIGN_IN_NAMESPACE, statement.encode())
    assert_refused(registry, http, statement, sign_in, "bad_signature")
    assert_refused(registry, http, statement, None, "bad_statement")

    assert send(http, statement, signed(registry, statement)).status_code == 201
    assert reasons(registry, "hello") == ("ok", "ok")


def test_a_key_that_is_not_enrolled_approves_nothing(registry, http, statement):
    stranger = SoftwareKey(registry.url)
    own = draft(registry, stranger)
    assert_refused(registry, http, own, stranger.sign(LOG_NAMESPACE, own.encode()), "unknown_key")
    as_ada = stranger.sign(LOG_NAMESPACE, statement.encode())
    assert_refused(registry, http, statement, as_ada, "bad_signature")


def test_a_plain_ssh_key_approves_nothing(registry, http, statement, new_ssh_key):
    statement = draft(registry, enrol(registry, "Ada", key=SoftwareKey()))
    armoured = ssh_sign(new_ssh_key("ed25519"), statement.encode(), LOG_NAMESPACE)
    assert_refused(registry, http, statement, ssh_signature(ssh.unarmor(armoured)), "plain_ssh_key")


def test_a_signature_covers_one_digest_name_and_registry(registry, http, statement):
    edited = registry.publish("other", EDITED)
    for other in (with_item(statement, digest=edited), with_item(statement, name="other")):
        assert_refused(registry, http, statement, signed(registry, other), "bad_signature")
    elsewhere = statement._replace(registry=OTHER)
    assert_refused(registry, http, elsewhere, signed(registry, elsewhere), "wrong_registry")


def test_a_replayed_approval_does_not_lift_a_revocation(registry, http, statement):
    signature = signed(registry, statement)
    send(http, statement, signature).raise_for_status()
    registry.revoke("hello")

    assert_refused(registry, http, statement, signature, "already_recorded")
    assert_refused(registry, http, draft(registry), signature, "bad_signature")
    assert reasons(registry, "hello") == ("revoked", "revoked")


def test_a_statement_for_an_earlier_head_is_refused(registry, http, statement):
    registry.publish("other", EDITED)
    registry.approve("other")
    assert_refused(registry, http, statement, signed(registry, statement), "head_moved")


def test_statements_that_would_mislead_are_refused(registry, http, statement):
    leak = "use " + registry.token
    for unsound, code in [
        (statement._replace(time=statement.time + 3600), "clock_skew"),
        (statement._replace(time=statement.time - 86400), "clock_skew"),
        (statement._replace(body=statement.body._replace(note=leak)), "secret_found"),
        (statement._replace(body=statement.body._replace(expires=statement.time - 1)), "bad_time"),
        (with_item(statement, digest=OTHER), "unknown"),
    ]:
        assert_refused(registry, http, unsound, signed(registry, unsound), code)


def test_an_old_review_cannot_move_a_name_back(registry, http, statement):
    old = statement.body.items[0].digest
    registry.publish("hello", EDITED)
    registry.approve("hello")
    stale = with_item(draft(registry), digest=old)
    assert_refused(registry, http, stale, signed(registry, stale), "stale_review")


def test_a_refusal_cannot_be_appended_around_its_scope(registry, statement):
    body = Refuse("revoked", "mine", (), (OTHER,))
    refusal = statement._replace(signer=Signer("someone", None), body=body)
    with http_client(registry, registry.create_token("read")) as reader:
        assert_refused(registry, reader, refusal, None, "unsigned_entry")


def test_a_genesis_over_an_existing_log_is_refused(registry, http):
    with registry.session() as session, pytest.raises(RegistryError) as refusal:
        approve.begin(session, "Eve", SoftwareKey())
    assert refusal.value.code == "already_initialised"
    assert http.post("/v1/setup-links").json()["code"] == "already_initialised"
    assert http.get("/v1/status").json()["head"] == {"seq": 1, "hash": registry.pin}


def test_a_genesis_needs_an_admin(database_url):
    with LocalRegistry(database_url, person=None) as registry:
        token = registry.create_token("publish", "report", "revoke")
        with registry.session(token=token) as session:
            with pytest.raises(RegistryError) as refusal:
                approve.begin(session, "Eve", SoftwareKey())
            assert refusal.value.code == "missing_scope"
            assert session.remote.get("/v1/status")["head"] is None
