"""What tokens, invitations and old signatures can do against a real server, and what not."""

import json
import time

import pytest
from sqlalchemy import update

from registry.core.names import parse_reference
from registry.core.policy import Policy
from registry.core.signatures import ENROL_NAMESPACE, LOG_NAMESPACE
from registry.core.statements import Enrol, LogEntry, SetPolicy, Signer, enrolment_message
from registry.core.times import DAY
from registry.sdk.approve import prepare_review
from registry.server.auth.store import invitations, tokens
from registry.testing.keys import SoftwareKey
from tests.support.registries import (
    EDITED,
    HELLO,
    enrol,
    head_seq,
    http_client,
    reasons,
    set_rule,
)
from tests.support.teams import trust_of


def offer(registry, person, key):
    proof = key.sign(ENROL_NAMESPACE, enrolment_message(registry.pin, person, key.key))
    return {"key": key.key.to_json(), "proof": proof}


def invite(http, person):
    link = http.post("/v1/invitations", json={"person": person}).json()["link"]
    return {"Authorization": f"Bearer {link.partition('code=')[2]}"}


def expire(registry, table, row_id=None):
    statement = update(table).values(expires_at=int(time.time()))
    with registry.context.write() as tx:
        tx.db.execute(statement.where(table.c.id == row_id) if row_id else statement)


def test_an_invitation_takes_one_proven_key_and_is_no_token(registry, http):
    code, key = invite(http, "Bob"), SoftwareKey()

    def answer(body, headers=code):
        return http.post("/v1/invitation", json=body, headers=headers).json().get("code")

    assert http.get("/v1/log", headers=code).json()["code"] == "unauthorized"
    assert answer(offer(registry, "Bob", key), {}) == "bad_invitation"
    assert answer(offer(registry, "Ada", key)) == "bad_signature"
    assert answer(offer(registry, "Bob", SoftwareKey("https://elsewhere.example"))) == "bad_key"
    assert answer({"key": {}, "proof": {}}) == "bad_statement"
    assert answer(offer(registry, "Bob", key)) is None
    assert answer(offer(registry, "Bob", SoftwareKey())) == "bad_invitation"
    assert answer(offer(registry, "Cat", key), invite(http, "Cat")) == "key_reused"
    assert head_seq(registry) == 1

    late = invite(http, "ADA")
    assert http.get("/v1/invitation", headers=late).json()["person"] == "Ada"
    expire(registry, invitations)
    assert answer(offer(registry, "Ada", SoftwareKey()), late) == "bad_invitation"
    assert [each["key_id"] for each in http.get("/v1/invitations").json()["items"]] == [key.key.id]
    too_long = http.post("/v1/invitations", json={"person": "Dan", "expires": "31d"})
    assert too_long.json()["code"] == "bad_time"


def test_lesser_tokens_do_not_administer(team):
    registry, bob = team.registry, team.add("Bob")
    set_rule(registry, quorum=2)
    change = team.do("policy", "set", "/", "--quorum", "1", "--yes", key=bob)["change"]["id"]
    invitation = team.do("approver", "invite", "Cat")["id"]
    token = registry.create_token("publish", "report", "revoke", prefix="team")
    for words in (
        "approver invite Eve",
        f"approver uninvite {invitation}",
        "activity",
        "token list",
    ):
        assert team.refusal(*words.split(), token=token) == "missing_scope"
    rejection = ("approver", "reject", change, "--reason", "no")
    assert team.refusal(*rejection, token=token) == "outside_prefix"
    assert team.refusal(*rejection, token=registry.create_token("read")) == "missing_scope"


def test_a_tokens_prefix_owner_last_use_expiry_and_revocation(registry, cli, tmp_path):
    def run(*words, token=registry.token):
        return cli(*words, "--json", env=registry.env | {"REGISTRY_TOKEN": token}).json

    def listed(token):
        return next(each for each in run("token", "list")["items"] if each["id"] == token["id"])

    limits = ("--prefix", "team", "--owner", "Ada", "--expires", "1h")
    ci = run("token", "create", "ci", "--scope", "publish", *limits)
    assert (listed(ci)["owner"], listed(ci)["last_used_at"]) == ("Ada", None)
    assert listed(ci)["expires_at"] > listed(ci)["created_at"]
    (tmp_path / "note.md").write_text("A note\n")
    publish = ("publish", "note.md", "--name")
    assert run(*publish, "teammate", token=ci["token"])["code"] == "outside_prefix"
    assert run(*publish, "team/note", token=ci["token"])["name"] == "team/note"
    assert listed(ci)["last_used_at"] is not None

    expire(registry, tokens, ci["id"])
    assert run("status", token=ci["token"])["detail"] == "The token is expired."
    agent = run("token", "create", "agent", "--scope", "read")
    assert run("token", "revoke", "agent")["state"] == "revoked"
    assert run("status", token=agent["token"])["detail"] == "The token is revoked."

    events = [(each["actor"], each["action"]) for each in run("activity", "--limit", 3)["items"]]
    admin = "token admin"
    assert events == [(admin, "token.revoke"), (admin, "token.create"), ("token ci", "publish")]
    assert ci["token"] not in json.dumps([run("activity"), run("token", "list")])


@pytest.fixture
def pair(sqlite_registry):
    """A registry that needs both Ada and Bob, and Bob's key."""
    bob = enrol(sqlite_registry, "Bob")
    set_rule(sqlite_registry, quorum=2)
    return sqlite_registry, bob


def test_an_admin_token_cannot_approve_enrol_or_lower_a_quorum(pair):
    registry, _ = pair
    registry.publish("hello", HELLO)
    own, passkey = SoftwareKey(), SoftwareKey(registry.url)
    before, trust = head_seq(registry), trust_of(registry)
    with registry.session() as session:
        review = prepare_review(session, [parse_reference("hello")])
    offered = offer(registry, "Bob", own)
    bodies = [
        review.approval(),
        Enrol(trust.last_change, "Bob", own.key, offered["proof"]),
        SetPolicy(trust.last_change, Policy()),
    ]
    with http_client(registry) as http:
        assert http.post("/v1/invitation", json=offered, headers=invite(http, "Bob")).is_success
        assert http.post("/v1/setup-links").json()["code"] == "already_initialised"
        paths = http.get("/openapi.json").json()["paths"]
        routes = [path for path, methods in paths.items() if "post" in methods]
        for body in bodies:
            as_self = review.log.draft(Signer("Bob", own.key.id), body, time.time())
            as_ada = review.log.draft(Signer("Ada", registry.key.key.id), body, time.time())
            for entry, code in [
                (LogEntry(as_self, own.sign(LOG_NAMESPACE, as_self)), "unknown_key"),
                (LogEntry(as_ada, passkey.sign(LOG_NAMESPACE, as_ada)), "bad_signature"),
                (LogEntry(as_ada, None), "bad_statement"),
            ]:
                assert http.post("/v1/log", json=entry.to_json()).json()["code"] == code
                pushed = http.post("/v1/log/push", json={"entries": [entry.to_json()]})
                assert pushed.json()["code"] == code
            for route in routes:
                signed = LogEntry(as_self, own.sign(LOG_NAMESPACE, as_self))
                assert not http.post(route, json=signed.to_json()).is_server_error
        for page in ("/sign", "/trust-changes"):
            answer = http.post(page, json={}, headers={"Origin": registry.url})
            assert answer.json()["code"] == "signed_out"
    assert (head_seq(registry), trust_of(registry)) == (before, trust)
    assert reasons(registry, "hello") == ("not_approved", "not_approved")


def test_one_person_cannot_reuse_a_colleagues_signature_to_roll_back_or_renew(pair, cli):
    registry, bob = pair
    old, soon = registry.publish("hello", HELLO), int(time.time()) + DAY
    for content in (HELLO, EDITED):
        newest = registry.publish("hello", content)
        registry.approve("hello", key=bob, expires=soon)
        registry.approve("hello", expires=soon)

    def approved():
        verdict = cli("check", "hello@approved", "--json", env=registry.env).json
        return verdict["digest"], verdict["valid_until"]

    def replay_bobs_signatures():
        with http_client(registry) as http, registry.session() as session:
            log, before = session.log(), head_seq(registry)
            for item in http.get("/v1/log").json()["items"]:
                statement = json.loads(item["statement"])
                if (statement["type"], statement["signer"]["name"]) != ("approval", "Bob"):
                    continue
                statement |= {"seq": log.head.seq + 1, "prev": log.head.hash}
                moved = json.dumps(statement, separators=(",", ":"))
                for text in (item["statement"], moved):
                    sent = {"statement": text, "signature": item["signature"], "republish": True}
                    yield http.post("/v1/log", json=sent).json()["code"]
            assert head_seq(registry) == before

    standing = approved()
    assert standing[0] == newest
    registry.approve("hello", expires=soon + 90 * DAY)
    assert set(replay_bobs_signatures()) == {"already_recorded", "bad_signature"}
    assert approved() == standing

    assert registry.publish("hello", HELLO) == old
    registry.approve("hello")
    assert set(replay_bobs_signatures()) == {"already_recorded", "bad_signature"}
    assert approved() == standing
    assert reasons(registry, "hello") == ("quorum_pending", "quorum_pending")
    registry.approve("hello", key=bob)
    assert approved()[0] == old
