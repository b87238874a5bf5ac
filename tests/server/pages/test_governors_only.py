"""What the pages let governors do and refuse everyone else, over plain HTTP."""

import pytest
from sqlalchemy import update

from registry.core.signatures import ENROL_NAMESPACE
from registry.core.statements import Retire, SetPolicy, enrolment_message
from registry.server.auth import invitations, tokens
from registry.server.auth import store as auth_store
from registry.server.auth.tokens import OPERATOR
from registry.testing.keys import SoftwareKey
from tests.support.pages import page_client, signed_in_client
from tests.support.registries import change_trust, enrol, head_seq
from tests.support.teams import trust_of

TOKEN = {"name": "x", "scopes": ["read"], "prefix": "", "owner": "", "expires": ""}


@pytest.fixture
def bob(sqlite_registry):
    """The session of an approver who is no governor."""
    key = enrol(sqlite_registry, "Bob")
    change_trust(
        sqlite_registry, lambda t: SetPolicy(t.last_change, t.policy._replace(governors=("Ada",)))
    )
    with signed_in_client(sqlite_registry, key) as client:
        yield client


def offer(registry, code, person, key):
    proof = key.sign(ENROL_NAMESPACE, enrolment_message(registry.pin, person, key.key))
    return {"code": code, "key": key.key.to_json(), "proof": proof}


def test_only_governors_see_or_change_tokens_and_see_activity(sqlite_registry, sqlite_pages, bob):
    context = sqlite_registry.context
    token, _ = tokens.create_token(context, OPERATOR, "nightly", ["read"])
    before = tokens.list_tokens(context, OPERATOR)
    for path in ("/tokens", "/activity"):
        assert "nightly" in sqlite_pages.get(path).text
        refused = bob.get(path)
        assert (refused.status_code, "nightly" in refused.text) == (200, False)
    assert bob.post("/tokens", json=TOKEN).json()["code"] == "missing_scope"
    assert bob.post(f"/tokens/{token.id}/revocation").json()["code"] == "missing_scope"
    limited_admin = TOKEN | {"scopes": ["admin"], "prefix": "team"}
    assert sqlite_pages.post("/tokens", json=limited_admin).json()["code"] == "bad_input"
    assert tokens.list_tokens(context, OPERATOR) == before


def test_others_invite_and_withdraw_only_for_themselves(sqlite_registry, bob):
    context = sqlite_registry.context
    cats, _ = invitations.invite(context, OPERATOR, "Cat")
    own, _ = invitations.invite(context, OPERATOR, "Bob")
    for person in ("Ada", "Dan"):
        assert bob.post("/invitations", json={"person": person}).json()["code"] == "missing_scope"
    assert bob.post(f"/invitations/{cats.id}/withdrawal").json()["code"] == "missing_scope"
    assert bob.post(f"/invitations/{own.id}/withdrawal").status_code == 200
    assert bob.post("/invitations", json={"person": "Bob"}).status_code == 200
    assert sorted(each.person for each in invitations.list_invitations(context)) == ["Bob", "Cat"]


def test_no_statement_is_drafted_that_the_log_would_refuse(sqlite_registry, sqlite_pages, bob):
    spare = enrol(sqlite_registry, "Ada")
    change = Retire(trust_of(sqlite_registry).last_change, spare.key.id)
    shown = {"kind": "retire", "body": change.to_json()}
    assert bob.post("/trust-changes", json=shown).json()["code"] == "not_eligible"
    assert "statement" in sqlite_pages.post("/trust-changes", json=shown).json()

    refusal = {"label": "revoked", "note": "", "items": [], "proposals": [sqlite_registry.pin]}
    other = sqlite_pages.post("/trust-changes", json={"kind": "refusal", "body": refusal})
    assert other.json()["code"] == "bad_input"


def test_an_invitations_pages_need_its_code_and_take_a_passkey_of_their_site(sqlite_registry):
    registry, key = sqlite_registry, SoftwareKey(sqlite_registry.url)
    _, code = invitations.invite(registry.context, OPERATOR, "Bob")
    with page_client(registry) as client:
        assert client.get("/invite?code=wrong").status_code == 401
        for path, body in {
            "/invite/options": {"code": "wrong"},
            "/invite/key": {"code": "wrong", "label": "", "credential": {}},
            "/invite": offer(registry, "wrong", "Bob", key),
        }.items():
            assert client.post(path, json=body).json()["code"] == "bad_invitation", path
        for foreign in (SoftwareKey(), SoftwareKey("https://elsewhere.example")):
            refused = client.post("/invite", json=offer(registry, code, "Bob", foreign))
            assert refused.json()["code"] == "bad_key"
        sound = offer(registry, code, "Bob", key)
        assert client.post("/invite", json=sound, headers={"Origin": ""}).json()["code"] == "csrf"
        assert client.post("/invite", json=sound).json() == {"key_id": key.key.id}
    assert head_seq(registry) == 1


def test_an_invitation_belongs_to_one_log(sqlite_registry):
    _, code = invitations.invite(sqlite_registry.context, OPERATOR, "Bob")
    with sqlite_registry.context.write() as tx:
        tx.db.execute(update(auth_store.invitations).values(pin="sha256:" + "0" * 64))
    with page_client(sqlite_registry) as client:
        assert (
            client.post("/invite/options", json={"code": code}).json()["code"] == "bad_invitation"
        )


def test_the_governance_pages_need_a_session(sqlite_registry):
    with page_client(sqlite_registry) as client:
        for path in ("/people", "/policy", "/policy/rule", "/tokens"):
            assert client.get(path).headers["location"].startswith("/sign-in?"), path
        for path in ("/invitations", "/policy/rule", "/policy/governors", "/tokens"):
            assert client.post(path, json={}).json()["code"] == "signed_out", path


def test_a_form_that_the_browser_sends_again_makes_nothing_more(sqlite_registry, sqlite_pages):
    def made():
        context = sqlite_registry.context
        return len([*tokens.list_tokens(context, OPERATOR), *invitations.list_invitations(context)])

    for path, form in (("/tokens", TOKEN), ("/invitations", {"person": "Bob"})):
        before = made()
        sent = (sqlite_pages.post(path, json=form, headers={"X-Attempt": path}) for _ in range(2))
        assert [each.json().get("code") == "sent_twice" for each in sent] == [False, True]
        assert made() == before + 1
